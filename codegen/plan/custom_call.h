// The step that runs a user's kernel or callback.
#pragma once

#include <span>

#include "ir/kernel/program.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

// Shows a port or an argument that holds pairs as the complex array that it is to the caller.
void join_pairs(auto& array) {
  array.dtype = dtype_of(DTypeInfo::Kind::Complex, 2 * size_of(array.dtype));
  array.shape.pop_back();
}

// `buffers` are the module's, for the call's reads and then its writes.
format::CustomCall custom_call(const ir::Call& call, std::span<const int> buffers, Device device);

}  // namespace kiln::codegen
