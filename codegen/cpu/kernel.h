// The body of a host function that runs one chunk of a kernel's rows.
#pragma once

#include "codegen/plan/schedule.h"
#include "codegen/print/interrupts.h"

namespace kiln::codegen {

// If the schedule has several chunks, the function has the chunk's number as `block`.
void print_cpu_kernel(const ir::Kernel& kernel, const Schedule& schedule, Printer& printer,
                      InterruptPrinter& interrupts);

}  // namespace kiln::codegen
