// Where the graph, as the user wrote it, puts each value.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln::ir {

// Inputs and transfers name a device, or else are on `unnamed`. An op runs where its operands are;
// given both the host and an accelerator, on the accelerator; two accelerators are a Value error.
// What depends on no input has no device, and follows its users.
std::vector<std::optional<Device>> written_devices(const Graph& graph, Device unnamed = {});

}  // namespace kiln::ir
