// Work that is the same in every step of a loop moves out of it, unless that could raise an error
// which the loop would not. Constants move into the bodies that use them.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph hoist(const ir::Graph& graph);

}  // namespace kiln::passes
