#include "ir/primitives.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

Node indexing_node(Op op, const std::vector<int64_t>& axes, int position) {
  return {.op = op, .attributes = IndexAttributes{position, axes}};
}

Value replace_along(const Value& x, const Value& part, int axis, Extent start, int64_t step) {
  Symbols& symbols = symbols_of(x);
  const Extent length = part.shape()[axis];
  if (step == -1) {
    return replace_along(x, flip(part, axis), axis, symbols.subtract(symbols.add(start, 1), length),
                         1);
  }
  if (step != 1) {
    const Value positions = iota(x.graph(), {length}, 0) * step + x.graph().size(start);
    return index_update(x, Reduction::Assign, part, {positions}, {axis}, axis);
  }
  start = within(symbols, start, x.shape()[axis]);
  const Extent end = symbols.add(start, length);
  return concatenate({slice_axis(x, axis, 0, start), part,
                      slice_axis(x, axis, end, symbols.subtract(x.shape()[axis], end))},
                     axis);
}

// Complex numbers are ordered by their real parts, and then by their imaginary ones.
Value complex_extreme(const Value& z, Reduction reduction, const std::vector<int64_t>& axes,
                      bool keepdims) {
  const Value best = reduce(where(isnan(imag(z)), imag(z), real(z)), reduction, axes, true);
  const Value none = constant(z.graph(), identity_of(reduction, best.dtype()));
  const Value is_best = (real(z) == best) | isnan(z);
  const Value other = reduce(where(is_best, imag(z), none), reduction, axes, keepdims);
  return complex(reshape(best, other.shape()), other);
}

// An axis of no elements can be indexed only by no indices, which may not be known until run time.
Shape without_empty_axes(const Value& x, const std::vector<int64_t>& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) {
    if (shape.at(axis) == 0) shape[axis] = 1;
  }
  return shape;
}

bool may_be_empty(const Value& x) { return !symbols_of(x).product(x.shape()).is_static(); }

Value if_empty(const Value& selected, const Value& result) {
  return check(result, selected.size() == 0, "every index is out of range for an axis of size 0",
               ErrorKind::Index);
}

}  // namespace

std::string describe(const Value& value) {
  return describe(value.rank() == 0 ? Symbols() : symbols_of(value), value.dtype(), value.shape());
}

int normalize_axis(int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::Value, "axis {} is out of range for an array of rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<int64_t> normalize_axes(const Axes& axes, int rank) {
  std::vector<int64_t> result(axes.list ? 0 : rank);
  std::iota(result.begin(), result.end(), 0);
  for (const int axis : axes.list.value_or(std::vector<int>())) {
    const int normal = normalize_axis(axis, rank);
    if (std::ranges::count(result, normal) > 0) fail(ErrorKind::Value, "axis {} is repeated", axis);
    result.push_back(normal);
  }
  return result;
}

std::pair<Value, int> along(const Value& x, Axis axis) {
  if (!axis) return {ravel(x), 0};
  return {x, normalize_axis(*axis, x.rank())};
}

Shape with_extent(Shape shape, int axis, Extent extent) {
  shape.at(axis) = extent;
  return shape;
}

Shape broadcast_shapes(const Symbols& symbols, const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    auto extent = result.end() - std::ssize(shape);
    for (const Extent other : shape) {
      const bool is_surer = symbols.variables(other).empty() && !symbols.variables(*extent).empty();
      if (*extent == 1 || (other != 1 && is_surer)) {
        *extent = other;
      }
      ++extent;
    }
  }
  return result;
}

Value iota(const kiln::Graph& builder, const Shape& shape, int axis) {
  Shape column(shape.size() - axis, 1);
  column[0] = shape[axis];
  return broadcast_to(reshape(emit(builder, {.op = Op::Iota, .shape = {shape[axis]}}), column),
                      shape);
}

Value slice(const Value& x, const Shape& starts, const std::vector<int64_t>& steps,
            const Shape& shape) {
  Node node{.op = Op::Slice, .shape = shape, .extents = starts};
  std::vector<int64_t>& own_steps =
      node.attributes.emplace<SliceAttributes>(SliceAttributes{steps}).steps;
  bool is_whole = shape == x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == 0) node.extents[axis] = 0;
    if (shape[axis] == 0 || shape[axis] == 1) own_steps[axis] = 1;
    is_whole = is_whole && node.extents[axis] == 0 && own_steps[axis] == 1;
  }
  return is_whole ? x : emit(x.graph(), std::move(node), {x});
}

Value slice_axis(const Value& x, int axis, Extent start, Extent length, int64_t step) {
  std::vector<int64_t> steps(x.rank(), 1);
  steps[axis] = step;
  return slice(x, with_extent(Shape(x.rank(), 0), axis, start), steps,
               with_extent(x.shape(), axis, length));
}

Extent within(Symbols& symbols, Extent start, Extent length) {
  return symbols.minimum(symbols.maximum(start, 0), length);
}

Value replace_slice(const Value& x, const Value& part, const Shape& starts,
                    const std::vector<int64_t>& steps) {
  if (std::ranges::count(part.shape(), 0) > 0) return x;
  Values surroundings{x};
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    surroundings.push_back(
        slice_axis(surroundings.back(), axis, starts[axis], part.shape()[axis], steps[axis]));
  }
  Value result = part;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    result = replace_along(surroundings[axis], result, axis, starts[axis], steps[axis]);
  }
  return result;
}

