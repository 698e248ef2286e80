// Short ways to add primitive nodes, for the language's functions, autodiff and the passes. Axes
// are not negative here, and a node that would change nothing is left out.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

inline Symbols& symbols_of(const Value& value) { return symbols_of(value.graph()); }
std::string describe(const Value& value);

// An axis as the user gave it, counted from zero.
int normalize_axis(int axis, int rank);
std::vector<int64_t> normalize_axes(const Axes& axes, int rank);  // In the order given.
// The array and axis that a function works on: with no axis, the flattened array.
std::pair<Value, int> along(const Value& x, Axis axis);

Shape with_extent(Shape shape, int axis, Extent extent);
Shape broadcast_shapes(const Symbols& symbols, const std::vector<Shape>& shapes);
// Whether a length depends on data, and so may yet equal the other, which only a call can tell.
bool may_match(const Symbols& symbols, Extent left, Extent right);
// `x` with that length on an axis if its own may match that, which the call then checks.
Value with_length(const Value& x, int axis, Extent length);
// Gives two axes one length in that way: the one that is surer.
void match_lengths(Value& x, int x_axis, Value& y, int y_axis);
// Whether it is the Check that Python's integers get for a sum.
bool checks_overflow(const Node& node);
// `start` plus each row of `terms`, which are Python's integers, and with that check.
Value checked_total(const Value& start, const Value& terms);
// As `astype`, but a weak integer must fit.
Value convert(const Value& x, DType dtype);
// `x` in the dtype that it computes in.
inline Value widened_half(const Value& x) { return is_half(x.dtype()) ? x.astype(DType::F32) : x; }
// Between complex numbers, and their parts side by side on one more axis.
Value to_pairs(const Value& z);
Value from_pairs(const Value& pairs);
// Promotes and broadcasts, as kiln::pointwise does.
Value call(Function function, const Values& operands);
// The same by name, as one of Python's operators: if all the operands are weak, so is the result,
// which is then Python's or an error.
Value call_operator(std::string_view name, const Values& operands);

// The position along `axis`, for each element of `shape`.
Value iota(const kiln::Graph& builder, const Shape& shape, int axis);
Value slice(const Value& x, const Shape& starts, const std::vector<int64_t>& steps,
            const Shape& shape);
Value slice_axis(const Value& x, int axis, Extent start, Extent length, int64_t step = 1);
// The start of a slice may lie outside its axis if it is empty. This is where it then stands.
Extent within(Symbols& symbols, Extent start, Extent length);
// `x`, with `part` in place of the slice of that shape.
Value replace_slice(const Value& x, const Value& part, const Shape& starts,
                    const std::vector<int64_t>& steps);

// On bool, Sum stands for Maximum and Product for Minimum.
Value combine(Reduction reduction, const Value& left, const Value& right);
Value reduce(const Value& x, Reduction reduction, std::vector<int64_t> axes, bool keepdims = false);
Value cumulative(const Value& x, Reduction reduction, int axis);
// The largest of some sizes, or 0 if there are none.
Value largest_size(const Value& sizes);
Reduction for_dtype(Reduction reduction, DType dtype);
Scalar identity_of(Reduction reduction, DType dtype);

// Indexing by arrays that broadcast together; see Op::Index.
Value index(const Value& x, const Values& arrays, const std::vector<int64_t>& axes, int position);
Value index_update(const Value& x, Reduction reduction, const Value& updates, const Values& arrays,
                   const std::vector<int64_t>& axes, int position);
// One array for each axis of `x`, which together take `indices` along `axis`.
Values indices_along(const Value& x, const Value& indices, int axis);

// The order of sorting, in which NaN comes last.
inline Value sorts_before(const Value& x, const Value& y) {
  return (x < y) | (isnan(y) & ~isnan(x));
}

// One scalar for each matrix of a batch, so that it broadcasts against the batch.
inline Value as_matrices(const Value& scalars) { return expand_dims(scalars, {-2, -1}); }
// Two batches of matrices, with their batch axes broadcast together.
Values broadcast_batches(const Value& a, const Value& b);
// The results of a library routine. Its operands have equal batch shapes.
Values call_routine(const RoutineAttributes& routine, const Values& operands,
                    const Shape& given = {});
// The results of Routine::Lu, and what follows from them.
struct LuFactors {
  explicit LuFactors(const Value& a);
  Value sign() const;  // Of the permutation.
  Value determinant() const { return sign() * prod(pivots, -1); }

  Value packed, rows, pivots;
};
// `a` and `b` have equal batch shapes. A zero on the diagonal gives infinities or NaN.
Value triangular_solve(const Value& a, const Value& b, bool lower, bool unit_diagonal = false);

}  // namespace kiln::ir
