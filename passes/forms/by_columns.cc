// Factorisations with an array for each column of the matrix. In a kernel, a lane or a thread has
// one row of the matrix in registers, and reads the pivot's row from its neighbours.
#include "ir/functions/elementary.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "passes/forms/forms.h"

namespace kiln::passes {
namespace {

Values columns_of(const Value& a) {
  Values columns;
  for (int64_t j = 0; j < a.shape().back().factor; ++j) columns.push_back(a[{ellipsis, j}]);
  return columns;
}

// It keeps its axis, so that it broadcasts against a column.
Value entry(const Value& column, size_t row) {
  return ir::slice_axis(column, column.rank() - 1, static_cast<int64_t>(row), 1);
}

Value row_numbers(const Value& column) {
  return ir::iota(column.graph(), column.shape(), column.rank() - 1).astype(DType::I32);
}

}  // namespace

Value cholesky_by_columns(const Value& a) {
  Values columns = columns_of(a);
  const Value rows = row_numbers(columns[0]);
  Value is_definite = true;
  for (size_t j = 0; j < columns.size(); ++j) {
    Value column = columns[j];
    for (size_t k = 0; k < j; ++k) column = column - columns[k] * entry(columns[k], j);
    is_definite = is_definite & (entry(column, j) > 0);
    const Value pivot = sqrt(entry(column, j));
    columns[j] = where(rows == j, pivot, column / pivot);
  }
  for (size_t j = 0; j < columns.size(); ++j)
    columns[j] = where(is_definite, where(rows < j, 0, columns[j]), ir::kNaN);
  return stack(columns, -1);
}

Value solve_by_columns(const Value& a, const Value& b, bool lower, bool unit_diagonal) {
  const Values columns = columns_of(a);
  const Value rows = row_numbers(columns[0]);
  Values solutions = columns_of(b);
  for (Value& x : solutions) {
    for (size_t step = 0; step < columns.size(); ++step) {
      const size_t j = lower ? step : columns.size() - 1 - step;
      const Value solved = unit_diagonal ? entry(x, j) : entry(x, j) / entry(columns[j], j);
      x = where(lower ? rows > j : rows < j, x - columns[j] * solved, where(rows == j, solved, x));
    }
  }
  return stack(solutions, -1);
}

// The rows stay where they are until the end. Each knows the place that LAPACK's exchanges would
// have given it, which settles ties between pivots.
Values lu_by_columns(const Value& a) {
  constexpr int kRowBits = 5;
  static_assert(cost::kLargestLuByColumns <= 1 << kRowBits);
  Values columns = columns_of(a);
  const Value rows = row_numbers(columns[0]);
  Value places = rows, origins = rows;
  for (size_t j = 0; j < columns.size(); ++j) {
    const Value sizes = where(places < j, -1, fabs(columns[j]));
    const Value is_largest = (sizes == max(sizes, -1, true)) | isnan(sizes);
    const Value chosen = min(where(is_largest, (places << kRowBits) | rows, INT32_MAX), -1, true);
    const Value origin = chosen & ((1 << kRowBits) - 1);
    places = where(rows == origin, j, where(places == j, chosen >> kRowBits, places));
    origins = where(rows == j, origin, origins);
    const Value is_below = places > j;
    const Value factors = multipliers(columns[j], take_along_axis(columns[j], origin, -1));
    columns[j] = where(is_below, factors, columns[j]);
    for (Value& later : std::span(columns).subspan(j + 1))
      later = where(is_below, later - factors * take_along_axis(later, origin, -1), later);
  }
  for (Value& column : columns) column = take_along_axis(column, origins, -1);
  return {stack(columns, -1), origins.astype(DType::I64)};
}

}  // namespace kiln::passes
