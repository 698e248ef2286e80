// Groups scheduled steps into launches: one host function for any run of kernels, and on a GPU one
// kernel for a run of tiny ones, or for siblings that can go side by side.
#pragma once

#include <set>

#include "codegen/plan/schedule.h"

namespace kiln::codegen {

// Steps that run one after another. On a GPU it has blocks of its own, and only one if its threads
// pass values to each other from kernel to kernel.
struct Sequence {
  std::vector<const ir::Step*> steps;
  Extent grid = 1;
  ir::Footprint footprint;
  std::set<ir::BufferId> on_chip;  // Small temporaries that nothing else touches.
};

struct PlannedStep {
  const ir::Step* step = nullptr;  // What the runtime does itself, or null for a launch.
  std::vector<std::vector<PlannedStep>> bodies;

  int device_index = 0;
  int block = 1;
  // Of a cooperative launch, which is one loop whose kernels share all its blocks: two words for
  // the barriers between them.
  ir::BufferId barrier = -1;
  std::vector<Sequence> sequences;  // Independent of each other.
};

std::vector<PlannedStep> plan_launches(ir::Program& program, std::span<const Schedule> schedules,
                                       const ScheduleOverrides& overrides);

}  // namespace kiln::codegen
