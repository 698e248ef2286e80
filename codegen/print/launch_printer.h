// Prints a launch's function into its translation unit, and returns how to call it.
#pragma once

#include "codegen/plan/launches.h"
#include "codegen/plan/memory_plan.h"
#include "codegen/print/control.h"
#include "codegen/print/printer.h"

namespace kiln::codegen {

struct LaunchContext {
  ir::Program& program;
  std::span<const Schedule> schedules;
  const MemoryPlan& memory;
  TranslationUnit& unit;
  std::string entry;
  const ScheduleOverrides& overrides;
};

format::Launch print_cpu_launch(const PlannedStep& launch, const LaunchContext& context);
format::Launch print_gpu_launch(const PlannedStep& launch, const LaunchContext& context);
format::Launch print_gpu_sweep(const ir::Call& call, const LaunchContext& context);

// "f32* __restrict x". Only what is not both read and written is promised to have no alias.
std::string buffer_parameter(ir::BufferId buffer, const ir::Footprint& footprint, Printer& printer);

}  // namespace kiln::codegen
