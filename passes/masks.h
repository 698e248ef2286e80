// Reduces what a mask selects where it lies: `x[mask].sum()` becomes `where(mask, x, 0).sum()`,
// which needs neither the positions nor a copy.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph reduce_under_masks(const ir::Graph& graph);

}  // namespace kiln::passes
