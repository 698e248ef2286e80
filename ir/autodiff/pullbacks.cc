// The derivative of each op that has no body, and the rules for views, reductions and matrices.
#include <algorithm>

#include "base/fail.h"
#include "ir/autodiff/cotangent.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

Value with_reduced_axes(const Value& y, const Value& g) {
  const std::vector<int64_t>& axes = node_of(y)->integers;
  return broadcast_to(expand_dims(g, std::vector<int>(axes.begin(), axes.end())),
                      operand_of(y).shape());
}

// The transpose of an op, read as a sum if it reduces. On bool, it tells which elements of the
// operand reach a true one.
Value transposed(const Value& y, const Value& g) {
  const Node& node = *node_of(y);
  const Value x = operand_of(y);
  switch (node.op) {
    case Op::Reshape:
      return reshape(g, x.shape());
    case Op::Transpose: {
      std::vector<int> inverse(x.rank());
      for (int axis = 0; axis < x.rank(); ++axis) inverse[node.integers[axis]] = axis;
      return transpose(g, inverse);
    }
    case Op::Broadcast: {
      std::vector<int64_t> axes;
      for (int axis = 0, own = x.rank() - y.rank(); axis < y.rank(); ++axis, ++own) {
        if (own < 0 || x.shape()[own] != y.shape()[axis]) axes.push_back(axis);
      }
      return reshape(reduce(g, Reduction::Sum, axes), x.shape());
    }
    case Op::Reduce:
      return with_reduced_axes(y, g);
    case Op::Cumulative: {
      const int axis = static_cast<int>(node.integers[0]);
      return flip(cumulative(flip(g, axis), Reduction::Sum, axis), axis);
    }
    default:
      internal_error("an op has no derivative rule");
  }
}

// The product of the elements before each along the last axis.
Value product_before(const Value& x) {
  const int last = x.rank() - 1;
  const Value shifted =
      concatenate({x.graph().ones(with_extent(x.shape(), last, 1), x.dtype()), x}, last);
  return cumulative(slice_axis(shifted, last, 0, x.shape()[last]), Reduction::Product, last);
}

Cotangent pull_back_extreme(const Value& y, const Cotangent& cotangent) {
  const Value chosen = is_extreme(operand_of(y), with_reduced_axes(y, y));
  Cotangent shares = cotangent;
  shares.value =
      cotangent.value / reduce(chosen.astype(y.dtype()), Reduction::Sum, node_of(y)->integers);
  Cotangent result = shares.moved([&](const Value& g) { return with_reduced_axes(y, g); });
  result.value = where(chosen, result.value, 0);
  return result.only_where(chosen, Dropped::ByValue);
}

Cotangent pull_back_running_extreme(const Value& y, const Cotangent& cotangent) {
  const Value x = operand_of(y);
  const int axis = static_cast<int>(node_of(y)->integers[0]);
  const Value chosen = is_extreme(x, y);
  const Value sources =
      cumulative(where(chosen, iota(x.graph(), x.shape(), axis), 0), Reduction::Maximum, axis);
  const auto to_sources = [&](const Value& g) {
    return index_update(zeros_like(g), Reduction::Sum, g, indices_along(x, sources, axis),
                        normalize_axes({}, x.rank()), 0);
  };
  return cotangent.moved(to_sources).only_where(chosen, Dropped::ByValue);
}

Value pull_back_running_product(const Value& y, const Value& g) {
  const Value x = operand_of(y);
  const int axis = static_cast<int>(node_of(y)->integers[0]);
  const auto step = [](const Values& later, const Values& row) -> Scanned {
    const Value total = row[0] + later[0];
    return {{total * row[1]}, {total}};
  };
  const Values sequences{moveaxis(g, axis, 0), moveaxis(x, axis, 0)};
  const Shape row(sequences[0].shape().begin() + 1, sequences[0].shape().end());
  const Value totals = scan(step, {x.graph().zeros(row, x.dtype())}, sequences, {}, true).rows[0];
  return moveaxis(totals, 0, axis) * moveaxis(product_before(moveaxis(x, axis, -1)), -1, axis);
}

