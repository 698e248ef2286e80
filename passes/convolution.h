// Writes out the convolutions that have few channels, as loops that fuse, and those that a device
// has no library for, as products with their windows.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

inline bool convolves(const ir::Node& node) {
  return node.op == ir::Op::Routine && is_convolution(node.routine());
}

ir::Graph write_out_convolutions(const ir::Graph& graph, bool has_cudnn);

}  // namespace kiln::passes
