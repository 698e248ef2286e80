// Folding, merging and dead code, and broadcasts moved past the ops that would repeat work on
// them. No value changes, except that a sum may be reordered. It also runs after `expand`, so no
// rule may add a composite function.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph simplify(const ir::Graph& graph);

}  // namespace kiln::passes
