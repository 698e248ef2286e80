// The last pass: from a placed graph, with no indexing node or composite function left, to kernels.
#pragma once

#include <span>

#include "base/target.h"
#include "ir/graph.h"
#include "ir/kernel/program.h"

namespace kiln::passes {

// Which loops run within a kernel. Tests force the last three.
enum class Nesting : uint8_t { Best, Never, WhereverPossible, InOneRow };
// Which products and reductions become sweeps. Tests force the last three.
enum class Tiling : uint8_t { Best, Never, Everywhere, InSegments };

// `targets` has one entry for each device in the graph. Without `fuse`, each op is its own kernel.
ir::Program to_kernels(const ir::Graph& graph, std::span<const Target> targets, bool fuse,
                       Nesting nesting = Nesting::Best, Tiling tiling = Tiling::Best);

}  // namespace kiln::passes
