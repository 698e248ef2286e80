// One thread's turn at a loop's statements: `width` neighbouring elements, moved together where
// they are aligned in memory.
#pragma once

#include "codegen/gpu/kernel.h"

namespace kiln::codegen {

struct GpuStatements {
  const Schedule& schedule;
  const SharedMemory& shared;
  const std::map<ir::BufferId, ir::BufferId>&
      private_copies;  // By the buffer that gets the result.
  Printer& printer;
};

// The variable kLane tells the elements apart.
void print_gpu_statements(const ir::ColumnLoop& loop, int width, const GpuStatements& context);

}  // namespace kiln::codegen
