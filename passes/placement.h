// Giving every node a device, and then moving as little data between devices as possible.
#pragma once

#include "ir/graph.h"

namespace kiln::passes {

// Puts each node where ir/devices.h says the user did, with a transfer wherever an operand is
// elsewhere. What depends on no input is made on each device that uses it. Every node must be live.
ir::Graph place(const ir::Graph& graph, Device unnamed);

// Copies each value straight from where it is made, at most once to a device, and moves each
// connected region of host work to an accelerator if that moves no more bytes. Work never moves to
// the host or between accelerators, and inputs and outputs stay where they are.
ir::Graph eliminate_transfers(const ir::Graph& graph);

}  // namespace kiln::passes
