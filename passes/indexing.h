// NumPy's indexing by arrays becomes Gather and Scatter.
#pragma once

#include "ir/builder.h"

namespace kiln::passes {

ir::Graph lower_indexing(const ir::Graph& graph);

// The rule itself, for later passes that index.
Values indexing_rule(const kiln::Graph& builder, const ir::Node& node, const Values& operands);

}  // namespace kiln::passes
