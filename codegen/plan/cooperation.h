// Which loops become one cooperative launch, and where its blocks must all wait for each other.
#pragma once

#include "codegen/plan/schedule.h"

namespace kiln::codegen {

// Whether the device can make its blocks wait, and the launches saved are enough of a trip's time.
bool suits_cooperation(const ir::Control& control, const ir::Program& program);

// Whether the second step must wait for the first. Kernels of one stage that write one buffer write
// different pieces of it.
bool must_follow(const ir::Step& first, const ir::Step& second, const ir::Program& program);

// For each step of the loop's body, and last for the reading of its condition, whether a barrier
// comes before it.
std::vector<bool> plan_grid_barriers(const ir::Control& loop, const ir::Program& program,
                                     std::span<const Schedule> schedules);

// The threads of each block of that launch.
int block_for_cooperation(const ir::Control& loop, const ir::Program& program);

// For each step of the body, the block that takes its first, and then the blocks that the launch
// could use. Kernels with no barrier between them start at different blocks, to run side by side.
std::vector<int64_t> plan_first_blocks(const ir::Control& loop, const ir::Program& program,
                                       std::span<const Schedule> schedules);

}  // namespace kiln::codegen
