// Takes sums across rows out of loops. A carry that only adds up such sums, as the gradient of a
// shared parameter does, would otherwise make every row wait for the others in each trip. The terms
// are added in another order, so this is for `relaxed` alone.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

ir::Graph defer_accumulators(const ir::Graph& graph);

}  // namespace kiln::passes
