// Sizes that are set as the program runs: measuring them, using them as indices, and their rules.
#include "base/variables.h"
#include "ir/ramps.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::Expr;

// The index algebra sees the terms of a size that follows a variable, and their bounds.
Expr Lowering::index_of(Extent extent) {
  Symbols& symbols = program_.symbols;
  if (extent.is_static()) return expressions_.number(extent.factor);
  if (!symbols.has_bounded_variable(extent)) {
    return expressions_.scale(expressions_.symbol(extent.symbol, -kMaxElements, kMaxElements),
                              extent.factor);
  }
  const auto any = [](int) { return true; };
  const auto end = [](std::optional<Extent> bound, int64_t otherwise) {
    return bound && bound->is_static() ? bound->factor : otherwise;
  };
  Expr sum = expressions_.number(0);
  for (const auto& [factors, coefficient] : symbols.polynomial(extent)) {
    Expr term = expressions_.number(coefficient);
    for (const int factor : factors) {
      const Extent own = Extent::of_symbol(factor);
      const int64_t low =
          end(lowest(symbols, own, any), symbols.at_most(0, own) ? 0 : -kMaxElements);
      const int64_t high = std::max(end(highest(symbols, own, any), kMaxElements), low);
      term = expressions_.multiply(term, expressions_.symbol(factor, low, high));
    }
    sum = expressions_.add(sum, term);
  }
  return sum;
}

// The element of a node that is a ramp, or else null.
Expr Lowering::ramp(ir::NodeId id) {
  const std::optional<ir::Ramp> ramp =
      graph_[id].dtype == DType::I64 ? ir::ramp_of(graph_, id) : std::nullopt;
  if (!ramp) return nullptr;
  const std::vector<Expr> axes = expressions_.axes(graph_[id].shape);
  Expr sum = index_of(ramp->start);
  for (size_t axis = 0; axis < axes.size(); ++axis)
    sum = expressions_.add(sum, expressions_.multiply(axes[axis], index_of(ramp->steps[axis])));
  return expressions_.from_index(sum);
}

void Lowering::require(const ir::SizeRule& rule, int device_index) {
  emit(ir::Call{.kind = ir::Call::Kind::Require,
                .device_index = device_index,
                .sizes = {rule.size, rule.work},
                .flags = {check_number(rule.error)}});
}

// Kernels trust the bound, so the value is clipped to it even after a check has failed.
Expr Lowering::measure(const ir::Node& node) {
  const int device_index = device_index_of(node);
  Expr size = elements_[node.operands[0]];
  if (node.extents.size() > 1) {
    const Extent most = node.extents[1];
    if (!program_.symbols.at_most(0, most)) {
      require({program_.symbols.add(most, 1), 1, {ErrorKind::Value, "a size has a negative bound"}},
              device_index);
    }
    size =
        expressions_.combine(ir::Reduction::Minimum, size, expressions_.from_index(index_of(most)));
    size = expressions_.combine(ir::Reduction::Maximum, size,
                                expressions_.identity(ir::Reduction::Sum, DType::I64));
  }
  size = compute(DType::I64, {}, device_index, size);
  emit(ir::Call{.kind = ir::Call::Kind::Measure,
                .device_index = device_index,
                .reads = {size->buffer()},
                .sizes = {node.extents[0]}});
  blocks_.emplace_back();
  return size;
}

}  // namespace kiln::passes
