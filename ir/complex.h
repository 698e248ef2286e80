// Splits each complex value into its real and imaginary parts, so that no later pass meets one.
#pragma once

#include "ir/graph.h"

namespace kiln::ir {

inline bool gives_complex(const Node& node) { return is_complex(node.dtype); }

// The graph's own ports, and the arrays of the user's code, hold the parts as pairs on one more
// axis, which is how the caller's memory has them.
Graph split_complex(const Graph& graph);

}  // namespace kiln::ir
