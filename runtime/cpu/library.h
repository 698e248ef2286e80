// Library calls on the host: OpenBLAS, opened on first need, and Kiln's own routines.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime::cpu {

void call_library(const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cpu
