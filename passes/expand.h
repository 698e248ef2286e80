// Composite pointwise functions become the primitives that every target has.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph expand(const ir::Graph& graph);

}  // namespace kiln::passes
