// Divides each operation's axes into rows, columns and a serial loop, so that neighbours agree on
// their rows wherever they can. This is the heuristic part of fusion.
#pragma once

#include "passes/kernel/layout.h"

namespace kiln::passes {

// An operation over the variables kRow, kColumn and kSerial.
struct RowOperation {
  int device_index = 0;
  Extent rows = 1;
  Extent columns = 1;
  ir::Expr count = nullptr;  // As in ir::ColumnLoop.
  // If there are too few rows to fill the device, they are cut into segments, which then count as
  // the rows. This is the length of a whole row in that case, and 0 otherwise.
  Extent cut_from = 0;
  ir::Statement statement;
  bool overwrites = false;
};

RowOperation bind(const Operation& operation, const Layout& layout, Context& context);

using RowItem = std::variant<RowOperation, Opaque>;

// With `agree` false, each operation gets the rows that suit it alone.
std::vector<RowItem> assign_rows(Block block, Context& context, bool agree);

}  // namespace kiln::passes
