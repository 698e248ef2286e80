// Fourier transforms on the host, of any length.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime::cpu {

void transform(const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cpu
