// The derivative of each op that has no body. Pointwise derivatives are in their table.
#include <algorithm>

#include "base/fail.h"
#include "ir/autodiff/cotangent.h"
#include "ir/functions/table.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

Values operands_of(const Value& y) {
  Values operands;
  for (size_t i = 0; i < node_of(y)->operands.size(); ++i) operands.push_back(operand_of(y, i));
  return operands;
}

Cotangent pull_back_pointwise(const Value& y, size_t position, const Cotangent& cotangent) {
  const Function function = node_of(y)->function;
  const Formula derivative = row_of(function).derivatives.at(position);
  if (derivative == nullptr) return {};
  Application call = call_of(operands_of(y));
  call.f = y;
  call.g = cotangent.value;
  Value mask = cotangent.mask;
  if (function == Function::Where) {
    const bool is_uniform = node_of(call.x)->op == Op::Broadcast && operand_of(call.x).rank() == 0;
    const Value condition = is_uniform ? operand_of(call.x) : call.x;
    const Value taken = position == 1 ? condition : ~condition;
    mask = mask.defined() ? mask & taken : taken;
  }
  const Value value = derivative(call);
  const bool is_untouched = function != Function::Where && same(value, cotangent.value);
  return {value, mask, !mask.defined() || (cotangent.is_clean && is_untouched)};
}

// Reads and updates other arrays at the indices of an indexing node.
class Indices {
 public:
  explicit Indices(const Value& y) : node_(*node_of(y)), arrays_(operands_of(y)) {
    const bool reads = node_.op == Op::Index || node_.op == Op::Gather;
    arrays_.erase(arrays_.begin(), arrays_.begin() + (reads ? 1 : 2));
  }
  Value read(const Value& x) const { return apply(Op::Index, Op::Gather, Reduction::Assign, {x}); }
  Value update(const Value& x, Reduction reduction, const Value& updates) const {
    return apply(Op::IndexUpdate, Op::Scatter, for_dtype(reduction, x.dtype()), {x, updates});
  }

 private:
  Value apply(Op general, Op lowered, Reduction reduction, Values operands) const {
    operands.insert(operands.end(), arrays_.begin(), arrays_.end());
    const bool is_general = node_.op == Op::Index || node_.op == Op::IndexUpdate;
    return emit(
        operands[0].graph(),
        {.op = is_general ? general : lowered, .reduction = reduction, .integers = node_.integers},
        operands);
  }

  const Node& node_;
  Values arrays_;
};

Value with_reduced_axes(const Value& y, const Value& g) {
  const std::vector<int64_t>& axes = node_of(y)->integers;
  return broadcast_to(expand_dims(g, std::vector<int>(axes.begin(), axes.end())),
                      operand_of(y).shape());
}

