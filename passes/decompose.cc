#include "passes/decompose.h"

#include <algorithm>

#include "ir/functions/elementary.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "passes/indexing.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::Op;
using Matrix = std::vector<Values>;  // Of arrays with the batch's shape.

Matrix elements_of(const Value& a) {
  Matrix matrix(a.shape().back().factor);
  for (size_t i = 0; i < matrix.size(); ++i) {
    for (size_t j = 0; j < matrix.size(); ++j) matrix[i].push_back(a[{ellipsis, i, j}]);
  }
  return matrix;
}

Value from_elements(const Matrix& matrix, const Shape& shape) {
  Values flat;
  for (const Values& row : matrix) flat.insert(flat.end(), row.begin(), row.end());
  return reshape(stack(flat, -1), shape);
}

Value unrolled_cholesky(const Value& a) {
  Matrix m = elements_of(a);
  Value is_definite = true;
  for (size_t j = 0; j < m.size(); ++j) {
    for (size_t i = j; i < m.size(); ++i) {
      for (size_t k = 0; k < j; ++k) m[i][j] = m[i][j] - m[i][k] * m[j][k];
      if (i == j) is_definite = is_definite & (m[j][j] > 0);
      m[i][j] = i == j ? sqrt(m[j][j]) : m[i][j] / m[j][j];
    }
  }
  for (size_t i = 0; i < m.size(); ++i) {
    for (size_t j = 0; j < m.size(); ++j)
      m[i][j] = where(is_definite, j > i ? zeros_like(m[i][j]) : m[i][j], ir::kNaN);
  }
  return from_elements(m, a.shape());
}

Value unrolled_solve(const Value& a, const Value& b, bool lower, bool unit_diagonal) {
  const Matrix m = elements_of(a);
  const size_t n = m.size();
  Values rows(n);
  for (size_t step = 0; step < n; ++step) {
    const size_t i = lower ? step : n - 1 - step;
    rows[i] = b[{ellipsis, i, Slice{}}];
    for (size_t j = lower ? 0 : i + 1; j < (lower ? i : n); ++j)
      rows[i] = rows[i] - expand_dims(m[i][j], -1) * rows[j];
    if (!unit_diagonal) rows[i] = rows[i] / expand_dims(m[i][i], -1);
  }
  return stack(rows, -2);
}

// As in LAPACK, a zero pivot leaves its column alone.
Value multipliers(const Value& column, const Value& pivot) {
  return column / where(pivot == 0, 1, pivot);
}

Values unrolled_lu(const Value& a) {
  Matrix m = elements_of(a);
  const size_t n = m.size();
  for (size_t i = 0; i < n; ++i) m[i].push_back(a.graph().full(m[0][0].shape(), i));  // Its origin.
  for (size_t j = 0; j < n; ++j) {
    Value best = j, largest = fabs(m[j][j]);
    for (size_t i = j + 1; i < n; ++i) {
      const Value is_larger = fabs(m[i][j]) > largest;
      best = where(is_larger, i, best);
      largest = where(is_larger, fabs(m[i][j]), largest);
    }
    for (size_t i = j + 1; i < n; ++i) {
      for (size_t k = 0; k <= n; ++k) {
        const Value upper = m[j][k];
        m[j][k] = where(best == i, m[i][k], upper);
        m[i][k] = where(best == i, upper, m[i][k]);
      }
    }
    for (size_t i = j + 1; i < n; ++i) {
      m[i][j] = multipliers(m[i][j], m[j][j]);
      for (size_t k = j + 1; k < n; ++k) m[i][k] = m[i][k] - m[i][j] * m[j][k];
    }
  }
  Values origins;
  for (Values& row : m) origins.push_back(row.back()), row.pop_back();
  return {from_elements(m, a.shape()), stack(origins, -1)};
}

// The looped forms update whole matrices, in one step for each column j.
struct Step {
  Value row_of(const Value& matrix) const { return matrix[{ellipsis, expand_dims(j, 0), Slice{}}]; }
  Value column_of(const Value& matrix) const { return matrix[{ellipsis, expand_dims(j, 0)}]; }
  Value j, rows, columns;  // The last two are positions, shaped to broadcast against a matrix.
};

Values for_each_column(const Value& a, const Values& initial, bool reverse,
                       const std::function<Values(const Step&, const Values&)>& update) {
  const auto body = [&](const Values& carries, const Values& j) -> Scanned {
    const Value positions = a.graph().arange(a.size(-1));
    return {update({j[0], expand_dims(positions, 1), positions}, carries)};
  };
  return scan(body, initial, {a.graph().arange(a.size(-1))}, {}, reverse).carries;
}

