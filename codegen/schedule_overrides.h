// Lets a test or a sweep force schedules. Zero leaves a choice to the cost model, and a kernel
// that cannot take a forced value gets the nearest one that it can.
#pragma once

#include <cstdint>

namespace kiln::codegen {

struct ScheduleOverrides {
  int width = 0;  // Neighbouring elements that a thread takes at once: 1, 2, 4, ...
  int grid = 0;   // Blocks on a GPU, chunks of rows on the CPU.

  // GPU only.
  int lanes = 0;  // Threads that share a row: 1, 2, 4, ... up to `block`.
  int block = 0;  // 32, 64, ... 1024.

  // CPU only.
  enum class Vectorize : uint8_t { Best, AcrossRows, AlongColumns };
  Vectorize vectorize = Vectorize::Best;

  bool no_on_chip = false;  // Keeps rows' temporaries and scatter tables in memory.
  bool no_merging = false;  // Gives each GPU kernel a launch of its own.
};

}  // namespace kiln::codegen