Value combine(Reduction reduction, const Value& left, const Value& right) {
  if (reduction == Reduction::Assign) return right;
  constexpr Function kFunctions[] = {Function::Add, Function::Multiply, Function::Minimum,
                                     Function::Maximum};
  return call(kFunctions[static_cast<int>(reduction) - 1], {left, right});
}

Reduction for_dtype(Reduction reduction, DType dtype) {
  if (dtype == DType::Bool && reduction == Reduction::Sum) return Reduction::Maximum;
  if (dtype == DType::Bool && reduction == Reduction::Product) return Reduction::Minimum;
  return reduction;
}

Scalar identity_of(Reduction reduction, DType dtype) {
  if (reduction == Reduction::Sum) return {dtype, 0};
  if (reduction == Reduction::Product) return Scalar::of(1.0).cast(dtype);
  const bool is_highest = reduction == Reduction::Minimum;
  if (is_inexact(dtype)) {
    return Scalar::of((is_highest ? 1 : -1) * std::numeric_limits<double>::infinity()).cast(dtype);
  }
  if (!is_signed(dtype)) return Scalar::of(int64_t{is_highest ? -1 : 0}).cast(dtype);
  const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
  return {dtype, is_highest ? sign - 1 : sign};
}

Value reduce(const Value& x, Reduction reduction, std::vector<int64_t> axes, bool keepdims) {
  if (axes.empty()) return x;
  if (is_half(x.dtype()))
    return reduce(widened_half(x), reduction, std::move(axes), keepdims).astype(x.dtype());
  if (is_complex(x.dtype()) && reduction >= Reduction::Minimum)
    return complex_extreme(x, reduction, axes, keepdims);
  std::ranges::sort(axes);
  Value result = emit(x.graph(),
                      {.op = Op::Reduce,
                       .reduction = for_dtype(reduction, x.dtype()),
                       .attributes = AxesAttributes{axes}},
                      {x});
  if (!keepdims) return result;
  Shape kept = x.shape();
  for (const int64_t axis : axes) kept[axis] = 1;
  return reshape(result, kept);
}

Value largest_size(const Value& sizes) {
  if (sizes.rank() == 0) return sizes;
  return max(concatenate({ravel(sizes), sizes.graph().zeros({1}, sizes.dtype())}));
}

Value cumulative(const Value& x, Reduction reduction, int axis) {
  if (is_half(x.dtype())) return cumulative(widened_half(x), reduction, axis).astype(x.dtype());
  return emit(x.graph(),
              {.op = Op::Cumulative,
               .reduction = for_dtype(reduction, x.dtype()),
               .attributes = AxisAttributes{axis}},
              {x});
}

Value index(const Value& x, const Values& arrays, const std::vector<int64_t>& axes, int position) {
  Values operands = broadcast_arrays(arrays);
  if (const Shape filled = without_empty_axes(x, axes); filled != x.shape()) {
    const Value stand_in = index(x.graph().zeros(filled, x.dtype()), arrays, axes, position);
    if (may_be_empty(stand_in)) return if_empty(stand_in, zeros_like(stand_in));
  }
  operands.insert(operands.begin(), x);
  return emit(x.graph(), indexing_node(Op::Index, axes, position), operands);
}

Value index_update(const Value& x, Reduction reduction, const Value& updates, const Values& arrays,
                   const std::vector<int64_t>& axes, int position) {
  if (without_empty_axes(x, axes) != x.shape() && may_be_empty(updates))
    return if_empty(updates, x);
  if (is_half(x.dtype()) && reduction != Reduction::Assign) {
    return index_update(widened_half(x), reduction, widened_half(updates), arrays, axes, position)
        .astype(x.dtype());
  }
  Node node = indexing_node(Op::IndexUpdate, axes, position);
  node.reduction = for_dtype(reduction, x.dtype());
  Values operands = broadcast_arrays(arrays);
  operands.insert(operands.begin(), {x, updates});
  return emit(x.graph(), std::move(node), operands);
}

Values indices_along(const Value& x, const Value& indices, int axis) {
  Values arrays;
  for (int other = 0; other < x.rank(); ++other) {
    const Shape column = with_extent(Shape(x.rank(), 1), other, x.shape()[other]);
    arrays.push_back(other == axis ? indices : iota(x.graph(), column, other));
  }
  return arrays;
}

Values broadcast_batches(const Value& a, const Value& b) {
  Values matrices{materialize(a.graph(), a), materialize(a.graph(), b)};
  Shape shape = broadcast_shapes(symbols_of(a), {a.shape(), b.shape()});
  for (Value& matrix : matrices) {
    std::copy(matrix.shape().end() - 2, matrix.shape().end(), shape.end() - 2);
    matrix = broadcast_to(matrix, shape);
  }
  return matrices;
}

Values call_routine(const RoutineAttributes& routine, const Values& operands, const Shape& given) {
  return emit_all(builder_of(operands),
                  {.op = Op::Routine, .attributes = routine, .extents = given}, operands);
}

LuFactors::LuFactors(const Value& a) {
  const Values results = call_routine({Routine::Lu}, {a});
  packed = results[0];
  rows = results[1];
  pivots = diagonal(packed, 0, -2, -1);
}

Value LuFactors::sign() const {
  const Value inversions = sum(triu(expand_dims(rows, -1) > expand_dims(rows, -2)), {-2, -1});
  return (1 - 2 * (inversions & 1)).astype(packed.dtype());
}

Value triangular_solve(const Value& a, const Value& b, bool lower, bool unit_diagonal) {
  return call_routine({Routine::TriangularSolve, {lower, unit_diagonal}}, {a, b})[0];
}

}  // namespace kiln::ir
