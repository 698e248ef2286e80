// The derivatives of products and library routines, and the table of the rules of routines.
#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/transforms/rules.h"

namespace kiln::ir {
namespace {

// inverse(transpose(left)) @ middle @ inverse(right), for lower triangular `left` and `right`.
Value between_inverses(const Value& left, bool is_unit, const Value& middle, const Value& right) {
  const Value half = triangular_solve(matrix_transpose(left), middle, false, is_unit);
  return matrix_transpose(triangular_solve(matrix_transpose(right), matrix_transpose(half), false));
}

Value through_cholesky(const Value& factor, const Value& g) {
  const Value weights = 1 - 0.5 * factor.graph().eye(factor.shape().back(), {}, 0, g.dtype());
  const Value full = between_inverses(
      factor, false, tril(matmul(matrix_transpose(factor), tril(g))) * weights, factor);
  return (full + matrix_transpose(full)) * weights;
}

// Any element of a matrix may reach any element of its factors.
Cotangent for_whole_matrices(const Value& value, const Cotangent& cotangent) {
  Value mask = cotangent.mask;
  if (mask.rank() > 0) mask = broadcast_to(any(mask, {-2, -1}, true), value.shape());
  return {value, mask, !mask.defined(), cotangent.product_mask};
}

// Of a matrix of which only a triangle is read.
Cotangent for_triangle(const Value& value, const Cotangent& cotangent, bool lower, bool is_strict) {
  const auto triangle = [&](const Value& x) {
    return lower ? tril(x, is_strict ? -1 : 0) : triu(x, is_strict ? 1 : 0);
  };
  return for_whole_matrices(triangle(value), cotangent)
      .only_where(triangle(value.graph().full(value.shape(), true)), Dropped::ByValue);
}

Cotangent pull_back_cholesky(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  return for_triangle(through_cholesky(y, cotangent.clean()), cotangent, true, false);
}

Cotangent pull_back_solve(const Value& y, size_t position, const Cotangent& cotangent) {
  const auto& flags = node_of(y)->as<RoutineAttributes>().flags;
  const bool lower = flags[0], is_unit = flags[1];
  const Value of_b =
      triangular_solve(matrix_transpose(operand_of(y)), cotangent.clean(), !lower, is_unit);
  // Each column is solved for by itself.
  Value mask = cotangent.mask;
  if (mask.rank() > 0) mask = broadcast_to(any(mask, {-2}, true), y.shape());
  if (position == 1) return {of_b, mask, !mask.defined(), cotangent.product_mask};
  const Value used = mask.rank() > 0 ? where(mask, y, 0) : y;
  return for_triangle(-matmul(of_b, matrix_transpose(used)), cotangent, lower, is_unit);
}

std::vector<Cotangent> pull_back_lu(const Node& /*node*/, const Values& operands,
                                    const std::vector<bool>& /*wanted*/,
                                    const std::vector<Cotangent>& cotangents) {
  const Value& a = operands[0];
  const Cotangent& cotangent = cotangents[0];
  const Values factors = call_routine({Routine::Lu}, {a});
  const Value g = cotangent.clean(), upper_transposed = matrix_transpose(triu(factors[0]));
  const Value lower = tril(factors[0], -1) + a.graph().eye(a.shape().back(), {}, 0, a.dtype());
  const Value middle = tril(matmul(matrix_transpose(lower), tril(g, -1)), -1) +
                       triu(matmul(triu(g), upper_transposed));
  const Value permuted = between_inverses(factors[0], true, middle, upper_transposed);
  return {for_whole_matrices(unpermute_rows(permuted, factors[1]), cotangent)};
}

std::vector<Cotangent> refuse_gradient(const Node& node, const Values& /*operands*/,
                                       const std::vector<bool>& /*wanted*/,
                                       const std::vector<Cotangent>& /*cotangents*/) {
  fail(ErrorKind::Value, "{} has no derivative here: give it one with custom_jvp", name_of(node));
}

Cotangent pull_back_sort(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Value x = operand_of(y);
  const Values places = indices_along(x, argsort(x), x.rank() - 1);
  return cotangent.moved([&](const Value& g) {
    return index_update(zeros_like(g), Reduction::Sum, g, places, normalize_axes({}, x.rank()), 0);
  });
}

Duals push_sort(const Node& /*node*/, const Duals& operands) {
  const Value& x = operands[0].primal;
  const Value order = argsort(x);
  const auto in_order = [&](const Value& any) { return take_along_axis(any, order, -1); };
  return {{in_order(x), operands[0].tangent.moved(in_order)}};
}

}  // namespace

Value unpermute_rows(const Value& permuted, const Value& rows) {
  const Value indices = broadcast_to(expand_dims(rows, -1), permuted.shape());
  return index_update(zeros_like(permuted), Reduction::Sum, permuted,
                      indices_along(permuted, indices, permuted.rank() - 2),
                      normalize_axes({}, permuted.rank()), 0);
}

// The rows or columns of the other factor that meet only masked cotangents may hold NaN.
Cotangent pull_back_matmul(const Value& y, size_t position, const Cotangent& cotangent) {
  Value other = operand_of(y, 1 - position), mask = cotangent.for_products();
  if (mask.rank() > 0) {
    other = where(any(mask, position == 0 ? -2 : -1, true), other, 0);
    mask = broadcast_to(any(mask, position == 0 ? -1 : -2, true), operand_of(y, position).shape());
  }
  const Value g = cotangent.clean();
  return {position == 0 ? matmul(g, matrix_transpose(other)) : matmul(matrix_transpose(other), g),
          mask, !mask.defined()};
}

Cotangent pull_back_determinant(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Cotangent scale = cotangent.moved(as_matrices);
  return for_whole_matrices(scale.value * cofactors(operand_of(y)), scale);
}

Rules rules_of(Routine routine) {
  // clang-format off
  switch (routine) {
    case Routine::Matmul:          return {pull_back_matmul, push_transposed, batch_matmul};
    case Routine::Cholesky:        return {pull_back_cholesky, push_transposed, batch_leading_axes};
    case Routine::TriangularSolve: return {pull_back_solve, push_transposed, batch_solve};
    case Routine::Lu:              return {pull_back_lu, push_transposed, batch_leading_axes};
    case Routine::ArgSort:         return {NoVjp{"it gives integers"}, nullptr, batch_leading_axes};
    case Routine::Sort:            return {pull_back_sort, push_sort, batch_leading_axes};

    case Routine::Fourier:
    case Routine::RealFourier:
    case Routine::InverseRealFourier:
      return {pull_back_fourier, push_transform, batch_leading_axes};
    case Routine::Convolution:
    case Routine::ConvolutionInput:
    case Routine::ConvolutionFilter:
      return {pull_back_convolution, push_transposed, batch_convolution};
    case Routine::Eigh:
    case Routine::Svd:
    case Routine::Qr:
    case Routine::Eig:
    case Routine::Schur:
    case Routine::Qz:
    case Routine::ReorderSchur:
      return {refuse_gradient, push_transposed, batch_leading_axes};
  }
  // clang-format on
  internal_error("unknown routine");
}

}  // namespace kiln::ir
