// Writes out the Fourier transforms that are too short for a call, and all those on OpenCL.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

inline bool is_transform(const ir::Node& node) {
  return node.op == ir::Op::Routine && is_fourier(node.routine());
}

ir::Graph write_out_transforms(const ir::Graph& graph);

}  // namespace kiln::passes
