#include "passes/simplify_views.h"

#include <algorithm>

#include "ir/kernel/cost.h"
#include "ir/primitives.h"

namespace kiln::passes {
namespace {

using ir::is;
using ir::Node;
using ir::Op;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

bool is_small(const kiln::Graph& builder, const Shape& shape) {
  const Extent count = ir::symbols_of(builder).product(shape);
  return count.is_static() && count.factor <= cost::kMostFoldedElements;
}

// Of a Slice or a Transpose.
Value fold_view(const kiln::Graph& builder, const Node& node, const Node& constant) {
  const int rank = static_cast<int>(node.shape.size());
  std::vector<int64_t> strides(rank, size_of(node.dtype));
  for (int axis = rank - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * constant.shape[axis].factor;
  std::string bytes;
  for (int64_t i = 0, count = ir::symbols_of(builder).product(node.shape).factor; i < count; ++i) {
    int64_t offset = 0;
    for (int64_t axis = rank - 1, rest = i; axis >= 0; rest /= node.shape[axis--].factor) {
      const int64_t position = rest % node.shape[axis].factor;
      offset += node.op == Op::Transpose
                    ? position * strides[node.axes()[axis]]
                    : (node.extents[axis].factor + position * node.steps()[axis]) * strides[axis];
    }
    bytes.append(*constant.bytes, offset, size_of(node.dtype));
  }
  return builder.constant(node.dtype, node.shape, bytes.data());
}

// A filled array becomes a broadcast, and 0, 1, 2, ... an iota, which as an index needs no load.
Value simplify_constant(const kiln::Graph& builder, const Node& node) {
  if (node.shape.empty()) return {};
  const ir::Scalar first = ir::Scalar::load(node.dtype, *node.bytes);
  const int64_t count = std::ssize(*node.bytes) / size_of(node.dtype);
  bool is_filled = true, counts_up = is_integer(node.dtype);
  for (int64_t i = 0; i < count && (is_filled || counts_up); ++i) {
    const ir::Scalar element = ir::Scalar::load(node.dtype, *node.bytes, i);
    is_filled = is_filled && element == first;
    counts_up = counts_up && element.exact() == i;
  }
  if (is_filled) return broadcast_to(ir::constant(builder, first), node.shape);
  return counts_up ? reshape(builder.arange(count).astype(node.dtype), node.shape) : Value();
}

Value simplify_broadcast(const Node& node, const Value& x) {
  if (is(x, Op::Broadcast)) return broadcast_to(ir::operand_of(x), node.shape);
  const Shape trimmed(std::ranges::find_if(x.shape(), [](Extent extent) { return extent != 1; }),
                      x.shape().end());
  return trimmed == x.shape() ? Value() : broadcast_to(reshape(x, trimmed), node.shape);
}

Value simplify_reshape(const kiln::Graph& builder, const Node& node, const Value& x) {
  if (is(x, Op::Reshape)) return reshape(ir::operand_of(x), node.shape);
  if (is(x, Op::Constant)) {
    return ir::emit(builder, {.op = Op::Constant,
                              .dtype = node.dtype,
                              .shape = node.shape,
                              .bytes = ir::node_of(x)->bytes});
  }
  if (!is(x, Op::Broadcast)) return {};
  if (ir::operand_of(x).rank() == 0) return broadcast_to(ir::operand_of(x), node.shape);
  if (without_ones(x.shape()) != without_ones(node.shape)) return {};
  const Shape source = source_shape(x);
  if (source == x.shape()) return reshape(ir::operand_of(x), node.shape);
  Shape shape = node.shape;
  int axis = 0;
  for (Extent& extent : shape) {
    if (extent == 1) continue;
    while (x.shape()[axis] == 1) ++axis;
    extent = source[axis++];
  }
  return broadcast_to(reshape(ir::operand_of(x), shape), node.shape);
}

Value simplify_transpose(const kiln::Graph& builder, const Node& node, const Value& x) {
  std::vector<int> order(node.axes().begin(), node.axes().end()), moved = order;
  std::erase_if(moved, [&](int axis) { return x.shape()[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return reshape(x, node.shape);
  if (is(x, Op::Broadcast))
    return broadcast_to(transpose(reshape(ir::operand_of(x), source_shape(x)), order), node.shape);
  if (is(x, Op::Constant) && is_small(builder, node.shape))
    return fold_view(builder, node, *ir::node_of(x));
  if (!is(x, Op::Transpose)) return {};
  for (int& axis : order) axis = static_cast<int>(ir::node_of(x)->axes()[axis]);
  return transpose(ir::operand_of(x), order);
}

Value slice_of_concatenation(const Node& node, const Value& x) {
  Symbols& symbols = ir::symbols_of(x);
  const int axis = ir::node_of(x)->axis();
  if (node.steps()[axis] != 1) return {};
  const Extent low = node.extents[axis], high = symbols.add(low, node.shape[axis]);
  Values parts;
  Extent end = 0, total = 0;
  for (size_t i = 0; i < ir::node_of(x)->operands.size() && !symbols.at_most(high, end); ++i) {
    const Value piece = ir::operand_of(x, i);
    const Extent begin = std::exchange(end, symbols.add(end, piece.shape()[axis]));
    if (symbols.at_most(end, low)) continue;
    const Extent from = symbols.maximum(low, begin), to = symbols.minimum(high, end);
    const Extent length = symbols.subtract(to, from);
    if (!symbols.at_most(0, length) || parts.size() == cost::kMostSplitPieces) return {};
    total = symbols.add(total, length);
    parts.push_back(ir::slice(piece,
                              ir::with_extent(node.extents, axis, symbols.subtract(from, begin)),
                              node.steps(), ir::with_extent(node.shape, axis, length)));
  }
  return total == node.shape[axis] ? concatenate(parts, axis) : Value();
}

Value simplify_slice(const kiln::Graph& builder, const Node& node, const Value& x) {
  Symbols& symbols = ir::symbols_of(builder);
  Shape starts = node.extents, shape = node.shape;
  std::vector<int64_t> steps = node.steps();
  if (is(x, Op::Concatenate)) return slice_of_concatenation(node, x);
  if (is(x, Op::Iota) && starts[0] == 0 && steps[0] == 1) return ir::iota(builder, shape, 0);
  if (is(x, Op::Constant) && is_small(builder, shape) &&
      std::ranges::all_of(starts, &Extent::is_static)) {
    return fold_view(builder, node, *ir::node_of(x));
  }
  if (is(x, Op::Broadcast)) {
    const Value source = reshape(ir::operand_of(x), source_shape(x));
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (source.shape()[axis] == 1) starts[axis] = 0, shape[axis] = 1;
    }
    return broadcast_to(ir::slice(source, starts, steps, shape), node.shape);
  }
  if (!is(x, Op::Slice)) return {};
  const Node& inner = *ir::node_of(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    starts[axis] =
        symbols.add(inner.extents[axis], symbols.multiply(starts[axis], inner.steps()[axis]));
    if (__builtin_mul_overflow(node.steps()[axis], inner.steps()[axis], &steps[axis])) return {};
  }
  return ir::slice(ir::operand_of(x), starts, steps, shape);
}

// Two neighbours in a concatenation as one piece, if they are.
Value joined(const Value& left, const Value& right, int axis) {
  Symbols& symbols = ir::symbols_of(left);
  const auto shape = [&] {
    return ir::with_extent(left.shape(), axis,
                           symbols.add(left.shape()[axis], right.shape()[axis]));
  };
  if (const auto fill = ir::uniform_value(left); fill && fill == ir::uniform_value(right)) {
    return broadcast_to(ir::constant(left.graph(), *fill), shape());
  }
  if (!is(left, Op::Slice) || !is(right, Op::Slice)) return {};
  const Node &first = *ir::node_of(left), &second = *ir::node_of(right);
  const Extent end =
      symbols.add(first.extents[axis], symbols.multiply(first.shape[axis], first.steps()[axis]));
  const auto placed = [&](Extent start) {
    return first.steps()[axis] == 1 ? ir::within(symbols, start, ir::operand_of(left).shape()[axis])
                                    : start;
  };
  const bool is_adjacent =
      first.operands == second.operands && first.steps() == second.steps() &&
      ir::with_extent(first.extents, axis, second.extents[axis]) == second.extents &&
      placed(end) == placed(second.extents[axis]);
  return is_adjacent ? ir::slice(ir::operand_of(left), first.extents, first.steps(), shape())
                     : Value();
}

Value fold_concatenation(const kiln::Graph& builder, const Node& node, const Values& pieces) {
  if (!std::ranges::all_of(pieces, is_known) || !is_small(builder, node.shape)) return {};
  Symbols& symbols = ir::symbols_of(builder);
  const int64_t rows = symbols.product(std::span(node.shape).first(node.axis())).factor;
  std::string bytes;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value& piece : pieces) {
      const int64_t width = symbols.product(piece.shape()).factor / rows;
      const std::optional<ir::Scalar> fill = ir::uniform_value(piece);
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        bytes +=
            (fill ? *fill : ir::Scalar::load(node.dtype, *ir::node_of(piece)->bytes, i)).bytes();
      }
    }
  }
  return builder.constant(node.dtype, node.shape, bytes.data());
}

Value simplify_concatenate(const kiln::Graph& builder, const Node& node, const Values& operands) {
  const int axis = node.axis();
  Values pieces;
  bool has_changed = operands.size() == 1;
  const auto append = [&](const Value& piece) {
    const Value both = pieces.empty() ? Value() : joined(pieces.back(), piece, axis);
    const bool is_new = !both.defined() && piece.shape()[axis] != 0;
    if (both.defined()) pieces.back() = both;
    if (is_new) pieces.push_back(piece);
    has_changed = has_changed || !is_new;
  };
  for (const Value& operand : operands) {
    const Node& inner = *ir::node_of(operand);
    if (inner.op == Op::Concatenate && inner.axis() == axis &&
        pieces.size() + inner.operands.size() <= cost::kMostSplitPieces) {
      for (size_t i = 0; i < inner.operands.size(); ++i) append(ir::operand_of(operand, i));
      has_changed = true;
    } else {
      append(operand);
    }
  }
  const bool is_static =
      std::ranges::all_of(pieces, [&](const Value& x) { return x.shape()[axis].is_static(); });
  if (has_changed) return concatenate(pieces, axis);
  return is_static ? fold_concatenation(builder, node, pieces) : Value();
}

}  // namespace

Shape source_shape(const Value& broadcast) {
  Shape shape = ir::operand_of(broadcast).shape();
  shape.insert(shape.begin(), broadcast.rank() - shape.size(), 1);
  return shape;
}

Value simplify_view(const kiln::Graph& builder, const Node& node, const Values& operands) {
  const bool keeps_order = node.op == Op::Reshape || node.op == Op::Broadcast;
  if (keeps_order && node.shape == operands[0].shape()) return operands[0];
  switch (node.op) {
    case Op::Constant:
      return simplify_constant(builder, node);
    case Op::Broadcast:
      return simplify_broadcast(node, operands[0]);
    case Op::Reshape:
      return simplify_reshape(builder, node, operands[0]);
    case Op::Transpose:
      return simplify_transpose(builder, node, operands[0]);
    case Op::Slice:
      return simplify_slice(builder, node, operands[0]);
    case Op::Concatenate:
      return simplify_concatenate(builder, node, operands);
    default:
      return {};
  }
}

}  // namespace kiln::passes
