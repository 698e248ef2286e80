// Who makes the trips of a row that has loops of its own: one thread or a whole block, so that all
// the threads that share a barrier make the same trips.
#pragma once

#include "codegen/plan/schedule.h"

namespace kiln::codegen {

struct Level {
  bool is_alone = false;  // Whether each thread of a block has a row to itself.
  int64_t block = 1;
};

// `vectors` is the most accesses that any of its column loops makes for a row.
Level level_for(const ir::Kernel& kernel, const ir::Program& program, int64_t vectors,
                const ScheduleOverrides& overrides);

}  // namespace kiln::codegen
