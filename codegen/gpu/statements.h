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

// Whether its lanes could go as one vector, if they are four aligned neighbours. A smaller buffer
// may get a private copy in shared memory.
bool suits_vector_atomics(const ir::Statement& statement, ir::Program& program);

// The variable kLane tells the elements apart.
void print_gpu_statements(const ir::ColumnLoop& loop, int width, const GpuStatements& context);

}  // namespace kiln::codegen
