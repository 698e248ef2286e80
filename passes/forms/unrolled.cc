// Factorisations with an array of the batch's shape for each element of the matrix.
#include "ir/functions/elementary.h"
#include "ir/primitives.h"
#include "passes/forms/forms.h"

namespace kiln::passes {
namespace {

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

}  // namespace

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

}  // namespace kiln::passes
