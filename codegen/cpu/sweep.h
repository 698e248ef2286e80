// The body of a host function that runs one chunk of a sweep's tasks.
#pragma once

#include "codegen/plan/schedule_overrides.h"
#include "codegen/print/printer.h"
#include "ir/kernel/sweep.h"

namespace kiln::codegen {

// Returns the number of chunks. If that is not 1, the function has the chunk's number as `block`.
Extent print_cpu_sweep(const ir::Sweep& sweep, const ScheduleOverrides& overrides,
                       Printer& printer);

}  // namespace kiln::codegen
