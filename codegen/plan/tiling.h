// Cache blocking for kernels whose operands disagree on the contiguous axis, as in x + y.T.
#pragma once

#include "ir/kernel/program.h"

namespace kiln::codegen {

// Whether neighbouring rows, and not neighbouring columns, are neighbours in memory.
bool runs_across_rows(ir::Expr access);

// If the kernel needs it, cuts its rows into short segments and orders them tile by tile, so that a
// cache line which is read across rows is used up before it is evicted.
void tile_if_transposed(ir::Kernel& kernel, ir::Program& program);

}  // namespace kiln::codegen
