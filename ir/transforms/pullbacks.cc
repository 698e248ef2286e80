// The derivatives of views, reductions and checks.
#include <algorithm>

#include "ir/primitives.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {
namespace {

bool selects(Reduction reduction) {
  return reduction == Reduction::Minimum || reduction == Reduction::Maximum;
}

Value with_reduced_axes(const Value& y, const Value& g) {
  const std::vector<int64_t>& axes = node_of(y)->axes();
  return broadcast_to(expand_dims(g, std::vector<int>(axes.begin(), axes.end())),
                      operand_of(y).shape());
}

// The product of the elements before each along the last axis.
Value product_before(const Value& x) {
  const int last = x.rank() - 1;
  const Value shifted =
      concatenate({x.graph().ones(with_extent(x.shape(), last, 1), x.dtype()), x}, last);
  return cumulative(slice_axis(shifted, last, 0, x.shape()[last]), Reduction::Product, last);
}

Cotangent pull_back_extreme(const Value& y, const Cotangent& cotangent) {
  const Value chosen = is_extreme(operand_of(y), with_reduced_axes(y, y));
  Cotangent shares = cotangent;
  shares.value =
      cotangent.value / reduce(chosen.astype(y.dtype()), Reduction::Sum, node_of(y)->axes());
  Cotangent result = shares.moved([&](const Value& g) { return with_reduced_axes(y, g); });
  result.value = where(chosen, result.value, 0);
  return result.only_where(chosen, Dropped::ByValue);
}

Cotangent pull_back_running_extreme(const Value& y, const Cotangent& cotangent) {
  const Value x = operand_of(y);
  const int axis = node_of(y)->axis();
  const Value chosen = is_extreme(x, y);
  const Value sources =
      cumulative(where(chosen, iota(x.graph(), x.shape(), axis), 0), Reduction::Maximum, axis);
  const auto to_sources = [&](const Value& g) {
    return index_update(zeros_like(g), Reduction::Sum, g, indices_along(x, sources, axis),
                        normalize_axes({}, x.rank()), 0);
  };
  return cotangent.moved(to_sources).only_where(chosen, Dropped::ByValue);
}

Value pull_back_running_product(const Value& x, int axis, const Value& g) {
  const auto step = [](const Values& later, const Values& row) -> Scanned {
    const Value total = row[0] + later[0];
    return {{total * row[1]}, {total}};
  };
  const Values sequences{moveaxis(g, axis, 0), moveaxis(x, axis, 0)};
  const Shape row(sequences[0].shape().begin() + 1, sequences[0].shape().end());
  const Value totals = scan(step, {x.graph().zeros(row, x.dtype())}, sequences, {}, true).rows[0];
  return moveaxis(totals, 0, axis) * moveaxis(product_before(moveaxis(x, axis, -1)), -1, axis);
}

}  // namespace

// Nothing is divided, so zeros need no special case.
Value product_of_others(const Value& x, const std::vector<int64_t>& axes) {
  Value moved = x;
  for (size_t i = axes.size(); i-- > 0;) moved = moveaxis(moved, static_cast<int>(axes[i]), -1);
  Shape flat(moved.shape().begin(), moved.shape().end() - std::ssize(axes));
  flat.push_back(symbols_of(x).product(std::span(moved.shape()).last(axes.size())));
  const Value rows = reshape(moved, flat);
  Value others =
      reshape(product_before(rows) * flip(product_before(flip(rows, -1)), -1), moved.shape());
  for (const int64_t axis : axes) others = moveaxis(others, -1, static_cast<int>(axis));
  return others;
}

Values operands_of(const Value& y) {
  Values operands;
  for (size_t i = 0; i < node_of(y)->operands.size(); ++i) operands.push_back(operand_of(y, i));
  return operands;
}

Cotangent pull_back_reshape(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  return cotangent.moved([&](const Value& g) { return reshape(g, operand_of(y).shape()); });
}

Cotangent pull_back_transpose(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  std::vector<int> inverse(y.rank());
  for (int axis = 0; axis < y.rank(); ++axis) inverse[node_of(y)->axes()[axis]] = axis;
  return cotangent.moved([&](const Value& g) { return transpose(g, inverse); });
}

Cotangent pull_back_broadcast(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Value x = operand_of(y);
  std::vector<int64_t> axes;
  for (int axis = 0, own = x.rank() - y.rank(); axis < y.rank(); ++axis, ++own) {
    if (own < 0 || x.shape()[own] != y.shape()[axis]) axes.push_back(axis);
  }
  return cotangent.moved(
      [&](const Value& g) { return reshape(reduce(g, Reduction::Sum, axes), x.shape()); });
}

Cotangent pull_back_reduce(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Node& node = *node_of(y);
  if (selects(node.reduction)) return pull_back_extreme(y, cotangent);
  Cotangent result = cotangent.moved([&](const Value& g) { return with_reduced_axes(y, g); });
  if (node.reduction == Reduction::Sum) return result;
  result.value = result.value * product_of_others(operand_of(y), node.axes());
  result.is_clean = !result.mask.defined();
  return result;
}

Cotangent pull_back_cumulative(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Node& node = *node_of(y);
  if (selects(node.reduction)) return pull_back_running_extreme(y, cotangent);
  const int axis = node.axis();
  Cotangent result = cotangent.moved(
      [&](const Value& g) { return flip(cumulative(flip(g, axis), Reduction::Sum, axis), axis); });
  if (node.reduction == Reduction::Sum) return result;
  const Value x = result.mask.rank() > 0 ? where(result.mask, operand_of(y), 1) : operand_of(y);
  result.value = pull_back_running_product(x, axis, cotangent.clean());
  result.is_clean = !result.mask.defined();
  return result;
}

// The gradient of a value that fails its check fails too.
Cotangent pull_back_check(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  Cotangent checked = cotangent;
  checked.value = emit(y.graph(), *node_of(y), {cotangent.value, operand_of(y, 1)});
  return checked;
}

}  // namespace kiln::ir
