// Gives an operation's axes their parts in a sweep, and states it in the sweep's variables.
#pragma once

#include "ir/kernel/sweep.h"
#include "passes/kernel/sweeps/matrices.h"

namespace kiln::passes {

struct TileAxes {
  Axes batch, rows;
  int column = -1, depth = -1;
  bool is_source = false;  // Whether the operation is a source, which is then stored.
};

// Its loads still have an index for each axis, and those of sources name the matrices' buffers.
struct Tiled {
  const Operation& operation() const { return *definition->operation; }
  // Whether it also reduces over the rows or the batch, which a sweep leaves to a later kernel.
  bool reduces_further() const;

  const Definition* definition = nullptr;
  TileAxes axes;
  ir::Sweep sweep;                       // With one sink.
  std::set<const Definition*> absorbed;  // The maps that it computes in place of reading them.

  // Of a follower: what its total is divided by afterwards, if anything, and whether that total is
  // NaN where the leader is minus infinity.
  ir::Expr divisor = nullptr;
  bool needs_finite_leader = false;
};

// Nothing if no choice of axes suits a sweep.
std::optional<Tiled> tile(const Definition& definition, const Matrices& matrices);

// Takes expressions from the operation's variables to the sweep's, or the other way. Then the
// column's axis stands for the segment.
ir::Rewriter into_sweep(const Tiled& tiled, Context& context);
ir::Rewriter out_of_sweep(const Tiled& tiled, const Shape& domain, Context& context);

// Whether the registers and shared memory of one sweep can hold all this.
bool fits(const ir::Sweep& sweep);

}  // namespace kiln::passes
