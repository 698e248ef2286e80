// Giving values to the dims and variables of a graph.
#pragma once

#include <map>

#include "ir/graph.h"

namespace kiln::ir {

// A copy, with its symbols in another table, in which the named dims are numbers. A name that the
// graph lacks, or a negative size, is a Value error.
Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& dims,
                 const std::shared_ptr<Symbols>& symbols = std::make_shared<Symbols>());

// A copy in which a variable is `value`, and so is not measured.
Graph with_variable(const Graph& graph, int variable, Extent value);

}  // namespace kiln::ir
