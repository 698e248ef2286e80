// Where the Locals of a GPU kernel live, and where the threads of a row wait for each other.
#pragma once

#include "codegen/plan/schedule.h"

namespace kiln::codegen {

// The registers that a thread needs for its part of a Local.
int64_t registers_of(const ir::Buffer& local, int64_t row_threads);

// Settles the schedule's storage classes, which come as the best that each Local could have, and
// fills in its offsets and barriers. Returns the bytes of shared memory used, at most `room`.
int64_t plan_row_memory(ir::Kernel& kernel, ir::Program& program, Schedule& schedule, int64_t room,
                        bool no_on_chip);

}  // namespace kiln::codegen
