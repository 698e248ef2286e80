// Loops and branches lose the results, carries and operands that nothing needs, and a loop that
// only records more of the same computation is merged with the original.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph prune_bodies(const ir::Graph& graph);

}  // namespace kiln::passes