// The transpose of an op, read as a sum if it reduces. On bool, it tells which elements of the
// operand reach a true one.
Value transposed(const Value& y, size_t position, const Value& g) {
  const Node& node = *node_of(y);
  const Value x = operand_of(y, position);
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
    case Op::Index:
    case Op::Gather:
      return Indices(y).update(x.graph().zeros(x.shape(), g.dtype()), Reduction::Sum, g);
    case Op::IndexUpdate:
    case Op::Scatter:
      return position == 0 ? g : Indices(y).read(g);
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

// 1 for each element that a minimum or maximum chose, and otherwise 0.
Value chosen(const Value& x, const Value& extreme) {
  return ((x == extreme) | isnan(x)).astype(x.dtype());
}

Value pull_back_reduce(const Value& y, const Value& g) {
  const Node& node = *node_of(y);
  const Value x = operand_of(y);
  if (node.reduction == Reduction::Product)
    return with_reduced_axes(y, g) * product_of_others(x, node.integers);
  const Value weights = chosen(x, with_reduced_axes(y, y));
  return with_reduced_axes(y, g / reduce(weights, Reduction::Sum, node.integers)) * weights;
}

Value pull_back_cumulative(const Value& y, const Value& g) {
  const Node& node = *node_of(y);
  const Value x = operand_of(y);
  const int axis = static_cast<int>(node.integers[0]);
  if (node.reduction != Reduction::Product) {
    const Value sources = cumulative(where(chosen(x, y), iota(x.graph(), x.shape(), axis), 0),
                                     Reduction::Maximum, axis);
    return index_update(zeros_like(x), Reduction::Sum, g, indices_along(x, sources, axis),
                        normalize_axes({}, x.rank()), 0);
  }
  const auto step = [](const Values& later, const Values& row) -> Scanned {
    const Value total = row[0] + later[0];
    return {{total * row[1]}, {total}};
  };
  const Values sequences{moveaxis(g, axis, 0), moveaxis(x, axis, 0)};
  const Shape row(sequences[0].shape().begin() + 1, sequences[0].shape().end());
  const Value totals = scan(step, {x.graph().zeros(row, x.dtype())}, sequences, {}, true).rows[0];
  return moveaxis(totals, 0, axis) * moveaxis(product_before(moveaxis(x, axis, -1)), -1, axis);
}

Value pull_back_update(const Value& y, size_t position, const Value& g) {
  const Node& node = *node_of(y);
  const Indices at(y);
  const Value x = operand_of(y, 0), updates = operand_of(y, 1);
  if (node.reduction == Reduction::Assign) {
    if (position == 0) return at.update(g, Reduction::Assign, zeros_like(updates));
    if (node.op == Op::Scatter) return at.read(g);
    const Value order = reshape(x.graph().arange(updates.size()), updates.shape());
    const Value last = at.update(x.graph().zeros(x.shape(), DType::I64), Reduction::Maximum, order);
    return where(at.read(last) == order, at.read(g), 0);
  }
  if (node.reduction == Reduction::Product) {
    if (position == 0) return at.update(g, Reduction::Product, updates);
    const Value zeros = (updates == 0).astype(DType::I32), others = where(zeros, 1, updates);
    const Value counts = at.update(x.graph().zeros(x.shape(), DType::I32), Reduction::Sum, zeros);
    return where(at.read(counts) > zeros, 0,
                 at.read(at.update(g * x, Reduction::Product, others)) / others);
  }
  const Value kept = chosen(x, y), taken = chosen(updates, at.read(y));
  const Value share = g / at.update(kept, Reduction::Sum, taken);
  return position == 0 ? share * kept : at.read(share) * taken;
}

// The rows or columns of the other factor that meet only masked cotangents may hold NaN.
Cotangent pull_back_matmul(const Value& y, size_t position, const Cotangent& cotangent) {
  Value other = operand_of(y, 1 - position), mask = cotangent.mask;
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
  return tril(full + matrix_transpose(full)) * weights;
}

Value pull_back_solve(const Value& y, size_t position, const Value& g) {
  const bool lower = node_of(y)->integers[0] != 0, is_unit = node_of(y)->integers[1] != 0;
  Value of_b = triangular_solve(matrix_transpose(operand_of(y)), g, !lower, is_unit);
  if (position == 1) return of_b;
  const Value full = -matmul(of_b, matrix_transpose(y));
  return lower ? tril(full, is_unit ? -1 : 0) : triu(full, is_unit ? 1 : 0);
}

// Any element of a matrix may reach any element of its factors.
Cotangent for_whole_matrices(const Value& value, const Value& mask) {
  return {value, mask.rank() > 0 ? broadcast_to(any(mask, {-2, -1}, true), value.shape()) : mask,
          !mask.defined()};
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

Cotangent pull_back(const Value& y, size_t position, const Cotangent& cotangent) {
  const Node& node = *node_of(y);
  if (node.op == Op::Pointwise) return pull_back_pointwise(y, position, cotangent);
  if (node.op == Op::Matmul) return pull_back_matmul(y, position, cotangent);
  if (node.op == Op::Check) {
    // The gradient of a value that fails its check fails too.
    return {emit(y.graph(), node, {cotangent.value, operand_of(y, 1)}), cotangent.mask,
            cotangent.is_clean};
  }
  const Value g = cotangent.clean();
  if (node.op == Op::Determinant) {
    const Value& mask = cotangent.mask;
    return for_whole_matrices(as_matrices(g) * cofactors(operand_of(y)),
                              mask.rank() > 0 ? as_matrices(mask) : mask);
  }
  if (node.op == Op::Cholesky) return for_whole_matrices(pull_back_cholesky(y, g), cotangent.mask);
  if (node.op == Op::TriangularSolve)
    return for_whole_matrices(pull_back_solve(y, position, g), cotangent.mask);

  const Value mask =
      cotangent.mask.rank() > 0 ? transposed(y, position, cotangent.mask) : cotangent.mask;
  const bool updates = node.op == Op::IndexUpdate || node.op == Op::Scatter;
  const bool reduces = updates || node.op == Op::Reduce || node.op == Op::Cumulative;
  if (!reduces || node.reduction == Reduction::Sum) return {transposed(y, position, g), mask};
  const Value value = updates                 ? pull_back_update(y, position, g)
                      : node.op == Op::Reduce ? pull_back_reduce(y, g)
                                              : pull_back_cumulative(y, g);
  return {value, mask, !mask.defined()};
}

Cotangent pull_back_lu(const Value& a, const Cotangent& cotangent) {
  const Values factors = emit_all(a.graph(), {.op = Op::Lu}, {a});
  const Value g = cotangent.clean(), upper_transposed = matrix_transpose(triu(factors[0]));
  const Value lower = tril(factors[0], -1) + a.graph().eye(a.shape().back(), {}, 0, a.dtype());
  const Value middle = tril(matmul(matrix_transpose(lower), tril(g, -1)), -1) +
                       triu(matmul(triu(g), upper_transposed));
  const Value permuted = between_inverses(factors[0], true, middle, upper_transposed);
  return for_whole_matrices(unpermute_rows(permuted, factors[1]), cotangent.mask);
}

}  // namespace kiln::ir
