// The factorisations that LAPACK runs whole. It sees each matrix transposed, and may never return
// from one that is not finite.
#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/functions/elementary.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

Value from_parts(const Value& x) {
  return x.shape().back() == 2 ? ir::from_pairs(x) : squeeze(x, -1);
}

Values factorize_finite(Routine routine, const Value& a, bool full) {
  const Extent rows = a.shape()[a.rank() - 2], columns = a.shape().back();
  const bool is_tall = ir::symbols_of(a).at_most(columns, rows);
  if (routine == Routine::Svd && !is_tall && ir::symbols_of(a).at_most(rows, columns)) {
    const Values factors = factorize_finite(routine, matrix_transpose(a), full);
    return {matrix_transpose(factors[2]), factors[1], matrix_transpose(factors[0])};
  }
  if (columns == 0 && full && !info(routine).given.empty()) {
    const Shape square = ir::with_extent(a.shape(), a.rank() - 1, rows);
    Values factors = factorize_finite(routine, a, false);
    factors[0] = broadcast_to(a.graph().eye(rows, {}, 0, a.dtype()), square);
    if (routine == Routine::Qr) factors[1] = a;
    return factors;
  }
  const Value transposed = matrix_transpose(a);
  const Extent width = full || !is_tall ? rows : columns;
  const Values found = ir::call_routine(
      {routine}, {is_complex(a.dtype()) ? ir::to_pairs(transposed) : expand_dims(transposed, -1)},
      Shape(info(routine).given.size(), width));
  const auto matrix = [&](size_t i) { return matrix_transpose(from_parts(found[i])); };
  if (routine == Routine::Svd) return {matrix(0), found[1], matrix(2)};
  if (routine == Routine::Qr)
    return {matrix(0), triu(ir::slice_axis(matrix(1), a.rank() - 2, 0, width))};
  if (routine == Routine::Schur) return {matrix(0), matrix(1)};
  return {routine == Routine::Eig ? from_parts(found[0]) : found[0], matrix(1)};
}

}  // namespace

Values factorize(const Value& a, std::string_view method, bool full) {
  const std::optional<Routine> routine = find_routine(method);
  if (!routine || !(info(*routine).goes_to_host || routine == Routine::Lu))
    fail(ErrorKind::Value, "there is no method '{}': write eigh, svd, qr, eig, schur or lu",
         method);
  if (a.rank() < 2) fail(ErrorKind::Value, "{} needs matrices, not {}", method, ir::describe(a));
  const Value wide = a.astype(is_inexact(a.dtype()) ? computes_in(a.dtype()) : DType::F64);
  if (routine == Routine::Lu) return ir::call_routine({Routine::Lu}, {wide});
  const Value is_read = *routine == Routine::Eigh ? tril(ones_like(wide)) != 0 : Value(true);
  const Value is_finite = all(isfinite(wide) | ~is_read.astype(DType::Bool), {-2, -1});
  Values results = factorize_finite(*routine, where(ir::as_matrices(is_finite), wide, 0), full);
  for (Value& result : results) result = ir::where_rows(is_finite, result, ir::kNaN);
  return results;
}

}  // namespace kiln
