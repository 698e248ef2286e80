// The part of a GPU function that runs one kernel.
#pragma once

#include "codegen/gpu/shared_memory.h"
#include "codegen/plan/schedule.h"
#include "codegen/print/interrupts.h"

namespace kiln::codegen {

// The function has `thread`, and as `block` the block's number within this kernel's grid.
void print_gpu_kernel(const ir::Kernel& kernel, const Schedule& schedule, SharedMemory& shared,
                      Printer& printer, InterruptPrinter& interrupts);

}  // namespace kiln::codegen
