#include "passes/kernel/nesting.h"

#include <algorithm>
#include <utility>

#include "base/variables.h"
#include "ir/kernel/cost.h"
#include "passes/kernel/assembly.h"
#include "passes/kernel/layout.h"
#include "passes/kernel/loop_rows.h"
#include "passes/kernel/reductions.h"
#include "passes/kernel/short_axes.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Nest;

// The operations between two edges of control flow or of a block are assembled as a kernel of their
// own would be. What passes between such runs is first given a buffer with the rows as its first
// axis, which in the end becomes a Local.
class Nester {
 public:
  Nester(const Opaque& loop, const LoopRows& division, Context& context)
      : loop_(loop),
        division_(division),
        context_(context),
        program_(context.program),
        expressions_(context.expressions()),
        kernel_{.device_index = std::get<ir::Control>(loop.step.action).device_index,
                .rows = division.rows},
        row_(expressions_.variable(ir::kRow, division.rows)) {}

  ir::Kernel run() {
    for (const BufferId buffer : division_.written) {
      const bool escapes = std::ranges::count(loop_.writes, buffer) > 0;
      const bool is_stacked = escapes && !division_.read.contains(buffer);
      if (!escapes || (!is_stacked && division_.fits_on_chip(program_, buffer))) stage(buffer);
    }
    std::vector<Nest> nests = {copy_carries(loop_.writes, true)};
    if (division_.are_trips) {
      for (const Block& block : loop_.bodies[0]) add(block, nests, 1, division_.rows);
    } else {
      nests.push_back(control(loop_, 1, 1));
    }
    nests.push_back(copy_carries(std::get<ir::Control>(loop_.step.action).results, false));
    assemble_runs(nests);
    kernel_.nests = std::move(nests);
    make_locals();
    return std::move(kernel_);
  }

  std::vector<ir::Call> requirements;  // Of the bodies, which now come before the kernel.

 private:
  struct Run {
    std::vector<RowOperation> operations;
    int64_t trips = 1;
  };

  BufferId new_stage(DType dtype, Shape inner, bool is_local) {
    // The rows may be at different trips, so each has room for the largest.
    for (Extent& extent : inner) extent = widest(program_.symbols, extent);
    inner.insert(inner.begin(), division_.rows);
    const BufferId buffer = context_.temporary(dtype, std::move(inner), kernel_.device_index);
    stages_[buffer] = is_local;
    return buffer;
  }

  void stage(BufferId buffer) {
    staged_[buffer] =
        new_stage(program_.buffers[buffer].dtype, division_.inner_shape(program_, buffer),
                  division_.fits_on_chip(program_, buffer));
  }

  Expr in_stage(BufferId stage, std::vector<Expr> index) {
    index.insert(index.begin(), division_.rows == 1 ? expressions_.number(0) : row_);
    return program_.load(stage, std::move(index));
  }

  Expr redirected(Expr access) {
    const auto stage = staged_.find(access->buffer());
    if (stage == staged_.end()) return access;
    std::vector<Expr> index = access->operands;
    if (const auto axes = division_.buffers.find(access->buffer());
        axes != division_.buffers.end()) {
      std::fill_n(index.begin() + static_cast<int>(axes->second.first), axes->second.count,
                  expressions_.number(0));
    }
    return in_stage(stage->second, std::move(index));
  }

  void count_by_row(const Operation& operation, ir::Rewriter& rewriter) const {
    const int counter = std::get<ir::Control>(loop_.step.action).counter;
    std::vector<Expr> roots = {operation.value};
    if (operation.destination != nullptr) roots.push_back(operation.destination);
    for (const Expr part : ir::subexpressions(roots)) {
      if (part->kind == ir::Expression::Kind::Symbol && part->number == counter)
        rewriter.replace(part, row_);
    }
  }

  Operation redirected(Operation operation) {
    ir::Rewriter rewriter(expressions_, [&](Expr load) { return redirected(load); });
    if (division_.are_trips) count_by_row(operation, rewriter);
    operation.value = rewriter(operation.value);
    if (operation.destination != nullptr) operation.destination = rewriter(operation.destination);
    return operation;
  }

  // Until the runs are assembled, a Nest's `first` is the number of its run.
  Nest new_run(int64_t trips) {
    runs_.push_back({.trips = trips});
    return {.first = runs_.size() - 1};
  }

  void add(const Operation& operation, const Axes& row_axes) {
    runs_.back().operations.push_back(
        bind(operation, nested_layout(operation, row_axes, division_.rows, context_), context_));
  }

