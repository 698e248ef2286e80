// Linear algebra, over the factorising primitives.
#include "base/fail.h"
#include "ir/functions/elementary.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

// NumPy's linear algebra works in float64 unless everything is float32.
DType dtype_for(const Values& operands) {
  for (const Value& operand : operands) {
    if (operand.dtype() != DType::F32) return DType::F64;
  }
  return DType::F32;
}

Value square_matrices(const Value& a) {
  if (a.rank() < 2 || a.shape().back() != a.shape()[a.rank() - 2]) {
    fail(ErrorKind::Value, "this needs square matrices, not {}", ir::describe(a));
  }
  return a;
}

// A factor, and not a choice, so that the gradient is NaN too.
Value unless_singular(const Value& x, const Value& pivots) {
  return x * where(ir::as_matrices(any(pivots == 0, -1)), ir::kNaN, 1).astype(x.dtype());
}

// Gives `solver` the matrices in one dtype, and a vector as a column.
template <typename Solver>
Value solve_with(const Value& a, const Value& b, Solver solver) {
  Value columns = b.rank() == 1 ? expand_dims(b, 1) : b;
  if (a.rank() > 0 && b.rank() > 0)
    columns = ir::with_length(columns, columns.rank() - 2, a.shape().back());
  if (b.rank() == 0 || square_matrices(a).shape().back() != columns.shape()[columns.rank() - 2]) {
    fail(ErrorKind::Value, "cannot solve {} for {}: the row counts differ", ir::describe(a),
         ir::describe(b));
  }
  const DType dtype = dtype_for({a, b});
  const Value x = solver(a.astype(dtype), columns.astype(dtype));
  return b.rank() == 1 ? squeeze(x, -1) : x;
}

}  // namespace

Value cholesky(const Value& a) {
  return ir::call_routine({Routine::Cholesky}, {a.astype(dtype_for({a}))})[0];
}

Value solve_triangular(const Value& a, const Value& b, bool lower, bool unit_diagonal) {
  return solve_with(a, b, [&](const Value& matrix, const Value& columns) {
    const Values system = ir::broadcast_batches(matrix, columns);
    const Value x = ir::triangular_solve(system[0], system[1], lower, unit_diagonal);
    return unit_diagonal ? x : unless_singular(x, diagonal(matrix, 0, -2, -1));
  });
}

Value solve(const Value& a, const Value& b) {
  return solve_with(a, b, [](const Value& matrix, const Value& columns) {
    const ir::LuFactors factors(matrix);
    const Values system = ir::broadcast_batches(factors.packed, columns);
    const Value rows = broadcast_to(expand_dims(factors.rows, -1), system[1].shape());
    const Value y =
        ir::triangular_solve(system[0], take_along_axis(system[1], rows, -2), true, true);
    return unless_singular(ir::triangular_solve(system[0], y, false), factors.pivots);
  });
}

Value inv(const Value& a) {
  return solve(a, a.graph().eye(square_matrices(a).shape().back(), {}, 0, dtype_for({a})));
}

Value det(const Value& a) {
  return ir::emit(a.graph(), {.op = ir::Op::Determinant},
                  {square_matrices(a).astype(dtype_for({a}))});
}

Values slogdet(const Value& a) {
  const ir::LuFactors factors(square_matrices(a).astype(dtype_for({a})));
  return {factors.sign() * prod(sign(factors.pivots), -1), sum(log(fabs(factors.pivots)), -1)};
}

}  // namespace kiln
