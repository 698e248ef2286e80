// Gives each reduction a shape that rows and columns can serve well.
#pragma once

#include "passes/kernel/operation.h"

namespace kiln::passes {

// Orders a reduction's axes as they lie in memory, and splits those that would run badly whole.
void reshape_reductions(Block& block, Context& context);

}  // namespace kiln::passes
