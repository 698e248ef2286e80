// Giving values to the dims and variables of a graph.
#pragma once

#include <map>

#include "ir/graph.h"

namespace kiln::ir {

// A copy, with symbols of its own, in which the named dims are numbers. A name that the graph
// lacks, or a negative size, is a Value error.
Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& dims);

// A copy in which a variable is `value`, and so is not measured.
Graph with_variable(const Graph& graph, int variable, Extent value);

}  // namespace kiln::ir
