// A row that several loops read need come from a GPU's memory only once.
#pragma once

#include "ir/kernel/program.h"

namespace kiln::codegen {

// Has the first of those loops copy the row into a Local, and the others read that.
void keep_rereads(ir::Kernel& kernel, int64_t longest_ignored, ir::Program& program);

}  // namespace kiln::codegen
