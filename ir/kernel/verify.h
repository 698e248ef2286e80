// Checks that a program of kernels is well formed, so that a fault in a pass is an internal error,
// and not a wrong result.
#pragma once

#include <string_view>

#include "ir/kernel/program.h"

namespace kiln::ir {

// It checks types and devices, that variables and loop counters are in scope, that a write comes
// before each read, that each Local belongs to one kernel, and that no kernel reads its own shared
// total. `stage` names what made the program, for the message.
void verify(const Program& program, std::string_view stage);

}  // namespace kiln::ir
