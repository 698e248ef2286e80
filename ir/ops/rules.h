// The type rules that ir/ops/table.cc lists, a file for each family, and what they check with.
#pragma once

#include <span>

#include "ir/ops/table.h"

namespace kiln::ir {

inline Type type_of(const Node& node) { return {node.dtype, node.shape}; }
// What a node with several results has in place of a type. Nothing may read it.
inline Type no_type() { return {DType::Bool, {}}; }

// One node, whose attributes are known to be its op's. A rule that it breaks is the caller's error.
class Checker {
 public:
  static constexpr size_t kAny = SIZE_MAX;

  Checker(const Graph& graph, const Node& node)
      : graph(graph), symbols(*graph.symbols), node(node) {}

  void require(bool holds, std::string_view what, ErrorKind kind = ErrorKind::Value) const;
  void expect(size_t operands, size_t extents = 0) const;
  const Node& operand(size_t position) const;
  size_t rank() const { return operand(0).shape.size(); }

  void check_size(const Shape& shape) const;
  void check_axes(std::span<const int64_t> axes) const;  // Of the first operand.
  void check_reduction(bool may_assign) const;

  const Graph& graph;
  Symbols& symbols;
  const Node& node;
};

// elements.cc
Type infer_input(const Checker& checker);
Type infer_constant(const Checker& checker);
Type infer_iota(const Checker& checker);
Type infer_size(const Checker& checker);
Type infer_pointwise(const Checker& checker);
Type infer_reduce(const Checker& checker);
Type infer_cumulative(const Checker& checker);

// views.cc
Type infer_reshape(const Checker& checker);
Type infer_transpose(const Checker& checker);
Type infer_broadcast(const Checker& checker);
Type infer_slice(const Checker& checker);
Type infer_concatenate(const Checker& checker);

// indexing.cc
Type infer_read(const Checker& checker);
Type infer_update(const Checker& checker);

// matrices.cc
Type infer_matmul(const Checker& checker);
Type infer_routine(const Checker& checker);
Type infer_determinant(const Checker& checker);
extern const ResultRules kRoutineResults;

// control.cc
Type infer_identity(const Checker& checker);
Type infer_check(const Checker& checker);
Type infer_measure(const Checker& checker);
Type infer_loop(const Checker& checker);
Type infer_branch(const Checker& checker);
Type infer_result(const Checker& checker);
Type infer_custom(const Checker& checker);
extern const ResultRules kBodyResults, kCustomResults;

}  // namespace kiln::ir