Value looped_cholesky(const Value& a) {
  const Value factor =
      for_each_column(a, {a}, false, [](const Step& step, const Values& now) -> Values {
        const Value pivot = sqrt(step.row_of(step.column_of(now[0])));
        const Value column = where(step.rows == step.j, pivot, step.column_of(now[0]) / pivot);
        const Value rest = now[0] - column * matrix_transpose(column);
        return {where(step.columns < step.j, now[0], where(step.columns == step.j, column, rest))};
      })[0];
  return where(ir::as_matrices(all(diagonal(factor, 0, -2, -1) > 0, -1)), tril(factor), ir::kNaN);
}

Value looped_solve(const Value& a, const Value& b, bool lower, bool unit_diagonal) {
  return for_each_column(a, {b}, !lower, [&](const Step& step, const Values& now) -> Values {
    const Value column = step.column_of(a);
    const Value solved =
        unit_diagonal ? step.row_of(now[0]) : step.row_of(now[0]) / step.row_of(column);
    const Value is_waiting = lower ? step.rows > step.j : step.rows < step.j;
    return {
        where(is_waiting, now[0] - column * solved, where(step.rows == step.j, solved, now[0]))};
  })[0];
}

Values looped_lu(const Value& a) {
  const Value origins =
      ir::iota(a.graph(), ir::with_extent(a.shape(), a.rank() - 1, 1), a.rank() - 2);
  const Values last =
      for_each_column(a, {a, origins}, false, [](const Step& step, const Values& now) -> Values {
        const Value best =
            argmax(where(step.rows < step.j, -1, fabs(step.column_of(now[0]))), -2, true);
        const Value swap =
            where(step.rows == step.j, best, where(step.rows == best, step.j, step.rows));
        const Value m = take_along_axis(now[0], swap, -2), row = step.row_of(m);
        const Value column = multipliers(step.column_of(m), step.column_of(row));
        return {where((step.rows <= step.j) | (step.columns < step.j), m,
                      where(step.columns == step.j, column, m - column * row)),
                take_along_axis(now[1], swap, -2)};
      });
  return {last[0], squeeze(last[1], -1)};
}

Value comes_first(const Value& key, const Value& position, const Value& other_key,
                  const Value& other_position) {
  return where(position < other_position, ~ir::sorts_before(other_key, key),
               ir::sorts_before(key, other_key));
}

// Each element's place is the number that come before it.
Value counting_sort(const Value& x) {
  const int last = x.rank() - 1;
  const Value positions = x.graph().arange(x.size(last));
  const Value is_before =
      comes_first(expand_dims(x, -2), positions, expand_dims(x, -1), expand_dims(positions, 1));
  const Value places = ir::reduce(is_before.astype(DType::I32), ir::Reduction::Sum, {last + 1});
  Values operands = broadcast_arrays(ir::indices_along(x, places, last));
  operands.insert(operands.begin(),
                  {x.graph().zeros(x.shape(), DType::I64), broadcast_to(positions, x.shape())});
  return ir::emit(
      x.graph(),
      {.op = Op::Scatter, .attributes = ir::AxesAttributes{ir::normalize_axes({}, x.rank())}},
      operands);
}

// One thread runs along each row, so a GPU needs many short rows: blocks, and then their totals.
Values blocked_cumulative(const Node& node, const Value& x) {
  constexpr int64_t kBlock = cost::gpu::kScanBlock;
  Symbols& symbols = ir::symbols_of(x);
  const int axis = node.axis();
  const Extent n = x.shape()[axis], rows = symbols.product(ir::with_extent(x.shape(), axis, 1));
  if (node.device.is_host() || symbols.estimate(n) < cost::gpu::kShortestBlockedScan ||
      symbols.estimate(rows) >= cost::gpu::kRowsToFillWithScans)
    return {};
  const auto identities = [&](Extent length) {
    return broadcast_to(ir::constant(x.graph(), identity_of(node.reduction, x.dtype())),
                        ir::with_extent(x.shape(), axis, length));
  };
  const Extent count = symbols.divide_up(n, kBlock);
  const Value padded =
      concatenate({x, identities(symbols.subtract(symbols.multiply(count, kBlock), n))}, axis);
  Shape shape = ir::with_extent(x.shape(), axis, kBlock);
  shape.insert(shape.begin() + axis, count);
  const Value blocks = reshape(padded, shape);
  const Value totals =
      ir::cumulative(ir::reduce(blocks, node.reduction, {axis + 1}), node.reduction, axis);
  const Value before = ir::slice_axis(concatenate({identities(1), totals}, axis), axis, 0, count);
  const Value whole = ir::combine(node.reduction, expand_dims(before, axis + 1),
                                  ir::cumulative(blocks, node.reduction, axis + 1));
  return {ir::slice_axis(reshape(whole, padded.shape()), axis, 0, n)};
}

