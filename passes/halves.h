// Only CUDA's libraries multiply halves, and bfloat16 only on GPUs with tensor cores for it.
// Elsewhere a product or a convolution is done in f32.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

bool multiplies_halves(const ir::Node& node);
ir::Graph widen_products(const ir::Graph& graph, bool has_bfloat16);

}  // namespace kiln::passes
