// Routines written in other ops, which fuse, and need no library. Each gives what its routine does.
#pragma once

#include "kiln/ops.h"

namespace kiln::passes {

// For a few rows.
Value unrolled_cholesky(const Value& a);
Value unrolled_solve(const Value& a, const Value& b, bool lower, bool unit_diagonal);
Values unrolled_lu(const Value& a);

// For up to 32 rows, and few right-hand sides.
Value cholesky_by_columns(const Value& a);
Value solve_by_columns(const Value& a, const Value& b, bool lower, bool unit_diagonal);
Values lu_by_columns(const Value& a);

// For any size.
Value looped_cholesky(const Value& a);
Value looped_solve(const Value& a, const Value& b, bool lower, bool unit_diagonal);
Values looped_lu(const Value& a);

// As in LAPACK, a zero pivot leaves its column alone.
Value multipliers(const Value& column, const Value& pivot);

// For short rows: their order, and their sorted elements.
Value counting_sort(const Value& x);
Value sorting_network(const Value& x);

}  // namespace kiln::passes
