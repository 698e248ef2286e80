// From kernels to a module: schedules, the memory plan, and each device's source.
#pragma once

#include "codegen/plan/schedule_overrides.h"
#include "ir/kernel/program.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

// The module is complete but for its units' binaries.
format::Module generate(ir::Program program, const ScheduleOverrides& overrides = {},
                        const Tuning& tuning = {});

// The choices that are made for the few kernels that do most of the work.
Tuning heavy_schedules(ir::Program program, const Tuning& tuning);

}  // namespace kiln::codegen
