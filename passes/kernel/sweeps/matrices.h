// Finds the large arrays of a block that could be computed wherever they are read.
#pragma once

#include <set>
#include <unordered_map>

#include "passes/kernel/operation.h"

namespace kiln::passes {

// An operation of the block, or the loops that a library's product stands for.
struct Definition {
  enum class Role : uint8_t {
    Stored,
    Outgrown,  // A map that is much larger than what it reads. Any reader may compute it for
               // itself.
    // The rest are matrices: they exist only inside sweeps.
    Recomputed,  // A map, or a short reduction written out.
    Source,      // A long reduction.
  };

  bool is_matrix() const { return role >= Role::Recomputed; }
  ir::BufferId buffer() const { return operation->destination->buffer(); }

  const Operation* operation = nullptr;
  size_t item = 0;
  bool is_product = false;
  bool needs_sweep = false;  // Whether there is no other way to run it.
  bool is_whole = false;     // Whether it alone gives its buffer each element, and cannot fail.
  int readers = 0;

  Role role = Role::Stored;
  double leaf_size = 0;  // Of the largest array that it is computed from in the end.
  bool reads_matrix = false, reads_source = false;
};

class Matrices {
 public:
  // With `is_forced`, any array counts as large.
  Matrices(const Block& block, Context& context, bool is_forced);

  // Gives each definition its role, anew.
  void classify();
  // Rules out that the buffer is a matrix.
  void store(ir::BufferId buffer);

  // Of the buffer that is loaded, if one operation gives all of it.
  const Definition* definition_of(ir::Expr load) const;
  // Replaces the loads that `is_wanted` accepts by their definitions, and so on within those.
  // Nothing if the result would be too large for a sweep.
  ir::Expr expanded(ir::Expr value,
                    const std::function<bool(const Definition&, ir::Expr load)>& is_wanted) const;
  // The definition's value for the element that is loaded, at one step of its reduced axis.
  ir::Expr value_at(const Definition& definition, ir::Expr load, ir::Expr step) const;

  double size_of(const Shape& shape) const;
  double size_of(ir::BufferId buffer) const {
    return size_of(context.program.buffers[buffer].shape);
  }
  Device device_of(const Definition& definition) const {
    return context.target(*definition.operation).device;
  }

  Context& context;
  const bool is_forced;
  std::vector<Definition> definitions;  // In the block's order.

 private:
  bool gives_whole_buffer(const Operation& operation) const;
  Definition::Role role_of(const Definition& definition) const;

  std::unordered_map<ir::BufferId, size_t> by_buffer_;
  std::set<ir::BufferId> stored_;
};

// Of a Reduce with one reduced axis; otherwise 0.
Extent reduced_length(const Operation& operation);

}  // namespace kiln::passes
