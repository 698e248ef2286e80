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

Value to_parts(const Value& x) {
  return is_complex(x.dtype()) ? ir::to_pairs(x) : expand_dims(x, -1);
}

Value widened(const Value& a) {
  return a.astype(is_inexact(a.dtype()) ? computes_in(a.dtype()) : DType::F64);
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
  const Extent width = full || !is_tall ? rows : columns;
  const Values found = ir::call_routine({routine}, {to_parts(matrix_transpose(a))},
                                        Shape(info(routine).given.size(), width));
  const auto matrix = [&](size_t i) { return matrix_transpose(from_parts(found[i])); };
  if (routine == Routine::Svd) return {matrix(0), found[1], matrix(2)};
  if (routine == Routine::Qr)
    return {matrix(0), triu(ir::slice_axis(matrix(1), a.rank() - 2, 0, width))};
  if (routine == Routine::Schur) return {matrix(0), matrix(1)};
  return {routine == Routine::Eig ? from_parts(found[0]) : found[0], matrix(1)};
}

// A routine on a stack of matrices, which gives another, and eigenvalues as two vectors.
Values on_stack(Routine routine, const Values& matrices, const Value& selected = {}) {
  for (const Value& a : matrices) {
    if (a.rank() < 2)
      fail(ErrorKind::Value, "{} needs matrices, not {}", info(routine).name, ir::describe(a));
  }
  const Value stacked = matrix_transpose(widened(stack(matrices, -3)));
  const Value is_finite = all(isfinite(stacked), {-3, -2, -1});
  Values operands = {to_parts(ir::where_rows(is_finite, stacked, 0))};
  if (selected.defined()) operands.push_back((selected != 0).astype(operands[0].dtype()));
  const Values found = ir::call_routine({routine}, operands);
  const Value factors = matrix_transpose(from_parts(found[0]));
  Values results = split(factors, factors.shape()[factors.rank() - 3].factor, -3);
  for (Value& result : results) result = squeeze(result, -3);
  results.insert(results.end(), {from_parts(found[1]), from_parts(found[2])});
  for (Value& result : results) result = ir::where_rows(is_finite, result, ir::kNaN);
  return results;
}

}  // namespace

Values qz(const Value& a, const Value& b) { return on_stack(Routine::Qz, {a, b}); }

Values reorder_schur(const Values& factors, const Value& selected) {
  return on_stack(Routine::ReorderSchur, factors, selected);
}

Values factorize(const Value& a, std::string_view method, bool full) {
  const std::optional<Routine> routine = find_routine(method);
  if (!routine ||
      !((routine >= Routine::Eigh && routine <= Routine::Schur) || routine == Routine::Lu))
    fail(ErrorKind::Value, "there is no method '{}': write eigh, svd, qr, eig, schur or lu",
         method);
  if (a.rank() < 2) fail(ErrorKind::Value, "{} needs matrices, not {}", method, ir::describe(a));
  const Value wide = widened(a);
  if (routine == Routine::Lu) return ir::call_routine({Routine::Lu}, {wide});
  const Value is_read = *routine == Routine::Eigh ? tril(ones_like(wide)) != 0 : Value(true);
  const Value is_finite = all(isfinite(wide) | ~is_read.astype(DType::Bool), {-2, -1});
  Values results = factorize_finite(*routine, where(ir::as_matrices(is_finite), wide, 0), full);
  for (Value& result : results) result = ir::where_rows(is_finite, result, ir::kNaN);
  return results;
}

}  // namespace kiln
