// The step that runs a user's kernel or callback.
#pragma once

#include <span>

#include "ir/kernel/program.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

// `buffers` are the module's, for the call's reads and then its writes.
format::CustomCall custom_call(const ir::Call& call, std::span<const int> buffers, Device device);

}  // namespace kiln::codegen
