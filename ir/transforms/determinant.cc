// The gradient of a determinant: the matrix of cofactors, which a singular matrix has too.
#include "ir/primitives.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {
namespace {

// Up to this size the cofactors are written as polynomials, so that they have derivatives too.
constexpr int64_t kMaxWrittenOut = 3;

Value small_cofactors(const Value& a, int64_t n) {
  if (n <= 1) return ones_like(a);
  const auto shifted = [&](int rows, int columns) {
    return roll(roll(a, -rows, -2), -columns, -1);
  };
  if (n == 2)
    return where(a.graph().eye(2, {}, 0, DType::Bool), 1, -1).astype(a.dtype()) * shifted(1, 1);
  return shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1);
}

// det(u) * inverse(u) for the upper triangle u of the factors, or its limit as pivots go to zero.
// With 1 in place of each zero pivot, call the inverse w. The limit is then the product of w's
// column at the first zero, its row at the last, and its elements from each zero to the next.
Value upper_adjugate(const LuFactors& factors) {
  const Value& packed = factors.packed;
  const int last = factors.pivots.rank() - 1;
  const Value is_zero = factors.pivots == 0, pivots = factors.pivots + is_zero;
  const Value identity = broadcast_to(
      packed.graph().eye(packed.shape().back(), {}, 0, packed.dtype()), packed.shape());
  // The columns are divided by their pivots at the end, so that no tiny determinant underflows.
  const Value w = triangular_solve(packed / expand_dims(pivots, -1), identity, false, true);
  const Value zeros = sum(is_zero, -1, true), number = where(is_zero, cumsum(is_zero, -1), -1);
  const Value down = expand_dims(number, -1), across = expand_dims(number, -2);
  const Value column = sum(where(across == 1, w, 0), -1, true);
  const Value row = sum(where(down == expand_dims(zeros, -1), w, 0), -2, true);
  const Value links = prod(where(across == down + 1, w, 1), {-2, -1}, true);
  return where(expand_dims(zeros, -1) == 0, w, links * column * row) *
         expand_dims(product_of_others(pivots, {last}), -2);
}

}  // namespace

Value cofactors(const Value& a) {
  const Extent n = a.shape().back();
  if (n.is_static() && n.factor <= kMaxWrittenOut) return small_cofactors(a, n.factor);
  const LuFactors factors(a);
  const Value permuted = triangular_solve(matrix_transpose(factors.packed),
                                          matrix_transpose(upper_adjugate(factors)), false, true);
  return unpermute_rows(permuted, factors.rows) * as_matrices(factors.sign());
}

}  // namespace kiln::ir
