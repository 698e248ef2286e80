#include "passes/kernel/sweeps/tiled.h"

#include <algorithm>
#include <cmath>

#include "ir/kernel/sweep_cost.h"
#include "passes/kernel/layout.h"
#include "passes/kernel/sweeps/costs.h"

namespace kiln::passes {
namespace {

using ir::bit;
using ir::Expr;
using Role = Definition::Role;
using Sink = ir::Sweep::Sink;

bool has_all(Expr part, ir::Dependence mask) { return (part->dependence & mask) == mask; }

bool is_cheap_copy(Expr value) {
  return value->kind == ir::Expression::Kind::Load ||
         (value->kind == ir::Expression::Kind::Apply && value->function == ir::Function::Cast &&
          value->operands[0]->kind == ir::Expression::Kind::Load);
}

// Makes the sweep for one choice of axes.
class Binder {
 public:
  Binder(const Definition& definition, TileAxes axes, bool may_absorb, const Matrices& matrices)
      : matrices_(matrices),
        context_(matrices.context),
        operation_(*definition.operation),
        tiled_{.definition = &definition, .axes = std::move(axes)},
        sweep_(tiled_.sweep),
        on_host_(matrices.device_of(definition).is_host()),
        may_absorb_(may_absorb) {
    Symbols& symbols = context_.program.symbols;
    sweep_.batch = symbols.product(shape_of(operation_, tiled_.axes.batch));
    sweep_.rows = symbols.product(shape_of(operation_, tiled_.axes.rows));
    sweep_.columns = operation_.domain[tiled_.axes.column];
  }

  std::optional<Tiled> run() {
    ir::Rewriter rewriter = into_sweep(tiled_, context_);
    Sink sink = tiled_.axes.is_source ? Sink() : own_sink(rewriter);
    sink.outputs = {{rewriter(operation_.destination),
                     operation_.label == nullptr ? nullptr : rewriter(operation_.label)}};
    sink.term = tiled_.axes.is_source ? sink.outputs[0].destination
                                      : expand(rewriter(operation_.value), sink.depth);
    if (sink.term == nullptr || (ir::has_depth(sink) && !has_reuse(sink.term))) return std::nullopt;
    for (const Expr load : ir::loads_of({&sink.term, 1})) {
      const Definition* source = matrices_.definition_of(load);
      if (source == nullptr || (source->role != Role::Source && source != tiled_.definition))
        continue;
      if (!add_source(*source, load)) return std::nullopt;
    }
    sweep_.sinks = {std::move(sink)};
    // Without a source, storing is an ordinary kernel's work.
    if ((sweep_.only_stores() && sweep_.sources.empty()) || !fits(sweep_)) return std::nullopt;
    return std::move(tiled_);
  }

 private:
  Sink own_sink(ir::Rewriter& rewriter) const {
    Sink sink;
    sink.reduction = operation_.reduction;
    sink.is_product = tiled_.definition->is_product;
    if (operation_.kind == Operation::Kind::Reduce) sink.kind = Sink::Kind::Total;
    if (tiled_.axes.depth >= 0) sink.depth = operation_.domain[tiled_.axes.depth];
    if (operation_.kind != Operation::Kind::Select) return sink;
    sink.kind = Sink::Kind::Best;
    sink.depth = context_.program.buffers[operation_.destination->buffer()].shape.back();
    rewriter.set(static_cast<int>(operation_.domain.size()),
                 context_.expressions().variable(ir::kSerial, sink.depth));
    return sink;
  }

  // Whether each load of a contraction serves a whole row or column of a tile.
  static bool has_reuse(Expr term) {
    return std::ranges::none_of(ir::loads_of({&term, 1}), [](Expr load) {
      return has_all(load, ir::kRowOrColumn | bit(ir::kSerial));
    });
  }

