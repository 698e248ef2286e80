// A product of a sequence's row with a fixed matrix becomes one large product before the loop.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph multiply_sequences(const ir::Graph& graph);

}  // namespace kiln::passes
