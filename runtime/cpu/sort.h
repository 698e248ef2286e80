// The host's stable argsort.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime::cpu {

void argsort(const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cpu