  // An operation on each element of a buffer, with its row axes.
  std::pair<Operation, Axes> over(BufferId buffer) {
    const Shape shape = program_.buffers[buffer].shape;
    const Expr element = program_.load(buffer, expressions_.axes(shape));
    const Operation operation{.device_index = kernel_.device_index,
                              .domain = shape,
                              .destination = element,
                              .value = element};
    const auto found = division_.buffers.find(buffer);
    const RowAxes own = found == division_.buffers.end() ? RowAxes() : found->second;
    Axes axes = axes_of(operation);
    std::erase_if(axes,
                  [&](size_t axis) { return axis < own.first || axis >= own.first + own.count; });
    return {operation, axes};
  }

  Nest copy_carries(const std::vector<BufferId>& buffers, bool inwards) {
    const Nest nest = new_run(1);
    for (const BufferId buffer : std::set(buffers.begin(), buffers.end())) {
      if (!staged_.contains(buffer)) continue;
      auto [copy, axes] = over(buffer);
      (inwards ? copy.destination : copy.value) = redirected(copy.value);
      add(copy, axes);
    }
    return nest;
  }

  // Sets a new Local, which is all that the nest itself then reads.
  Nest test(const ir::Control& control, Nest& nest, int64_t trips) {
    const Nest run = new_run(trips);
    const bool has_rows = division_.spare_conditions.contains(control.condition);
    auto [copy, axes] = over(has_rows ? control.row_conditions : control.condition);
    nest.condition = new_stage(DType::Bool, {}, true);
    copy.value = redirected(copy.value);
    copy.destination = in_stage(nest.condition, {});
    add(copy, axes);
    return run;
  }

  // `work` is zero if the sizes keep the control from running.
  Nest control(const Opaque& opaque, int64_t trips, Extent work) {
    const auto& own = std::get<ir::Control>(opaque.step.action);
    Nest nest{.kind = own.op == ir::Op::Branch ? Nest::Kind::Branch : Nest::Kind::Loop,
              .count = own.count,
              .counter = own.counter};
    trips = std::min(trips * std::min(ir::estimate_trips(program_, own), kTypicalSize),
                     kTypicalSize * kTypicalSize);
    if (own.condition >= 0) {
      nest.test = {test(own, nest, trips)};
    } else {
      work = program_.symbols.minimum(work, own.count);
    }
    for (const auto& blocks : opaque.bodies) {
      std::vector<Nest>& body = nest.bodies.emplace_back();
      for (const Block& block : blocks) add(block, body, trips, work);
    }
    return nest;
  }

  void add(const Block& block, std::vector<Nest>& body, int64_t trips, Extent work) {
    bool is_open = false;
    for (const Item& item : block.items) {
      if (const auto* operation = std::get_if<Operation>(&item)) {
        if (division_.is_spare(*operation)) continue;
        if (!std::exchange(is_open, true)) body.push_back(new_run(trips));
        const auto axes = division_.operations.find(operation);
        add(redirected(*operation), axes == division_.operations.end() ? Axes() : axes->second);
      } else if (const auto& opaque = std::get<Opaque>(item); opaque.bodies.empty()) {
        ir::Call& call = requirements.emplace_back(std::get<ir::Call>(opaque.step.action));
        call.sizes[1] = program_.symbols.minimum(call.sizes[1], work);
      } else {
        body.push_back(control(opaque, trips, work));
        is_open = false;
      }
    }
  }

  void assemble_runs(std::vector<Nest>& nests) {
    for (size_t run = 0; run < runs_.size(); ++run) {
      for (const RowOperation& operation : runs_[run].operations) {
        const ir::Statement& statement = operation.statement;
        for (const Expr load : ir::loads_of(ir::roots_of(statement)))
          readers_[load->buffer()].insert(run);
        if (statement.destination != nullptr) writers_[statement.destination->buffer()].insert(run);
      }
    }
    assemble_all(nests);
  }

  void assemble_all(std::vector<Nest>& nests) {
    for (Nest& nest : nests) {
      const size_t run = std::exchange(nest.first, kernel_.loops.size());
      if (nest.kind == Nest::Kind::Run) assemble_run(run);
      assemble_all(nest.test);
      for (auto& body : nest.bodies) assemble_all(body);
      nest.end = kernel_.loops.size();
    }
  }

  void assemble_run(size_t run) {
    std::vector<const RowOperation*> operations;
    for (const RowOperation& operation : runs_[run].operations) operations.push_back(&operation);
    if (operations.empty()) return;
    const auto use_of = [&](BufferId buffer) {
      const bool is_outer = !stages_.contains(buffer);
      return BufferUse{.read_elsewhere = is_outer || readers_[buffer] != std::set{run},
                       .written_elsewhere = is_outer || writers_[buffer].size() > 1};
    };
    for (ir::ColumnLoop& loop : assemble(operations, context_, use_of).loops) {
      loop.trips = runs_[run].trips;
      kernel_.loops.push_back(std::move(loop));
    }
  }

