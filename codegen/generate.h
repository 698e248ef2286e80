// From kernels to a module: schedules, the memory plan, and each device's source.
#pragma once

#include "codegen/schedule_overrides.h"
#include "ir/kernel/program.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

// The module is complete but for its units' binaries.
format::Module generate(ir::Program program, const ScheduleOverrides& overrides = {});

}  // namespace kiln::codegen
