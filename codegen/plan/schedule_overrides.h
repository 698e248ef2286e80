// Lets a test or the tuner force schedules. Zero leaves a choice to the cost model, and a kernel
// that cannot take a forced value gets the nearest one that it can.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kiln::codegen {

struct ScheduleOverrides {
  int width = 0;  // Neighbouring elements that a thread takes at once: 1, 2, 4, ...
  int grid = 0;   // Blocks on a GPU, chunks of rows on the CPU.

  // GPU only.
  int row_threads = 0;  // Threads that share a row: 1, 2, 4, ... up to `block`.
  int block = 0;        // 32, 64, ... 1024.
  int resident =
      0;  // Blocks that a multiprocessor must hold at once, which limits their registers.

  // CPU only.
  enum class Vectorize : uint8_t { Best, AcrossRows, AlongColumns };
  Vectorize vectorize = Vectorize::Best;

  bool no_on_chip = false;  // Keeps rows' temporaries and scatters' private copies off the chip.
  bool no_merging = false;  // Gives each kernel a launch of its own, but in the host's loops.
  int nesting = 0;          // A passes::Nesting: which loops run within a kernel.
  int tiling = 0;           // A passes::Tiling. `width` and `block` then shrink the sweeps' tiles.

  // Calls visit(name, field). Naming each field makes a new one a compile error here.
  template <typename Visit>
  void for_each_field(Visit visit) {
    auto& [a, b, c, d, e, f, g, h, i, j] = *this;
    visit("width", a), visit("grid", b), visit("row_threads", c), visit("block", d);
    visit("resident", e), visit("vectorize", f), visit("no_on_chip", g), visit("no_merging", h);
    visit("nesting", i), visit("tiling", j);
  }
};

// The choices that are forced, as " width=4 grid=2".
inline std::string to_string(ScheduleOverrides overrides) {
  std::string text;
  overrides.for_each_field([&](const char* name, auto field) {
    const int value = static_cast<int>(field);
    if (value != 0) text.append(" ").append(name).append("=").append(std::to_string(value));
  });
  return text;
}

// Overrides for single kernels, by their position among those that `ir-dump` shows.
using Tuning = std::map<int, ScheduleOverrides>;

}  // namespace kiln::codegen
