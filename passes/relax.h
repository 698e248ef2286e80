// The rewrites for the option `relaxed`: constant factors leave sums, a product that is only added
// becomes one with it, and on the host a divisor that is broadcast gets a reciprocal.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph relax(const ir::Graph& graph);

}  // namespace kiln::passes
