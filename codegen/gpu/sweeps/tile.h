// How a GPU block shares a sweep's tile among its threads, and lays its operands out on chip.
#pragma once

#include "codegen/plan/schedule_overrides.h"
#include "ir/kernel/program.h"
#include "ir/kernel/sweep.h"

namespace kiln::codegen {

// A thread's part of one axis of a tile: groups of `width` neighbours, `stride` apart.
struct Share {
  int groups() const { return each / width; }

  int each = 1, width = 1;
  ir::Expr first = nullptr;  // From the variable kThread.
  int64_t stride = 1;
  int64_t length = 1;  // Of the whole axis.
};

// One chunk of an operand in shared memory. Its inner axis is the one that is reduced.
struct Panel {
  int64_t fast() const { return is_inner_major ? inner : outer; }
  int64_t slow() const { return is_inner_major ? outer : inner; }
  int64_t pitch() const { return (is_in_bands ? kBand * slow() : fast()) + padding; }
  int64_t elements() const { return pitch() * (is_in_bands ? fast() / kBand : slow()); }
  static constexpr int64_t kBand = 8;

  ir::Expr value = nullptr;
  int outer_slot = 0, inner_slot = 0;
  int64_t outer = 0, inner = 0, padding = 0;
  bool is_read_along_inner = false;  // Whether neighbours on that axis are so in global memory.
  bool is_inner_major = false;       // And in shared memory.
  // Whether its lines are cut into pieces of kBand, and the first pieces of all come first, as a
  // warpgroup reads them. The pitch is then that of the bands.
  bool is_in_bands = false;
  int64_t offset = 0;  // In bytes.
};

// What one contraction, or a list of the best, keeps in shared memory.
struct Stage {
  std::vector<Panel> left, right;
  int64_t chunk = 0;
  Share other;              // The columns of a source, or the depth of a sink.
  bool keeps_left = false;  // Whether that is loaded once for all the tiles of a task.
  bool is_plain_product = false;
};

struct GpuTile {
  int threads = 0;
  int resident = 1;  // Blocks that a multiprocessor should hold at once.
  Share rows, columns;
  // The threads that have the same rows lie `row_stride` apart, within runs of `row_span`.
  int row_span = 1, row_stride = 1;
  std::vector<Stage> sources, sinks;
  int64_t shared_bytes = 0;
};

GpuTile choose_tile(const ir::Sweep& sweep, ir::Program& program, const Target& target,
                    const ScheduleOverrides& overrides);

}  // namespace kiln::codegen
