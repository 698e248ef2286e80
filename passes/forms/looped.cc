// Factorisations that update whole matrices, in a loop with one step for each column j.
#include "ir/functions/elementary.h"
#include "ir/primitives.h"
#include "passes/forms/forms.h"

namespace kiln::passes {
namespace {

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

}  // namespace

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

}  // namespace kiln::passes
