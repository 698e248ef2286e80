// One contraction of a sweep: its operands go chunk by chunk from global memory through registers
// to shared memory, and each thread reduces its own part of the tile in registers. The next chunk
// is on its way while the threads work on the last.
#pragma once

#include "codegen/gpu/sweeps/threads.h"

namespace kiln::codegen {

class GpuContraction {
 public:
  // These declare its arrays.
  GpuContraction(const ir::Sweep::Source& source, const Stage& stage, TileThreads& threads);
  GpuContraction(const ir::Sweep::Sink& sink, const Stage& stage, TileThreads& threads);

  // Once for a task, before any tile.
  void load_kept_operands();
  // Fetches the first chunk of the tile whose columns start there.
  void start(ir::Expr left) { fetch(left, threads_.expressions.number(0)); }
  // `start_next`, if given, is printed where it best overlaps the work. `at_row` gives the term's
  // other parts.
  void print(const std::function<void()>& start_next,
             const std::function<ir::Rewriter(const Place& row)>& at_row);

  // Where a sink's left operand goes.
  ir::Expr left_element(size_t operand, const Place& row, const Place& column);
  // Its total for a row, and a column or step of its depth.
  ir::Expr total(const Place& row, const Place& other) {
    return threads_.cell(totals_, row, other.own, other_.share.each);
  }
  const TileAxis& other() const { return other_; }

 private:
  struct Operand {
    const Panel* panel;
    ir::BufferId shared;
    ir::BufferId fetched = -1;  // Unless it is computed in place.
    std::string packed;         // In its place, for halves: the name of an array of vectors.
    int width = 1;
    int64_t steps = 1;
  };

  GpuContraction(const ir::Sweep::Contraction& contraction, const Stage& stage, bool is_source,
                 TileThreads& threads);
  // Whether the terms past the end must be made zeros, since all of a chunk is summed.
  bool needs_zeros() const { return stage_.is_plain_product; }
  bool uses_warpgroups() const { return !right_.empty() && right_[0].panel->is_in_bands; }
  Operand declare(const Panel& panel, bool is_fetched);
  ir::Expr element(const Operand& operand, ir::Expr outer, ir::Expr inner);
  ir::Expr inner_start(ir::Expr left, ir::Expr chunk);
  void move(const Operand& operand, ir::Expr left, ir::Expr chunk, bool into_registers);
  void repack(const Operand& operand, ir::Expr step, ir::BufferId lanes, bool packs);
  std::vector<const Operand*> passing() const;
  void fetch(ir::Expr left, ir::Expr chunk);
  void stash(ir::Expr chunk);
  void reduce(ir::Expr chunk, const std::function<ir::Rewriter(const Place&)>& at_row);
  void reduce_in_threads(ir::Expr chunk, ir::BufferId sums,
                         const std::function<ir::Rewriter(const Place&)>& at_row);
  // These are in tensor_cores.cc.
  void multiply_doubles(ir::Expr chunk);
  void multiply_halves();
  void multiply_in_warpgroups();
  std::string left_matrices(int64_t pair, ir::Expr step);
  std::string load_matrices(const Operand& operand, ir::Expr outer, ir::Expr inner, bool is_left);
  std::string sums_of(ir::Expr pair, ir::Expr group);

  const ir::Sweep::Contraction& contraction_;
  const Stage& stage_;
  const bool is_source_;
  TileThreads& threads_;
  ir::Expressions& expressions_;
  TileAxis other_;
  Extent terms_, chunks_;
  ir::BufferId totals_ = -1;
  ir::BufferId own_left_ = -1;  // Of a sink of halves, which keeps it in registers.
  std::vector<Operand> left_, right_;
};

// Declares the panel as a pointer into shared memory.
ir::BufferId declare_panel(const Panel& panel, TileThreads& threads);

}  // namespace kiln::codegen
