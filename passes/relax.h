// The rewrites that change rounding, for the option `relaxed`: a divisor that is broadcast becomes
// a reciprocal, constant factors leave sums, and a product that is only added becomes one with it.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph relax(const ir::Graph& graph);

}  // namespace kiln::passes
