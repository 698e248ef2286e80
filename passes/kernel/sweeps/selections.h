// Selections in two stages: from each segment of a row, and then from what those give.
#pragma once

#include "passes/kernel/sweeps/tiled.h"

namespace kiln::passes {

// A list of the best for each of some segments of each row.
struct Candidates {
  Candidates(const Operation& selection, Extent segments, Context& context);

  Operation second;  // The selection from them.
  // Their elements, over the axes of the selection's rows, the segment and the rank.
  ir::Expr values = nullptr, labels = nullptr;
};

// Adds the selection to `items`, in stages if it has too few rows to fill a tile.
void fold_lone_selection(Operation selection, Context& context, std::vector<Item>& items);

}  // namespace kiln::passes