  bool add_source(const Definition& definition, Expr load) {
    if (definition.reads_source || load->depends_on(bit(ir::kSerial) | ir::kIndirect) ||
        !has_all(load, ir::kRowOrColumn)) {
      return false;
    }
    ir::Sweep::Source source;
    source.element = load;
    source.reduction = definition.operation->reduction;
    source.depth = reduced_length(*definition.operation);
    source.is_product = definition.is_product;
    const Expr step = context_.expressions().variable(ir::kSerial, source.depth);
    source.term = expand(matrices_.value_at(definition, load, step), source.depth);
    sweep_.sources.push_back(source);
    return source.term != nullptr && has_reuse(source.term);
  }

  Expr expand(Expr value, Extent depth) {
    return matrices_.expanded(value, [&](const Definition& definition, Expr load) {
      if (definition.is_matrix()) return definition.role == Role::Recomputed;
      const bool is_wanted = absorbs(definition, load, depth);
      if (is_wanted) tiled_.absorbed.insert(&definition);
      return is_wanted;
    });
  }

  // Whether the sweep does better to compute a map than to read it.
  bool absorbs(const Definition& definition, Expr load, Extent depth) const {
    const Operation& map = *definition.operation;
    if (map.kind != Operation::Kind::Map || definition.reads_matrix || !may_absorb_ ||
        (map.value->depends_on(ir::kIndirect) && !has_all(load, ir::kRowOrColumn))) {
      return false;
    }
    const bool is_operand = load->depends_on(bit(ir::kSerial)) && !has_all(load, ir::kRowOrColumn);
    // The CPU reads some operands one number at a time, where they lie.
    if (on_host_ && is_operand) return false;
    if (is_cheap_copy(map.value)) return true;
    if (definition.role == Role::Outgrown && has_all(load, ir::kRowOrColumn)) return true;
    if (definition.readers > 1 || context_.escapes[definition.buffer()]) return false;
    const auto visits = [&](int slot, Extent extent) {
      const double length = matrices_.size_of(Shape{extent});
      const auto reuse =
          static_cast<double>(cost::sweep::kTileReuse.on(matrices_.device_of(definition)));
      return load->depends_on(bit(slot)) ? length : std::ceil(length / reuse);
    };
    const double evaluations = matrices_.size_of(Shape{sweep_.batch}) *
                               visits(ir::kRow, sweep_.rows) * visits(ir::kColumn, sweep_.columns) *
                               visits(ir::kSerial, depth);
    return evaluations <= 2 * matrices_.size_of(definition.buffer());
  }

