// A graph between lowering and fusion: each op is a loop nest over buffers.
#pragma once

#include <variant>
#include <vector>

#include "ir/kernel/program.h"

namespace kiln::passes {

// For each point of `domain`, whose axes are the variables of slots 0, 1, ..., does something with
// `value` at `destination`. Until kernels are assembled, a Load has an index for each axis of its
// buffer.
struct Operation {
  enum class Kind : uint8_t {
    Map,         // Stores it. No two points have the same destination.
    Reduce,      // Reduces it over the `reduced` axes.
    Cumulative,  // Stores its running reduction along the `reduced` axis.
    Scatter,     // Accumulates it into what the buffer holds.
    Check,       // Only computes it.
    // Of the first few in stable order along the last axis, stores it or else `label`. The order is
    // ascending for Minimum. The slot after the domain's is the rank. Only a sweep can do this.
    Select,
  };
  Kind kind = Kind::Map;
  int device_index = 0;
  Shape domain;
  ir::Expr destination = nullptr;
  ir::Expr value = nullptr;
  ir::Reduction reduction = ir::Reduction::Assign;
  ir::Dependence reduced = 0;
  bool overwrites = false;  // Whether it must follow the buffer's earlier writers.
  ir::Expr label = nullptr;

  // The loads in its value and in the index of its destination.
  std::vector<ir::Expr> loads() const;
};

using Axes = std::vector<int>;

bool is_reduced(const Operation& operation, int axis);
Axes axes_of(const Operation& operation);  // Those of length one are left out.
Axes only(const Operation& operation, Axes axes, bool reduced);
Shape shape_of(const Operation& operation, std::span<const int> axes);

// Whether no two points of the domain have the same index: each axis alone drives one entry.
bool is_injective(std::span<const ir::Expr> index, std::span<const ir::Expr> axes);

struct Block;

// A step that fusion does not look into, though it does fuse its bodies.
struct Opaque {
  ir::Step step;
  std::vector<std::vector<Block>> bodies;
  std::vector<ir::BufferId> reads, writes;
  std::optional<Operation> product;  // Of a library's product, the same as loops.
};

using Item = std::variant<Operation, Opaque>;

// Within a block all writes of a buffer come before its reads, so fusion may reorder freely along
// the edges from writers to readers. Nothing moves from one block to another.
struct Block {
  std::vector<Item> items;
};

// Calls `visit` on each block, and then on those of the loops and branches that it still has.
void for_each_block(std::vector<Block>& blocks, const std::function<void(Block&)>& visit);

// The state that the steps of fusion share.
struct Context {
  ir::Expressions& expressions() const { return *program.expressions; }
  const Target& target(const Operation& operation) const {
    return program.targets[operation.device_index];
  }
  int64_t size(const Shape& shape) { return program.estimate(program.symbols.product(shape)); }
  ir::BufferId temporary(DType dtype, Shape shape, int device_index) {
    const ir::BufferId buffer =
        program.add({.dtype = dtype, .shape = std::move(shape), .device_index = device_index});
    escapes.resize(program.buffers.size());
    return buffer;
  }

  ir::Program program;
  // Of each buffer: whether anything but the operations of a single block touches it.
  std::vector<bool> escapes;
  int stages = 0;  // Of all the blocks so far.
};

}  // namespace kiln::passes
