// Makes sweeps of large products, of what is computed from them, and of selections.
//
// A matrix that is much larger than its operands is not stored: each sweep that needs it computes
// it again, tile by tile. Its readers become the sinks of as few sweeps as their dependences allow.
// Where the cost model expects no gain, the products stay calls of the library.
#pragma once

#include "passes/kernel/operation.h"
#include "passes/kernel/to_kernels.h"

namespace kiln::passes {

// No selection is left, and no product that its device has no library for.
void make_sweeps(Block& block, Context& context, Tiling tiling);

}  // namespace kiln::passes