  const Matrices& matrices_;
  Context& context_;
  const Operation& operation_;
  Tiled tiled_;
  ir::Sweep& sweep_;
  const bool on_host_, may_absorb_;
};

// Each way to pick a row, a column and perhaps a depth. The other axes make the batch.
std::vector<TileAxes> choices_for(const Definition& definition, const Matrices& matrices) {
  const Operation& operation = *definition.operation;
  const Axes axes = axes_of(operation);
  const int64_t shortest =
      matrices.is_forced || definition.needs_sweep ? 2 : cost::sweep::kShortestSide;
  Axes sides = axes;
  std::erase_if(sides, [&](int axis) {
    return matrices.context.program.estimate(operation.domain[axis]) < shortest;
  });
  std::vector<TileAxes> choices;
  const auto add = [&](int row, int column, int depth, bool is_source) {
    Axes batch = axes;
    std::erase_if(batch, [&](int axis) { return axis == row || axis == column || axis == depth; });
    choices.push_back({batch, {row}, column, depth, is_source});
  };
  const Axes reduced = only(operation, axes, true), kept = only(operation, axes, false);
  for (const int row : sides) {
    for (const int column : sides) {
      if (row == column) continue;
      const bool folds = is_reduced(operation, column);
      if (folds || operation.kind == Operation::Kind::Map) add(row, column, -1, false);
      if (operation.kind != Operation::Kind::Reduce) continue;
      if (!folds && reduced.size() == 1 && row != reduced[0]) add(row, column, reduced[0], true);
      for (const int depth : folds ? kept : Axes()) {
        if (depth != row && operation.domain[depth].is_static()) add(row, column, depth, false);
      }
    }
  }
  if (operation.kind == Operation::Kind::Select && !definition.reads_source)
    return {{.rows = kept, .column = reduced[0]}};
  return choices;
}

}  // namespace

bool Tiled::reduces_further() const {
  return !axes.is_source && only(operation(), axes_of(operation()), true).size() > 1;
}

std::optional<Tiled> tile(const Definition& definition, const Matrices& matrices) {
  if (!definition.is_whole) return std::nullopt;
  std::optional<Tiled> best;
  double least = INFINITY;
  // What is absorbed can make the sweep too large.
  for (const bool may_absorb : {true, false}) {
    for (const TileAxes& axes : choices_for(definition, matrices)) {
      std::optional<Tiled> tiled = Binder(definition, axes, may_absorb, matrices).run();
      if (!tiled) continue;
      const double steps =
          steps_of(tiled->sweep, matrices.context.target(*definition.operation), matrices);
      if (steps < least) least = steps, best = std::move(tiled);
    }
    if (best) break;
  }
  return best;
}

ir::Rewriter into_sweep(const Tiled& tiled, Context& context) {
  ir::Expressions& e = context.expressions();
  const Operation& operation = tiled.operation();
  const auto& [batch, rows, column, depth, is_source] = tiled.axes;
  ir::Rewriter rewriter(e);
  set_group(rewriter, operation, batch, e.variable(ir::kBatch, tiled.sweep.batch), context);
  set_group(rewriter, operation, rows, e.variable(ir::kRow, tiled.sweep.rows), context);
  rewriter.set(column, e.variable(ir::kColumn, tiled.sweep.columns));
  if (depth >= 0) rewriter.set(depth, e.variable(ir::kSerial, operation.domain[depth]));
  return rewriter;
}

ir::Rewriter out_of_sweep(const Tiled& tiled, const Shape& domain, Context& context) {
  ir::Expressions& e = context.expressions();
  const std::vector<Expr> index = e.axes(domain);
  const auto position = [&](const Axes& axes) {
    std::vector<Expr> own;
    for (const int axis : axes) own.push_back(index[axis]);
    return e.flatten(own, shape_of(tiled.operation(), axes));
  };
  ir::Rewriter rewriter(e);
  rewriter.set(ir::kBatch, position(tiled.axes.batch)).set(ir::kRow, position(tiled.axes.rows));
  rewriter.set(ir::kSegment, index[tiled.axes.column]);
  if (tiled.axes.depth >= 0) rewriter.set(ir::kSerial, index[tiled.axes.depth]);
  return rewriter;
}

bool fits(const ir::Sweep& sweep) {
  using namespace cost::sweep;
  const auto are_few = [](const ir::TileOperands& operands) {
    return operands.left.size() <= kMostOperands && operands.right.size() <= kMostOperands;
  };
  int64_t depth = 0;
  for (const Sink& sink : sweep.sinks) {
    if (ir::has_depth(sink) &&
        (sink.depth.factor > kDeepestSink || !are_few(ir::operands_of(sink)))) {
      return false;
    }
    if (sink.kind != Sink::Kind::Store) depth += sink.depth.factor;
  }
  const std::vector<Expr> parts = ir::subexpressions(ir::roots_of(sweep));
  std::set<ir::BufferId> buffers;
  size_t nodes = 0;
  for (const Expr part : parts) {
    if (part->kind == ir::Expression::Kind::Load) buffers.insert(part->buffer());
    nodes += part->is_index() ? 0 : 1;
  }
  return depth <= kMostTotalDepth && sweep.sources.size() <= kMostSources &&
         sweep.sinks.size() <= kMostSinks && nodes <= kMostNodes &&
         buffers.size() <= kMostBuffers &&
         std::ranges::all_of(sweep.sources,
                             [&](const auto& source) { return are_few(ir::operands_of(source)); });
}

}  // namespace kiln::passes
