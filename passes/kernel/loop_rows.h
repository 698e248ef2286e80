// Whether a loop can run inside one kernel, with each row making all the trips by itself. It can if
// no row ever reads what another wrote, which is always so with just one row. On a GPU, trips that
// need nothing of each other can also be the rows themselves.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "passes/kernel/operation.h"
#include "passes/kernel/to_kernels.h"

namespace kiln::passes {

// Neighbouring axes of a buffer, whose row-major position is the row.
struct RowAxes {
  size_t first = 0, count = 0;
};

// What is listed here is divided among the rows. Each row has its own copy of all else that the
// loop computes.
struct LoopRows {
  Extent rows = 1;
  bool are_trips = false;  // Whether each row makes one trip. Nothing is listed then.
  std::map<ir::BufferId, RowAxes> buffers;
  std::map<const Operation*, Axes> operations;
  // The conditions of the while loops whose rows each end alone. Nothing needs to compute these.
  std::set<ir::BufferId> spare_conditions;
  std::set<ir::BufferId> read, written;  // All that the loop does, divided or not.

  bool is_spare(const Operation& operation) const {
    return operation.destination != nullptr &&
           spare_conditions.contains(operation.destination->buffer());
  }
  // The shape of one row's part.
  Shape inner_shape(const ir::Program& program, ir::BufferId buffer) const;
  bool fits_on_chip(ir::Program& program, ir::BufferId buffer) const;
};

// Whether it is a loop of which no step needs the host.
bool may_nest(const Opaque& loop, const ir::Program& program);
// For such a loop. Nothing if it cannot run so, or would be slower.
std::optional<LoopRows> choose_loop_rows(const Opaque& loop, Context& context, Nesting nesting);

}  // namespace kiln::passes
