// Replaces loads of pointwise results by their computation, where storing them would cost more.
#pragma once

#include "passes/kernel/operation.h"

namespace kiln::passes {

void inline_maps(Block& block, Context& context);

}  // namespace kiln::passes