// cuSOLVER can lose a NaN on its way, and leave finite factors.
Values lu_keeping_nan(const Node& node, const Value& a) {
  const Values factors = ir::emit_all(a.graph(), node, {a});
  return {where(any(isnan(a), {-2, -1}, true), ir::kNaN, factors[0]), factors[1]};
}

// Small arrays are written out, and OpenCL, which has no libraries, takes loops for the rest.
Values decompose_routine(const kiln::Graph& builder, const Node& node, const Values& operands,
                         bool is_in_loop) {
  const Value& a = operands[0];
  const Extent n = a.shape().back();
  const auto is_at_most = [&](int64_t limit) { return n.is_static() && n.factor <= limit; };
  const bool stays_in_loop = is_in_loop && is_at_most(cost::kLargestFactoredInLoop.on(node.device));
  const bool has_library = info(node.routine()).on(node.device.backend) && !stays_in_loop;
  switch (node.routine()) {
    case Routine::Matmul:
    case Routine::Fourier:
    case Routine::RealFourier:
    case Routine::InverseRealFourier:
    case Routine::Convolution:
    case Routine::ConvolutionInput:
    case Routine::ConvolutionFilter:
    case Routine::Eigh:
    case Routine::Svd:
    case Routine::Qr:
    case Routine::Eig:
    case Routine::Schur:
      break;
    case Routine::ArgSort:
      if (is_at_most(1)) return {builder.zeros(node.shape, DType::I64)};
      if (is_at_most(cost::kLongestCountingSort.on(node.device))) return {counting_sort(a)};
      break;
    case Routine::Lu:
      if (n == 0)
        return {a, builder.zeros(Shape(a.shape().begin(), a.shape().end() - 1), DType::I64)};
      if (is_at_most(stays_in_loop ? cost::kLargestUnrolledMatrix : cost::kLargestUnrolledLu))
        return unrolled_lu(a);
      if (!has_library) return looped_lu(a);
      break;
    case Routine::Cholesky:
      if (n == 0) return {a};
      if (is_at_most(cost::kLargestUnrolledMatrix)) return {unrolled_cholesky(a)};
      if (!has_library) return {looped_cholesky(a)};
      break;
    case Routine::TriangularSolve: {
      const auto& flags = node.as<ir::RoutineAttributes>().flags;
      const Value& b = operands[1];
      if (n == 0) return {b};
      if (is_at_most(cost::kLargestUnrolledMatrix))
        return {unrolled_solve(a, b, flags[0], flags[1])};
      if (!has_library) return {looped_solve(a, b, flags[0], flags[1])};
      break;
    }
  }
  return {};
}

// Small factorisations in a loop's body, which would keep it from running as one kernel.
Values factor_in_loop(const kiln::Graph& builder, Node loop, const Values& operands) {
  const auto rule = [](const kiln::Graph& inner, const Node& node, const Values& given) {
    return node.op == Op::Routine ? decompose_routine(inner, node, given, true)
                                  : indexing_rule(inner, node, given);
  };
  loop.bodies = {std::make_shared<ir::Graph>(ir::rewrite(*loop.bodies[0], rule))};
  return ir::emit_all(builder, std::move(loop), operands);
}

}  // namespace

ir::Graph decompose(const ir::Graph& graph) {
  bool is_done = false;  // Whether this node is the one that a rule has just put in its place.
  return ir::rewrite(
      graph, [&](const kiln::Graph& builder, const Node& node, const Values& operands) -> Values {
        if (node.op == Op::Cumulative) return blocked_cumulative(node, operands[0]);
        if (node.op == Op::Determinant) return {ir::LuFactors(operands[0]).determinant()};
        const auto is_routine = [](const Node& inner) { return inner.op == Op::Routine; };
        if (node.op == Op::Loop && !is_done && node.bodies[0]->has(is_routine)) {
          const ir::Override done(is_done, true);
          return factor_in_loop(builder, node, operands);
        }
        if (node.op != Op::Routine) return indexing_rule(builder, node, operands);
        Values results = decompose_routine(builder, node, operands, false);
        if (!results.empty() || !node.is(Routine::Lu) || node.device.is_host() || is_done) {
          return results;
        }
        const ir::Override done(is_done, true);
        return lu_keeping_nan(node, operands[0]);
      });
}

}  // namespace kiln::passes
