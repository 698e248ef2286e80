#include "ir/kernel/program.h"

#include <algorithm>
#include <iterator>

#include "ir/kernel/cost.h"

namespace kiln::ir {
namespace {

void sort_unique(std::vector<int>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
}

std::vector<int> united(const std::vector<int>& left, const std::vector<int>& right) {
  std::vector<int> all;
  std::ranges::set_union(left, right, std::back_inserter(all));
  return all;
}

bool intersect(const std::vector<int>& left, const std::vector<int>& right) {
  return std::ranges::any_of(left, [&](int id) { return std::ranges::binary_search(right, id); });
}

Footprint sorted(Footprint footprint) {
  sort_unique(footprint.reads);
  sort_unique(footprint.writes);
  return footprint;
}

}  // namespace

BufferId Program::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(buffers.size()) - 1;
}

int64_t Program::estimate(Extent extent) const {
  if (extent.is_static()) return extent.factor;
  constexpr double kLargest = 1 << 24;  // So that the product of two estimates cannot overflow.
  const Extent symbol = Extent::of_symbol(extent.symbol);
  const double least = std::min<double>(kTypicalSize, std::abs(symbols.estimate_if_huge(symbol)));
  const double size =
      std::clamp(std::max(std::abs(symbols.estimate(symbol)), least), 1.0, kLargest);
  return static_cast<int64_t>(
      std::min<double>(size * std::abs(static_cast<double>(extent.factor)), kMaxElements));
}

void for_each_nest(const std::vector<Nest>& nests, const std::function<void(const Nest&)>& visit) {
  for (const Nest& nest : nests) {
    visit(nest);
    for_each_nest(nest.test, visit);
    for (const auto& body : nest.bodies) for_each_nest(body, visit);
  }
}

int64_t estimate_trips(const Program& program, const Control& control) {
  if (control.op == Op::Branch) return 1;
  if (control.condition >= 0) return cost::kTypicalTrips;
  const int64_t count = program.estimate(control.count);
  return control.count.is_static() ? count : std::min(count, cost::kTypicalTrips);
}

bool would_drift(Reduction reduction, DType dtype, int64_t terms) {
  return reduction == Reduction::Sum && dtype == DType::F32 && terms > cost::kLongestPlainSum;
}

std::vector<Expr> roots_of(const Statement& statement) {
  std::vector<Expr> roots = {statement.value};
  if (statement.destination != nullptr) {
    roots.insert(roots.end(), statement.destination->operands.begin(),
                 statement.destination->operands.end());
  }
  return roots;
}

std::vector<Expr> roots_of(const ColumnLoop& loop) {
  std::vector<Expr> roots = {loop.count};
  for (const Statement& statement : loop.statements) {
    std::ranges::copy(roots_of(statement), std::back_inserter(roots));
  }
  return roots;
}

std::vector<Expr> roots_of(const Kernel& kernel) {
  std::vector<Expr> roots;
  for (const ColumnLoop& loop : kernel.loops) {
    std::ranges::copy(roots_of(loop), std::back_inserter(roots));
  }
  return roots;
}

bool only_stores_to_memory(const Program& program, const ColumnLoop& loop) {
  return std::ranges::all_of(loop.statements, [&](const Statement& statement) {
    return statement.kind == Statement::Kind::Store &&
           program.buffers[statement.destination->buffer()].kind != Buffer::Kind::Local;
  });
}

bool updates_in_place(const Program& program, const ColumnLoop& loop) {
  const std::vector<Expr> loads = loads_of(roots_of(loop));
  return only_stores_to_memory(program, loop) &&
         std::ranges::any_of(loop.statements, [&](const Statement& statement) {
           return std::ranges::count(loads, statement.destination) > 0;
         });
}

std::vector<Expr> runnings_of(const ColumnLoop& loop) {
  std::vector<Expr> parts = subexpressions(roots_of(loop));
  std::erase_if(parts, [](Expr part) { return part->kind != Expression::Kind::Running; });
  return parts;
}

void rewrite(ColumnLoop& loop, Rewriter& rewriter) {
  loop.count = rewriter(loop.count);
  for (Statement& statement : loop.statements) {
    statement.value = rewriter(statement.value);
    if (statement.destination != nullptr) statement.destination = rewriter(statement.destination);
  }
}

void Footprint::merge(const Footprint& other) {
  reads = united(reads, other.reads);
  writes = united(writes, other.writes);
  can_fail |= other.can_fail;
  operations += other.operations;
}

std::vector<BufferId> Footprint::buffers() const { return united(reads, writes); }

bool Footprint::conflicts_with(const Footprint& other) const {
  return intersect(writes, other.writes) || intersect(writes, other.reads) ||
         intersect(reads, other.writes);
}

Footprint footprint_of(const Program& program, const Kernel& kernel) {
  Footprint footprint;
  const auto touch = [&](Expr access, std::vector<BufferId>& list) {
    const Buffer& buffer = program.buffers[access->buffer()];
    if (buffer.kind != Buffer::Kind::Local) list.push_back(access->buffer());
  };
  for (const Expr expression : subexpressions(roots_of(kernel))) {
    if (expression->kind == Expression::Kind::Load) touch(expression, footprint.reads);
    footprint.can_fail |= expression->depends_on(kCanFail);
    ++footprint.operations;
  }
  for (const ColumnLoop& loop : kernel.loops) {
    for (const Statement& statement : loop.statements) {
      if (statement.destination == nullptr) continue;
      touch(statement.destination, footprint.writes);
      if (statement.kind == Statement::Kind::Scatter ||
          statement.kind == Statement::Kind::RowScatter) {
        touch(statement.destination, footprint.reads);
      }
    }
  }
  return sorted(std::move(footprint));
}

Footprint footprint_of(const Program& program, const Step& step) {
  if (const auto* kernel = std::get_if<Kernel>(&step.action)) return footprint_of(program, *kernel);
  if (const auto* call = std::get_if<Call>(&step.action)) {
    return sorted(
        {.reads = call->reads,
         .writes = call->writes,
         .can_fail = call->kind == Call::Kind::Require || call->kind == Call::Kind::Commit});
  }
  const auto& control = std::get<Control>(step.action);
  Footprint footprint;
  if (control.condition >= 0) footprint.reads = {control.condition};
  for (const auto& body : control.bodies) {
    for (const Step& inner : body) footprint.merge(footprint_of(program, inner));
  }
  return footprint;
}

bool can_fail(const Program& program) {
  return std::ranges::any_of(
      program.steps, [&](const Step& step) { return footprint_of(program, step).can_fail; });
}

}  // namespace kiln::ir
