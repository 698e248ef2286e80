// Convolutions on the host, and their two transposes.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime::cpu {

void convolve(const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cpu
