// Statements for each element that a thread has of a tile.
#pragma once

#include <functional>

#include "codegen/gpu/kernel.h"
#include "codegen/gpu/sweeps/tile.h"
#include "codegen/print/sweep_frame.h"

namespace kiln::codegen {

// One axis of a tile, with where it lies in the matrix.
struct TileAxis {
  Share share;
  ir::Expr start = nullptr;
  Extent extent;
};

// An element's place on such an axis.
struct Place {
  ir::Expr own = nullptr;  // Among the thread's elements.
  ir::Expr in_tile = nullptr;
  ir::Expr exact = nullptr;    // In the matrix, whose end it may be past.
  ir::Expr clamped = nullptr;  // Never past the end, so it can be read.
  // A bool, or null if it always holds. It is the same for all lanes if `is_even`.
  ir::Expr exists = nullptr;
  bool is_even = true;
};

class TileThreads {
 public:
  using Statements = std::vector<ir::Statement>;

  TileThreads(const ir::Sweep& sweep, GpuTile tile, Printer& printer);

  // Of the lanes from `first` on, in a tile that starts at `start` and has `length`.
  Place place(ir::Expr own, ir::Expr first, ir::Expr lane, int width, ir::Expr start,
              int64_t length, Extent extent);

  // Runs the statements for each of the thread's places on an axis, or on two. The last one's
  // groups are vectors. With `skips_missing`, no statement runs for a place past an end.
  void for_each(const TileAxis& axis, const std::function<Statements(const Place&)>& make);
  void for_each(const TileAxis& outer, const TileAxis& inner,
                const std::function<Statements(const Place&, const Place&)>& make,
                bool skips_missing = false);
  // An unrolled loop over a new variable.
  [[nodiscard]] Printer::Scope open_unrolled(int slot, int64_t count, ir::Expr& variable);
  void run(const Statements& statements, int width);
  void barrier() { print.out.line("{}", print.unit.dialect.barrier); }

  // `value` where the place exists.
  ir::Expr masked(const Place& place, ir::Expr value, ir::Expr otherwise);
  ir::Expr zero_if_missing(const Place& place, ir::Expr value);
  // Stores a sink's result for the row, with the variable in `slot` at `position`.
  ir::Statement result(ir::Expr destination, ir::Expr value, const Place& row, int slot,
                       ir::Expr position);
  // The element for a row and one of `across` columns, of an array of the thread's.
  ir::Expr cell(ir::BufferId array, const Place& row, ir::Expr column, int across);

  const ir::Sweep& sweep;
  const GpuTile tile;
  Printer& print;
  ir::Program& program;
  ir::Expressions& expressions;
  SweepFrame frame;
  SharedMemory shared;
  const TileAxis rows, columns;

 private:
  Place single(const TileAxis& axis, ir::Expr own);
  Place vector(const TileAxis& axis, ir::Expr group);
};

}  // namespace kiln::codegen
