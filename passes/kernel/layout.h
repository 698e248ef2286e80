// The ways in which one operation can run as rows and columns.
#pragma once

#include <optional>

#include "passes/kernel/operation.h"

namespace kiln::passes {

// Loops this short are unrolled, which folds their index arithmetic away.
inline constexpr int64_t kShortLoop = 32;

// Axes of length one are in no group. Each group is walked row-major.
struct Layout {
  ir::Statement::Kind form = ir::Statement::Kind::Store;
  std::vector<int> row_axes, column_axes, serial_axes;
  Extent rows = 1, columns = 1, serial = 1;
  ir::Expr row = nullptr;  // The row's number, from the operation's own variables.
  bool may_cut = true;
};

// What suits the operation by itself.
Layout natural_layout(const Operation& operation, Context& context);

// Nothing, if its leading axes do not make that many rows, or if it would run badly so.
std::optional<Layout> layout_with_rows(const Operation& operation, Extent rows, Context& context);

// The length of the pieces to cut few long rows into, so as to fill the device; 0 to leave them.
int64_t piece_length(const Layout& layout, const Target& target);

// The most elements that the column totals of one kernel may have.
int64_t widest_total(const Target& target);

// Makes `position` walk the given axes.
void set_group(ir::Rewriter& rewriter, const Operation& operation, std::span<const int> axes,
               ir::Expr position, Context& context);

// How many leading axes of a buffer make up `rows` rows.
std::optional<size_t> row_rank(ir::Program& program, ir::BufferId buffer, Extent rows);

// Whether the access stays within the buffer's part for `row`, which is one of `rows`.
bool is_in_row(ir::Program& program, ir::Expr access, ir::Expr row, Extent rows);

}  // namespace kiln::passes
