// The last pass: from a placed graph, with no indexing node or composite function left, to kernels.
#pragma once

#include <span>

#include "base/target.h"
#include "ir/graph.h"
#include "ir/kernel/program.h"

namespace kiln::passes {

// `targets` has one entry for each device in the graph. Without `fuse`, each op is its own kernel.
ir::Program to_kernels(const ir::Graph& graph, std::span<const Target> targets, bool fuse);

}  // namespace kiln::passes
