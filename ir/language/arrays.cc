// Joining, splitting and rearranging arrays.
#include <algorithm>

#include "base/fail.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

Value pad_axis(const Value& x, int axis, Extent before, Extent after, std::string_view mode,
               const Value& fill) {
  if (before == 0 && after == 0) return x;
  const Graph graph = x.graph();
  const Value n = x.size(axis);
  const auto side = [&](Extent length, const Value& first, int which) {
    if (mode == "constant") {
      const Value own = fill.rank() == 0 ? fill : broadcast_to(fill, {x.rank(), 2})[{axis, which}];
      return graph.full(ir::with_extent(x.shape(), axis, length), own, x.dtype());
    }
    const Value position = ir::iota(graph, {length}, 0) + first;
    Value source;
    if (mode == "edge") {
      source = clip(position, 0, n - 1);
    } else if (mode == "wrap") {
      source = position % n;
    } else {
      const Value mirror = mode == "reflect" ? 2 * n - 2 : 2 * n - 1;
      const Value phase = position % (mode == "reflect" ? mirror : 2 * n);
      source = minimum(phase, mirror - phase);
    }
    return take(x, source, axis);
  };
  return concatenate({side(before, -graph.size(before), 0), x, side(after, n, 1)}, axis);
}

Value triangle(const Value& x, int64_t k, bool lower) {
  if (x.rank() == 0) fail(ErrorKind::Value, "a triangle needs a matrix or a vector");
  const Shape shape{x.shape()[std::max(x.rank() - 2, 0)], x.shape().back()};
  const Value offset = ir::iota(x.graph(), shape, 1) - ir::iota(x.graph(), shape, 0);
  return where(lower ? offset <= k : offset >= k, x, false);
}

}  // namespace

Value concatenate(const Values& arrays, Axis axis) {
  if (arrays.empty()) fail(ErrorKind::Value, "there are no arrays to join");
  const Graph graph = ir::builder_of(arrays);
  const DType dtype = result_type(arrays);
  Values pieces;
  int position = 0;
  for (const Value& array : arrays) {
    std::tie(pieces.emplace_back(), position) =
        ir::along(ir::convert(graph.number(array), dtype), axis);
  }
  for (int other = 0; other < pieces[0].rank(); ++other) {
    // The first piece gets the surest length in one round, and passes it on in another.
    for (size_t i = 0; i < 2 * pieces.size() && other != position; ++i) {
      Value& piece = pieces[i % pieces.size()];
      if (piece.rank() == pieces[0].rank()) ir::match_lengths(pieces[0], other, piece, other);
    }
  }
  const ir::Node node{.op = ir::Op::Concatenate, .attributes = ir::AxisAttributes{position}};
  // An empty piece is left out only if the others show that its shape is right.
  const Shape empty = ir::with_extent(pieces.back().shape(), position, 0);
  const Value last = pieces.back();
  const auto fits = [&](const Value& piece) {
    return piece.rank() == last.rank() && ir::with_extent(piece.shape(), position, 0) == empty;
  };
  if (!std::ranges::all_of(pieces, fits)) return ir::emit(graph, node, pieces);
  std::erase_if(pieces, [&](const Value& piece) { return piece.shape() == empty; });
  if (pieces.size() <= 1) return pieces.empty() ? last : pieces[0];
  return ir::emit(graph, node, pieces);
}

Value stack(const Values& arrays, int axis) {
  const DType dtype = result_type(arrays);
  Values pieces;
  for (const Value& array : arrays) {
    pieces.push_back(expand_dims(ir::convert(ir::builder_of(arrays).number(array), dtype), axis));
  }
  return concatenate(pieces, axis);
}

Values split(const Value& x, int64_t sections, int axis) {
  axis = ir::normalize_axis(axis, x.rank());
  Symbols& symbols = ir::symbols_of(x);
  const Extent length = symbols.divide(x.shape()[axis], sections);
  if (sections <= 0 || symbols.multiply(length, sections) != x.shape()[axis]) {
    fail(ErrorKind::Value, "axis {} of {} does not split into {} equal parts", axis,
         ir::describe(x), sections);
  }
  ir::expect_ops(x.graph(), sections);
  Values parts;
  for (int64_t i = 0; i < sections; ++i) {
    parts.push_back(ir::slice_axis(x, axis, symbols.multiply(length, i), length));
  }
  return parts;
}

Values split_at(const Value& x, const Values& indices, int axis) {
  std::vector<Index::Item> items(ir::normalize_axis(axis, x.rank()) + 1, Slice{});
  Values parts;
  for (size_t i = 0; i <= indices.size(); ++i) {
    items.back() =
        Slice{i > 0 ? indices[i - 1] : Value(), i < indices.size() ? indices[i] : Value()};
    parts.push_back(x[items]);
  }
  return parts;
}

Value pad(const Value& x, const std::vector<std::pair<Extent, Extent>>& widths,
          std::string_view mode, const Value& constant_values) {
  constexpr std::string_view kModes[] = {"constant", "edge", "reflect", "symmetric", "wrap"};
  if (std::ranges::count(kModes, mode) == 0) {
    fail(ErrorKind::Value, "pad has no mode '{}': write constant, edge, reflect, symmetric or wrap",
         mode);
  }
  if (widths.size() != 1 && std::ssize(widths) != x.rank()) {
    fail(ErrorKind::Value, "pad of {} needs one pair of widths, or one for each axis",
         ir::describe(x));
  }
  const Shape& fills = constant_values.shape();
  if (fills.size() > 2 || (!fills.empty() && fills.back() != 1 && fills.back() != 2) ||
      (fills.size() == 2 && fills[0] != 1 && fills[0] != x.rank())) {
    fail(ErrorKind::Value,
         "pad of {} needs one constant, one pair, or a pair for each axis, not {}", ir::describe(x),
         ir::describe(constant_values));
  }
  Value result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
    result = pad_axis(result, axis, before, after, mode, constant_values);
  }
  return result;
}