// Of a Reduce or a Cumulative.
Cotangent pull_back_reduction(const Value& y, const Cotangent& cotangent) {
  const Node& node = *node_of(y);
  const bool is_running = node.op == Op::Cumulative;
  if (node.reduction == Reduction::Minimum || node.reduction == Reduction::Maximum) {
    return is_running ? pull_back_running_extreme(y, cotangent) : pull_back_extreme(y, cotangent);
  }
  Cotangent result = cotangent.moved([&](const Value& g) { return transposed(y, g); });
  if (node.reduction == Reduction::Sum) return result;
  result.value = is_running ? pull_back_running_product(y, cotangent.clean())
                            : result.value * product_of_others(operand_of(y), node.integers);
  result.is_clean = !result.mask.defined();
  return result;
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

// inverse(transpose(left)) @ middle @ inverse(right), for lower triangular `left` and `right`.
Value between_inverses(const Value& left, bool is_unit, const Value& middle, const Value& right) {
  const Value half = triangular_solve(matrix_transpose(left), middle, false, is_unit);
  return matrix_transpose(triangular_solve(matrix_transpose(right), matrix_transpose(half), false));
}

Value pull_back_cholesky(const Value& factor, const Value& g) {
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

Cotangent pull_back_solve(const Value& y, size_t position, const Cotangent& cotangent) {
  const bool lower = node_of(y)->integers[0] != 0, is_unit = node_of(y)->integers[1] != 0;
  const Value of_b =
      triangular_solve(matrix_transpose(operand_of(y)), cotangent.clean(), !lower, is_unit);
  if (position == 1) return for_whole_matrices(of_b, cotangent);
  return for_triangle(-matmul(of_b, matrix_transpose(y)), cotangent, lower, is_unit);
}

}  // namespace

// Nothing is divided, so zeros need no special case.
Value product_of_others(const Value& x, const std::vector<int64_t>& axes) {
  Value moved = x;
  for (size_t i = axes.size(); i-- > 0;) moved = moveaxis(moved, static_cast<int>(axes[i]), -1);
  Shape flat(moved.shape().begin(), moved.shape().end() - std::ssize(axes));
  flat.push_back(symbols_of(x).product(std::span(moved.shape()).last(axes.size())));
  const Value rows = reshape(moved, flat);
  Value others =
      reshape(product_before(rows) * flip(product_before(flip(rows, -1)), -1), moved.shape());
  for (const int64_t axis : axes) others = moveaxis(others, -1, static_cast<int>(axis));
  return others;
}

Value unpermute_rows(const Value& permuted, const Value& rows) {
  const Value indices = broadcast_to(expand_dims(rows, -1), permuted.shape());
  return index_update(zeros_like(permuted), Reduction::Sum, permuted,
                      indices_along(permuted, indices, permuted.rank() - 2),
                      normalize_axes({}, permuted.rank()), 0);
}

Values operands_of(const Value& y) {
  Values operands;
  for (size_t i = 0; i < node_of(y)->operands.size(); ++i) operands.push_back(operand_of(y, i));
  return operands;
}

Cotangent pull_back(const Value& y, size_t position, const Cotangent& cotangent) {
  const Node& node = *node_of(y);
  switch (node.op) {
    case Op::Pointwise:
      return pull_back_pointwise(y, position, cotangent);
    case Op::Reduce:
    case Op::Cumulative:
      return pull_back_reduction(y, cotangent);
    case Op::Index:
    case Op::Gather:
      return pull_back_read(y, cotangent);
    case Op::IndexUpdate:
    case Op::Scatter:
      return pull_back_update(y, position, cotangent);
    case Op::Matmul:
      return pull_back_matmul(y, position, cotangent);
    case Op::Cholesky:
      return for_triangle(pull_back_cholesky(y, cotangent.clean()), cotangent, true, false);
    case Op::TriangularSolve:
      return pull_back_solve(y, position, cotangent);
    case Op::Determinant: {
      const Cotangent scale = cotangent.moved(as_matrices);
      return for_whole_matrices(scale.value * cofactors(operand_of(y)), scale);
    }
    case Op::Check: {
      // The gradient of a value that fails its check fails too.
      Cotangent checked = cotangent;
      checked.value = emit(y.graph(), node, {cotangent.value, operand_of(y, 1)});
      return checked;
    }
    default:
      return cotangent.moved([&](const Value& g) { return transposed(y, g); });
  }
}

Cotangent pull_back_lu(const Value& a, const Cotangent& cotangent) {
  const Values factors = emit_all(a.graph(), {.op = Op::Lu}, {a});
  const Value g = cotangent.clean(), upper_transposed = matrix_transpose(triu(factors[0]));
  const Value lower = tril(factors[0], -1) + a.graph().eye(a.shape().back(), {}, 0, a.dtype());
  const Value middle = tril(matmul(matrix_transpose(lower), tril(g, -1)), -1) +
                       triu(matmul(triu(g), upper_transposed));
  const Value permuted = between_inverses(factors[0], true, middle, upper_transposed);
  return for_whole_matrices(unpermute_rows(permuted, factors[1]), cotangent);
}

}  // namespace kiln::ir
