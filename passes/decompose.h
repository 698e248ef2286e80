// Sorts and factorisations become plain ops if they are small, so that they fuse, or if their
// device has no library for them. On a GPU a long cumulative reduction is split into blocks.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph decompose(const ir::Graph& graph);

}  // namespace kiln::passes
