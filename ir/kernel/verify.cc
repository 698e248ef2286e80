#include "ir/kernel/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "ir/kernel/sweep.h"

namespace kiln::ir {
namespace {

using Kind = Expression::Kind;
using StatementKind = Statement::Kind;

bool has_operand_types(Expr apply) {
  std::span operands(apply->operands);
  if (std::ssize(operands) != info(apply->function).arity) return false;
  if (apply->function == Function::Cast) return true;
  if (apply->function == Function::Bitcast)
    return size_of(apply->dtype) == size_of(operands[0]->dtype);
  if (apply->function == Function::Where) {
    if (operands[0]->dtype != DType::Bool) return false;
    operands = operands.subspan(1);
  }
  const bool compares = std::ranges::count(std::array{Function::Less, Function::LessEqual,
                                                      Function::Equal, Function::NotEqual},
                                           apply->function) > 0;
  const DType common = operands[0]->dtype;
  return std::ranges::count(operands, common, &Expression::dtype) == std::ssize(operands) &&
         apply->dtype == (compares ? DType::Bool : common);
}

// Whether each operand is an index or a value, as its place requires.
bool has_operand_kinds(Expr expression) {
  const std::vector<Expr>& operands = expression->operands;
  size_t values = 0;  // Which come first.
  if (expression->kind == Kind::Apply) values = operands.size();
  for (const Kind kind : {Kind::Fold, Kind::Running, Kind::Assert, Kind::Guarded, Kind::Checked}) {
    if (expression->kind == kind) values = 1;
  }
  return values <= operands.size() &&
         std::ranges::none_of(std::span(operands).first(values), &Expression::is_index) &&
         std::ranges::all_of(std::span(operands).subspan(values), &Expression::is_index);
}

class Verifier {
 public:
  Verifier(const Program& program, std::string_view stage)
      : program_(program),
        stage_(stage),
        is_written_(program.buffers.size()),
        is_read_only_(program.buffers.size()),
        owners_(program.buffers.size()) {
    for (size_t id = 0; id < program.buffers.size(); ++id) {
      const Buffer& buffer = program.buffers[id];
      is_read_only_[id] = buffer.kind == Buffer::Kind::Constant;
      is_written_[id] = is_read_only_[id] || buffer.kind == Buffer::Kind::Input ||
                        std::ranges::count(buffer.shape, Extent(0)) > 0;
    }
    for (const Port& input : program.inputs) {
      is_read_only_[input.buffer] = input.role == Input::Role::Argument;
    }
    find_counters(program.steps);
  }

  void run() {
    check(program_.steps);
    for (const Port& output : program_.outputs) {
      require(is_written_[output.buffer], "an output is never written", output.buffer);
    }
  }

 private:
  void require(bool holds, std::string_view fault, BufferId buffer = -1) const {
    if (holds) return;
    const std::string which = buffer < 0 ? "" : fmt::format(" (buffer {})", buffer);
    internal_error(fmt::format("after {}, {}{}", stage_, fault, which));
  }

  void find_counters(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      if (const auto* kernel = std::get_if<Kernel>(&step.action)) {
        for_each_nest(kernel->nests,
                      [&](const Nest& nest) { idle_counters_.insert(nest.counter); });
      }
      const auto* control = std::get_if<Control>(&step.action);
      if (control == nullptr) continue;
      idle_counters_.insert(control->counter);
      for (const auto& body : control->bodies) find_counters(body);
    }
  }

  const Buffer& buffer(BufferId id) const {
    require(id >= 0 && id < std::ssize(program_.buffers), "a buffer does not exist");
    return program_.buffers[id];
  }

  void read(BufferId id) const {
    buffer(id);
    require(is_written_[id], "a buffer is read before it is written", id);
  }

  void write(BufferId id) {
    buffer(id);
    require(!is_read_only_[id], "a constant or an argument is written", id);
    is_written_[id] = true;
  }

  void check(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      std::visit([this](const auto& action) { check(action); }, step.action);
    }
  }

  void check(const Call& call) {
    for (const BufferId id : call.reads) read(id);
    for (const BufferId id : call.writes) write(id);
    for (const auto* list : {&call.reads, &call.writes}) {
      for (const BufferId id : *list) {
        require(buffer(id).kind != Buffer::Kind::Local, "a Local is used outside a kernel", id);
        require(call.kind == Call::Kind::Copy || buffer(id).device_index == call.device_index,
                "a call uses another device's buffer", id);
      }
    }
    if (call.sweep == nullptr) return;
    for (const Expr expression : subexpressions(roots_of(*call.sweep))) {
      check_operands(expression);
      if (expression->kind != Kind::Load ||
          buffer(expression->buffer()).kind == Buffer::Kind::Local)
        continue;
      require(std::ranges::count(call.reads, expression->buffer()) > 0 &&
                  std::ranges::count(call.writes, expression->buffer()) == 0,
              "a sweep reads what it does not list, or what it writes", expression->buffer());
    }
  }

  // A body sees its carries and captures, which are written before it. Its own temporaries must be
  // written in each trip before they are read.
  void check(const Control& control) {
    if (control.condition >= 0) {
      read(control.condition);
      require(buffer(control.condition).dtype == DType::Bool, "a condition is no bool");
    }
    idle_counters_.erase(control.counter);
    if (control.op == Op::Loop) {
      check(control.bodies.at(0));
    } else {
      // After a branch, only what both sides wrote is written.
      std::vector<bool> other_side = is_written_;
      check(control.bodies.at(0));
      std::swap(is_written_, other_side);
      check(control.bodies.at(1));
      for (size_t id = 0; id < other_side.size(); ++id)
        is_written_[id] = is_written_[id] && other_side[id];
    }
    idle_counters_.insert(control.counter);
  }

