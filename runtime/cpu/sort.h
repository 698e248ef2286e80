// The host's stable sorts.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime::cpu {

// Of a Routine::Sort or a Routine::ArgSort.
void sort(const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cpu
