// A sort is a call, unless only a few elements at one end of each row are read. Those are selected.
#include <algorithm>

#include "ir/kernel/sweep_cost.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::Expr;
using ir::Node;
using ir::NodeId;
using ir::Op;

// On `axis` of the node, element i is element start + step * i of a sorted row of that length.
Lowering::Ends Lowering::ends_read(NodeId id, int axis, Extent start, int64_t step, Extent length) {
  Symbols& symbols = program_.symbols;
  const Extent stop =
      symbols.add(start, symbols.multiply(symbols.add(graph_[id].shape[axis], -1), step));
  const auto bound = [&](Extent count) -> std::optional<int64_t> {
    for (int64_t most = 1; most <= cost::sweep::kLongestSelection; ++most) {
      if (symbols.at_most(count, most)) return most;
    }
    return std::nullopt;
  };
  const Ends own = {bound(symbols.add(step > 0 ? stop : start, 1)),
                    bound(symbols.subtract(length, step > 0 ? start : stop))};
  if (own.first || own.last || std::ranges::count(graph_.outputs, id, &ir::Output::node) > 0)
    return own;
  Ends all = {1, 1};
  for (const NodeId user : users_[id]) {
    const Node& view = graph_[user];
    Ends ends;
    if (view.op == Op::Slice) {
      ends = ends_read(user, axis, symbols.add(start, symbols.multiply(view.extents[axis], step)),
                       step * view.steps()[axis], length);
    } else if (view.op == Op::Transpose) {
      const auto moved = std::ranges::find(view.axes(), axis) - view.axes().begin();
      ends = ends_read(user, static_cast<int>(moved), start, step, length);
    } else if (view.op == Op::Check && view.operands[1] != id) {
      ends = ends_read(user, axis, start, step, length);
    }
    all.first = all.first && ends.first ? std::max(all.first, ends.first) : std::nullopt;
    all.last = all.last && ends.last ? std::max(all.last, ends.last) : std::nullopt;
  }
  return all;
}

// The last of a stable order are the first of the reversed row in descending order.
Expr Lowering::select(const Node& node, int64_t count, bool from_end) {
  ir::Expressions& e = expressions_;
  const int rank = static_cast<int>(node.shape.size());
  std::vector<Expr> index = e.axes(node.shape);
  if (from_end)
    index.back() = e.add(e.size(node.shape.back()), e.add(e.scale(index.back(), -1), e.number(-1)));
  Shape shape = node.shape;
  shape.back() = count;
  const ir::BufferId result = temporary(node.dtype, shape, device_index_of(node));
  const auto at_rank = [&](Expr position) {
    std::vector<Expr> own = index;
    own.back() = position;
    return program_.load(result, std::move(own));
  };
  emit({.kind = Operation::Kind::Select,
        .device_index = device_index_of(node),
        .domain = node.shape,
        .destination = at_rank(e.variable(rank, count)),
        .value = at(elements_[node.operands[0]], index),
        .reduction = from_end ? ir::Reduction::Maximum : ir::Reduction::Minimum,
        .reduced = ir::bit(rank - 1),
        .label = node.is(Routine::ArgSort) ? e.from_index(index.back()) : nullptr});
  return at_rank(e.minimum(index.back(), e.number(count - 1)));
}

Expr Lowering::sort(const Node& node, NodeId id) {
  const Extent length = node.shape.back();
  const Ends ends = ends_read(id, static_cast<int>(node.shape.size()) - 1, 0, 1, length);
  const bool from_end = ends.last && (!ends.first || ends.last < ends.first);
  const std::optional<int64_t> count = from_end ? ends.last : ends.first;
  if (count && *count * cost::sweep::kSelectionShare <= program_.estimate(length))
    return select(node, *count, from_end);
  // A gradient needs the order, from which the values follow.
  for (const NodeId other :
       node.is(Routine::Sort) ? users_[node.operands[0]] : std::vector<NodeId>()) {
    if (!graph_[other].is(Routine::ArgSort)) continue;
    lower(other);
    if (elements_[other] == nullptr || !is_whole(elements_[other], node.shape)) continue;
    std::vector<Expr> index = expressions_.axes(node.shape);
    index.back() = expressions_.checked(elements_[other], length, -1);
    return compute(node.dtype, node.shape, device_index_of(node),
                   at(elements_[node.operands[0]], index));
  }
  return library_call(node)[0];
}

}  // namespace kiln::passes