  void check(const Kernel& kernel) {
    std::set<BufferId> shared_totals;
    for (const ColumnLoop& loop : kernel.loops) {
      for (const Statement& statement : loop.statements) {
        if (statement.is_shared()) shared_totals.insert(statement.destination->buffer());
      }
    }
    require(kernel.nests.empty() || shared_totals.empty(), "rows share a total inside a loop");
    const std::vector<Nest> once = {{.end = kernel.loops.size()}};
    const size_t end = check(kernel.nests.empty() ? once : kernel.nests, 0, kernel, shared_totals);
    require(end == kernel.loops.size(), "the nests leave out a loop");
  }

  // Returns where they end.
  size_t check(const std::vector<Nest>& nests, size_t next, const Kernel& kernel,
               const std::set<BufferId>& shared_totals) {
    for (const Nest& nest : nests) {
      require(nest.first == next && nest.end <= kernel.loops.size(), "the nests are out of order");
      if (nest.kind == Nest::Kind::Run) check(nest, kernel, shared_totals);
      next =
          check(nest.test, nest.kind == Nest::Kind::Run ? nest.end : next, kernel, shared_totals);
      if (nest.condition >= 0) read(nest.condition);
      idle_counters_.erase(nest.counter);
      for (const auto& body : nest.bodies) next = check(body, next, kernel, shared_totals);
      idle_counters_.insert(nest.counter);
    }
    return next;
  }

  void check(const Nest& run, const Kernel& kernel, const std::set<BufferId>& shared_totals) {
    for (const ColumnLoop& loop : std::span(kernel.loops).first(run.end).subspan(run.first)) {
      for (const Expr expression : subexpressions(roots_of(loop))) {
        check(expression, kernel, loop);
        if (expression->kind != Kind::Load) continue;
        require(!shared_totals.contains(expression->buffer()),
                "a kernel reads a total that all its rows share", expression->buffer());
        read(expression->buffer());
      }
      require(loop.count->is_index() && !loop.count->depends_on(bit(kColumn) | bit(kSerial)),
              "a loop's count is no index of the row");
      for (const Statement& statement : loop.statements) check(statement, kernel, loop);
    }
  }

  void check(const Statement& statement, const Kernel& kernel, const ColumnLoop& loop) {
    const Expr destination = statement.destination;
    require(!statement.value->is_index(), "a statement's value is an index");
    require(statement.kind == StatementKind::Running ||
                std::ranges::none_of(roots_of(statement),
                                     [](Expr root) { return root->depends_on(bit(kSerial)); }),
            "the serial variable is used outside a serial loop");
    require((destination == nullptr) == (statement.kind == StatementKind::Evaluate),
            "a statement has the wrong destination for its kind");
    if (destination == nullptr) return;
    require(destination->kind == Kind::Load, "a destination is no element");
    check(destination, kernel, loop);
    const BufferId id = destination->buffer();
    require(destination->dtype == statement.value->dtype,
            "a value has another dtype than its destination", id);
    require(statement.kind != StatementKind::RowTotal || !destination->depends_on(bit(kColumn)),
            "a row total has a destination for each column", id);
    if (statement.kind == StatementKind::RowScatter ||
        (statement.kind == StatementKind::Scatter && !statement.fresh)) {
      read(id);
    }
    write(id);
  }

  void check_operands(Expr expression) const {
    require(has_operand_kinds(expression), "an index stands for a value, or a value for an index");
    require(expression->kind != Kind::Apply || has_operand_types(expression),
            "a function's operands have the wrong dtypes");
    require(expression->kind != Kind::Symbol || !idle_counters_.contains(expression->number),
            "a counter is used outside its loop");
  }

  void check(Expr expression, const Kernel& kernel, const ColumnLoop& loop) {
    check_operands(expression);
    if (expression->kind == Kind::Variable) {
      const int64_t slot = expression->number;
      require(slot == kSerial || (slot == kRow && expression->extent == kernel.rows) ||
                  (slot == kColumn && expression->extent == loop.columns),
              "a variable is out of scope");
    } else if (expression->kind == Kind::Load) {
      check_access(expression, kernel);
    }
  }

  void check_access(Expr access, const Kernel& kernel) {
    const BufferId id = access->buffer();
    require(access->dtype == buffer(id).dtype, "an access has another dtype than its buffer", id);
    require(buffer(id).device_index == kernel.device_index, "a kernel uses another device's buffer",
            id);
    const bool is_local = buffer(id).kind == Buffer::Kind::Local;
    require(access->operands.size() == 2 || (access->operands.size() == 1 && !is_local),
            "an access has the wrong number of indices", id);
    if (!is_local) return;
    require(owners_[id] == nullptr || owners_[id] == &kernel, "two kernels use one Local", id);
    owners_[id] = &kernel;
  }

  const Program& program_;
  std::string_view stage_;
  std::vector<bool> is_written_, is_read_only_;  // By buffer.
  std::vector<const Kernel*> owners_;            // Of each Local.
  std::set<int64_t> idle_counters_;              // Those of the loops that are not running here.
};

}  // namespace

void verify(const Program& program, std::string_view stage) { Verifier(program, stage).run(); }

}  // namespace kiln::ir
