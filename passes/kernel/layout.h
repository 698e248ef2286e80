// The ways in which one operation can run as rows and columns.
#pragma once

#include <optional>

#include "passes/kernel/operation.h"

namespace kiln::passes {

// An operation's axes, in three groups. Each group is walked row-major by one loop variable, and
// axes of length one are in none.
struct Layout {
  ir::Statement::Kind kind = ir::Statement::Kind::Store;
  std::vector<int> row_axes, column_axes, serial_axes;
  Extent rows = 1, columns = 1, serial = 1;
  ir::Expr row = nullptr;  // The row's number, from the operation's own variables.
  bool may_cut = true;
  bool runs = false;  // Whether it stores a running reduction along its columns.
};

// The best layout for the operation, if it had no neighbours to agree with.
Layout natural_layout(const Operation& operation, Context& context);

// A layout with the given number of rows. Nothing if the operation's leading axes do not multiply
// to that, or if it would then be slow.
std::optional<Layout> layout_with_rows(const Operation& operation, Extent rows, Context& context);

// Within a loop that each of `rows` rows runs by itself. With no row axes, each does all of it.
Layout nested_layout(const Operation& operation, const Axes& row_axes, Extent rows,
                     Context& context);

// The length of the segments to cut a few long rows into, to fill the device; 0 to leave them
// whole.
int64_t segment_length(const Layout& layout, const Operation& operation, const Context& context);

// The most elements that the column totals of one kernel may have.
int64_t widest_total(const Target& target);

// Has the rewriter replace the given axes by the coordinates of a row-major `position` in them.
void set_group(ir::Rewriter& rewriter, const Operation& operation, std::span<const int> axes,
               ir::Expr position, Context& context);

// How many leading axes of a buffer make up `rows` rows.
std::optional<size_t> row_rank(ir::Program& program, ir::BufferId buffer, Extent rows);

// Whether the access stays within the slice of the buffer that belongs to `row`, one of `rows`.
bool is_in_row(ir::Program& program, ir::Expr access, ir::Expr row, Extent rows);

}  // namespace kiln::passes
