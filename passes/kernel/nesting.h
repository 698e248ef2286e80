// Makes a loop, with all that it holds, into one kernel whose rows keep their carries on chip.
#pragma once

#include "passes/kernel/operation.h"
#include "passes/kernel/to_kernels.h"

namespace kiln::passes {

// Replaces each of the block's loops that is better so by a kernel. Its maps have been inlined.
void nest_loops(Block& block, Context& context, Nesting nesting);

}  // namespace kiln::passes
