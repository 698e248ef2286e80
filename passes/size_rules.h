// The rules that ir/ops/ applies to sizes that are numbers, for the sizes that only a call knows.
// Kernels rely on them: a negative length or a stray slice would leave a buffer.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

// Of the graph before any pass has folded a size away. Adds to its symbols.
std::vector<ir::SizeRule> find_size_rules(const ir::Graph& graph);

}  // namespace kiln::passes
