// The rules that ir/ops/ applies to sizes that are numbers, for the sizes that only a call knows.
// Kernels rely on them: a negative length or a stray slice would leave a buffer.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

// Of the graph before any pass has folded a size away. Adds to its symbols. It leaves out those on
// a variable that has a bound, such as a counter, which hold only where their node runs.
std::vector<ir::SizeRule> find_size_rules(const ir::Graph& graph);
// Those that it leaves out, of one node.
std::vector<ir::SizeRule> local_size_rules(const ir::Graph& graph, const ir::Node& node);

}  // namespace kiln::passes
