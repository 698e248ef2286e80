// Turns the members of a sweep into items of a block: the sweep, and the operations that finish its
// partial results.
#pragma once

#include "passes/kernel/sweeps/tiled.h"

namespace kiln::passes {

// The members' sinks in order, with each source once.
ir::Sweep merged(std::span<const Tiled> members);

// `sweep` is the merged one, with its segments chosen.
void emit_sweep(ir::Sweep sweep, std::span<const Tiled> members, Context& context,
                std::vector<Item>& items);

}  // namespace kiln::passes
