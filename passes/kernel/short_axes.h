// A GPU block that makes a whole trip has only one loop, over columns, so an array of [many, few]
// would pass through memory between an op on its elements and one on its rows. As a few arrays of
// [many], all that is computed from one row shares a column, and stays in its thread's registers.
#pragma once

#include "passes/kernel/operation.h"

namespace kiln::passes {

// Writes out the short axes of such temporaries and of their operations. Sums along the long axis,
// and scatters from it into a few elements, become a total for each element.
void unroll_short_axes(Block& block, Context& context);

}  // namespace kiln::passes
