// Drops the nodes that carry custom gradients, which have served once a graph is built.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph drop_custom_gradients(ir::Graph graph);

}  // namespace kiln::passes
