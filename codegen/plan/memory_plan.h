// Maps a program's buffers onto a module's. Temporaries that are never live together share one.
#pragma once

#include "codegen/plan/launches.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

struct MemoryPlan {
  std::vector<format::Buffer> buffers;
  std::vector<int> slots;  // For each of the program's buffers; -1 if it needs no memory.
};

MemoryPlan plan_memory(ir::Program& program, const std::vector<PlannedStep>& steps);

Extent size_in_bytes(ir::Program& program, ir::BufferId buffer);

}  // namespace kiln::codegen
