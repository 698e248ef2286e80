// Only CUDA's libraries multiply halves. Elsewhere a product or a convolution is done in f32.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

bool lacks_halves(const ir::Node& node);
ir::Graph widen_products(const ir::Graph& graph);

}  // namespace kiln::passes