  // Also marks each access to what the kernel both reads and writes in memory with its row.
  void make_locals() {
    for (const auto& [stage, is_local] : stages_) {
      if (!is_local) continue;
      ir::Buffer& buffer = program_.buffers[stage];
      buffer.kind = ir::Buffer::Kind::Local;
      buffer.shape = {program_.symbols.product(std::span(buffer.shape).subspan(1))};
    }
    ir::Rewriter rewriter(expressions_, [&](Expr access) {
      const BufferId buffer = access->buffer();
      const auto stage = stages_.find(buffer);
      const bool is_updated = !staged_.contains(buffer) && division_.written.contains(buffer) &&
                              division_.read.contains(buffer);
      if (stage == stages_.end() && !is_updated) return access;
      Expr position = access->operands[0];
      if (stage != stages_.end() && stage->second && division_.rows != 1) {
        position = expressions_.add(
            position, expressions_.scale(row_, -program_.buffers[buffer].shape[0].factor));
      }
      return program_.load(buffer, {position, row_});
    });
    for (ir::ColumnLoop& loop : kernel_.loops) ir::rewrite(loop, rewriter);
  }

  const Opaque& loop_;
  const LoopRows& division_;
  Context& context_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  ir::Kernel kernel_;
  Expr row_;
  std::map<BufferId, BufferId> staged_;  // The buffer that stands for each.
  std::map<BufferId, bool> stages_;      // Whether each of those is to be a Local.
  std::vector<Run> runs_;
  std::map<BufferId, std::set<size_t>> readers_, writers_;  // The runs.
};

// A Local that the chip has no room for becomes a parameter too.
bool has_room_for_parameters(const ir::Kernel& kernel, const ir::Program& program) {
  std::set<BufferId> buffers;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    for (const Expr load : ir::loads_of(ir::roots_of(loop))) buffers.insert(load->buffer());
    for (const ir::Statement& statement : loop.statements) {
      if (statement.destination != nullptr) buffers.insert(statement.destination->buffer());
    }
  }
  std::erase_if(buffers, [&](BufferId id) {
    return program.buffers[id].kind == ir::Buffer::Kind::Local && program.buffers[id].shape[0] == 1;
  });
  return std::ssize(buffers) + ir::kReservedParameters <=
         std::min<int64_t>(program.targets[kernel.device_index].max_parameters,
                           cost::kMostKernelParameters);
}

// The ways to shape a body for its kernel, of which the later suit only rows that are trips.
enum class Form : uint8_t { ForAnyRows, ForTrips, Unrolled };

// `earlier` is what comes before the loop in its block. Returns whether the loop is now a kernel.
bool nest(Opaque& loop, std::vector<Item>& earlier, Context& context, Nesting nesting, Form form) {
  Opaque candidate = loop;
  for (auto& body : candidate.bodies) {
    for_each_block(body, [&](Block& block) {
      if (form == Form::Unrolled) unroll_short_axes(block, context);
      cut_for_one_block(block, context, form != Form::ForAnyRows);
    });
  }
  const std::optional<LoopRows> division = choose_loop_rows(candidate, context, nesting);
  if (!division || (form != Form::ForAnyRows && !division->are_trips)) return false;
  if (form == Form::ForAnyRows && division->are_trips &&
      (nest(loop, earlier, context, nesting, Form::Unrolled) ||
       nest(loop, earlier, context, nesting, Form::ForTrips))) {
    return true;
  }
  Nester nester(candidate, *division, context);
  ir::Kernel kernel = nester.run();
  if (!has_room_for_parameters(kernel, context.program)) return false;
  kernel.reason = division->are_trips ? "its rows are the trips of a loop" : "it holds a loop";
  if (!division->spare_conditions.empty()) {
    std::erase_if(earlier, [&](const Item& item) {
      const auto* operation = std::get_if<Operation>(&item);
      return operation != nullptr && division->is_spare(*operation);
    });
  }
  for (ir::Call& call : nester.requirements)
    earlier.emplace_back(Opaque{.step = {std::move(call)}});
  loop.step.action = std::move(kernel);
  loop.bodies.clear();
  return true;
}

}  // namespace

void nest_loops(Block& block, Context& context, Nesting nesting) {
  std::vector<Item> items;
  for (Item& item : block.items) {
    auto* loop = std::get_if<Opaque>(&item);
    if (loop != nullptr && nesting != Nesting::Never && may_nest(*loop, context.program))
      nest(*loop, items, context, nesting, Form::ForAnyRows);
    items.push_back(std::move(item));
  }
  block.items = std::move(items);
}

}  // namespace kiln::passes
