// Linear algebra, over the factorising primitives.
#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/functions/elementary.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

// NumPy's linear algebra works in double precision unless everything is narrower.
DType dtype_for(const Values& operands) {
  DType dtype = DType::F32;
  for (const Value& x : operands)
    dtype = promote(dtype, is_inexact(x.dtype()) ? x.dtype() : DType::F64);
  return dtype;
}

// A real matrix twice as tall, with the two parts of each element one above the other.
Value as_real_rows(const Value& z) {
  const int axis = z.rank() - 2;
  const Extent rows = ir::symbols_of(z).multiply(z.shape()[axis], 2);
  return reshape(stack({real(z), imag(z)}, -2), ir::with_extent(z.shape(), axis, rows));
}

Value from_real_rows(const Value& x, Shape shape) {
  shape.insert(shape.end() - 1, 2);
  const Value parts = reshape(x, shape);
  return complex(parts[{ellipsis, 0, Slice{}}], parts[{ellipsis, 1, Slice{}}]);
}

// The real matrix that does to such rows what `z` does to complex ones. It is triangular if `z` is
// and has a real diagonal, and symmetric if `z` is Hermitian.
Value as_real_operator(const Value& z) {
  const Value first = as_real_rows(z), second = as_real_rows(complex(-imag(z), real(z)));
  const Extent columns = ir::symbols_of(z).multiply(z.shape().back(), 2);
  return reshape(stack({first, second}, -1), ir::with_extent(first.shape(), z.rank() - 1, columns));
}

Value is_diagonal(const Value& a) { return a.graph().eye(a.shape().back(), {}, 0, DType::Bool); }
Value with_real_diagonal(const Value& z) { return where(is_diagonal(z), real(z), z); }

template <typename Solver>
Value solve_complex(const Value& a, const Value& b, Solver solver) {
  const Shape shape = ir::broadcast_batches(a, b)[1].shape();
  return from_real_rows(solver(as_real_operator(a), as_real_rows(b)), shape);
}

// The pivots of Gaussian elimination, each negated if it took an exchange of rows.
Value complex_pivots(const Value& a) {
  const Value columns = a.graph().arange(a.size(-1)), rows = expand_dims(columns, 1);
  const auto eliminate = [&](const Values& now, const Values& step) -> Scanned {
    const Value &j = step[0], own = expand_dims(j, 0);
    const Value best = argmax(where(rows < j, -1, abs(now[0][{ellipsis, own}])), -2, true);
    const Value m =
        take_along_axis(now[0], where(rows == j, best, where(rows == best, j, rows)), -2);
    const Value row = m[{ellipsis, own, Slice{}}], pivot = row[{ellipsis, own}];
    const Value factors = m[{ellipsis, own}] / where(pivot == 0, 1, pivot);
    return {{where(rows > j, m - factors * row, m)},
            {squeeze(where(best == j, pivot, -pivot), {-2, -1})}};
  };
  if (a.shape().back() == 0) return diagonal(a, 0, -2, -1);
  return moveaxis(scan(eliminate, {a}, {columns}).rows[0], 0, -1);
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
  if (is_complex(a.dtype())) {
    const Value factor = cholesky(as_real_operator(with_real_diagonal(square_matrices(a))));
    return with_real_diagonal(from_real_rows(factor[{ellipsis, Slice{.step = 2}}], a.shape()));
  }
  return ir::call_routine({Routine::Cholesky}, {a.astype(dtype_for({a}))})[0];
}

Value solve_triangular(const Value& a, const Value& b, bool lower, bool unit_diagonal) {
  return solve_with(a, b, [&](const Value& matrix, const Value& columns) {
    if (is_complex(matrix.dtype())) {
      const Value pivots = unit_diagonal ? 1 : expand_dims(diagonal(matrix, 0, -2, -1), -1);
      const Value unit = where(is_diagonal(matrix), 1, matrix / pivots);
      const Value x = solve_complex(unit, columns / pivots, [&](const Value& m, const Value& y) {
        return solve_triangular(m, y, lower, true);
      });
      return unit_diagonal ? x : unless_singular(x, squeeze(pivots, -1));
    }
    const Values system = ir::broadcast_batches(matrix, columns);
    const Value x = ir::triangular_solve(system[0], system[1], lower, unit_diagonal);
    return unit_diagonal ? x : unless_singular(x, diagonal(matrix, 0, -2, -1));
  });
}

Value solve(const Value& a, const Value& b) {
  return solve_with(a, b, [](const Value& matrix, const Value& columns) {
    if (is_complex(matrix.dtype())) return solve_complex(matrix, columns, solve);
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
  if (is_complex(a.dtype())) return prod(complex_pivots(square_matrices(a)), -1);
  return ir::emit(a.graph(), {.op = ir::Op::Determinant},
                  {square_matrices(a).astype(dtype_for({a}))});
}

Values slogdet(const Value& a) {
  if (is_complex(a.dtype())) {
    const Value pivots = complex_pivots(square_matrices(a));
    return {prod(sign(pivots), -1), sum(log(abs(pivots)), -1)};
  }
  const ir::LuFactors factors(square_matrices(a).astype(dtype_for({a})));
  return {factors.sign() * prod(sign(factors.pivots), -1), sum(log(fabs(factors.pivots)), -1)};
}

}  // namespace kiln
