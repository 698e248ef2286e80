// Giving numbers to dims.
#pragma once

#include <map>

#include "ir/graph.h"

namespace kiln::ir {

// A copy, with symbols of its own, in which the named dims are numbers. A name that the graph
// lacks, or a negative size, is a Value error.
Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& dims);

}  // namespace kiln::ir