Value tile(const Value& x, const Shape& repetitions) {
  Shape counts = repetitions, lengths = x.shape(), spaced, repeated, merged;
  const size_t rank = std::max(counts.size(), lengths.size());
  for (Shape* shape : {&counts, &lengths}) shape->insert(shape->begin(), rank - shape->size(), 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (counts[axis] != 1) spaced.push_back(1), repeated.push_back(counts[axis]);
    spaced.push_back(lengths[axis]), repeated.push_back(lengths[axis]);
    merged.push_back(ir::symbols_of(x).multiply(counts[axis], lengths[axis]));
  }
  return reshape(broadcast_to(reshape(x, spaced), repeated), merged);
}

Value repeat(const Value& x, const Value& repeats, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  const Graph graph = x.graph();
  const Extent length = array.shape()[position];
  if (!is_integer(repeats.dtype())) fail(ErrorKind::Type, "repeat needs integer counts");
  if (repeats.rank() == 0) {
    const Extent count = graph.extent(repeats);
    const Value spaced = expand_dims(array, position + 1);
    return reshape(
        broadcast_to(spaced, ir::with_extent(spaced.shape(), position + 1, count)),
        ir::with_extent(array.shape(), position, ir::symbols_of(x).multiply(length, count)));
  }
  Value counts = broadcast_to(repeats, {length}).astype(DType::I64);
  Value total = 0;
  if (const ir::Node& node = *ir::node_of(repeats);
      node.op == ir::Op::Constant && repeats.shape()[0] == length) {
    for (int64_t i = 0; i < length.factor; ++i)
      total = total + ir::Scalar::load(node.dtype, *node.bytes, i).integer();
  } else {
    total = sum(counts);
  }
  counts = check(counts, counts >= 0, "repeat has a negative count");
  return take(array,
              searchsorted(cumsum(counts), graph.arange(graph.size(graph.extent(total))), "right"),
              position);
}

Value roll(const Value& x, const Value& shift, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  if (!is_integer(shift.dtype()) || shift.rank() > 0)
    fail(ErrorKind::Type, "roll needs an integer shift");
  const Value n = array.size(position);
  const std::optional<Extent> by = shift.as_extent();
  if (by && by->is_static() && array.shape()[position].is_static()) {
    const Values parts = split_at(
        array, {n - Value(by->factor) % std::max<int64_t>(array.shape()[position].factor, 1)},
        position);
    return reshape(concatenate({parts[1], parts[0]}, position), x.shape());
  }
  return reshape(take(array, x.graph().arange(n) - shift.astype(DType::I64) % n, position),
                 x.shape());
}

Value flip(const Value& x, const Axes& axes) {
  std::vector<Index::Item> items(x.rank(), Slice{});
  for (const int64_t axis : ir::normalize_axes(axes, x.rank())) items[axis] = Slice{.step = -1};
  return x[items];
}

Value diagonal(const Value& x, int64_t offset, int axis1, int axis2) {
  const std::vector<int64_t> axes = ir::normalize_axes({axis1, axis2}, x.rank());
  offset = std::clamp(offset, -kMaxElements, kMaxElements);
  const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  const Value steps =
      x.graph().arange(ir::call_operator("minimum", {x.size(axis1) - row, x.size(axis2) - column}));
  return ir::index(x, {row == 0 ? steps : steps + row, column == 0 ? steps : steps + column}, axes,
                   x.rank() - 2);
}

Value diag(const Value& x, int64_t k) {
  if (x.rank() == 2) return diagonal(x, k);
  if (x.rank() != 1)
    fail(ErrorKind::Value, "diag needs a vector or a matrix, not {}", ir::describe(x));
  k = std::clamp(k, -kMaxElements, kMaxElements);
  const Value columns = pad(x, {{std::max<int64_t>(k, 0), std::max<int64_t>(-k, 0)}});
  return where(x.graph().eye(columns.shape()[0], {}, k, DType::Bool), columns, false);
}

Value trace(const Value& x, int64_t offset, int axis1, int axis2) {
  return sum(diagonal(x, offset, axis1, axis2), -1);
}

Value tril(const Value& x, int64_t k) { return triangle(x, k, true); }

Value triu(const Value& x, int64_t k) { return triangle(x, k, false); }

Value diff(const Value& x, int n, int axis) {
  if (n < 0) fail(ErrorKind::Value, "the order of diff is negative");
  axis = ir::normalize_axis(axis, x.rank());
  const Extent length = x.shape()[axis];
  const int64_t passes = length.is_static() ? std::min<int64_t>(n, length.factor) : n;
  ir::expect_ops(x.graph(), 3 * passes);
  Value result = x;
  for (int64_t i = 0; i < passes; ++i) {
    const Value later = split_at(result, {1}, axis)[1], earlier = split_at(result, {-1}, axis)[0];
    result = x.dtype() == DType::Bool ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace kiln
