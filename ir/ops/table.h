// The table of primitives: one row for each Op. Derivatives are in ir/transforms/rules.cc.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace kiln::ir {

class Checker;

// Of an op with several results, which Result nodes pick out.
struct ResultRules {
  size_t (*count)(const Node& node);  // 0 for a routine that has just one, and is itself a value.
  Type (*type)(const Graph& graph, const Node& node, size_t position);
};

struct OpInfo {
  Op op;
  std::string_view name;
  // Checks a node and gives its type. A node with several results has none.
  Type (*infer)(const Checker& checker);
  // Rough cycles to compute it, for choices that affect only speed.
  double (*work)(const Graph& graph, const Node& node);
  Attributes attributes;     // Of the struct that the op takes.
  std::string_view extents;  // Their keyword in the printed form, if it has any.
  const ResultRules* results = nullptr;
  uint8_t bodies = 0;
  bool has_reduction = false;
  bool is_view = false;   // It moves no data, and vanishes into its readers' indices.
  bool can_fail = false;  // It may raise in a call, so it must not run unless the program says so.
  bool is_called = true;  // The printed form has it as a call of its name, which the parser reads.
};

const OpInfo& info(Op op);
// That of all the live nodes.
double work_of(const Graph& graph);
// One that `is_called`.
std::optional<Op> find_op(std::string_view name);
// Of Op::Routine: the lengths of the row's `sizes`, and the batch axes.
Shape routine_sizes(const Graph& graph, const Node& node);
Shape routine_batch(const Graph& graph, const Node& node);
inline bool is_view(Op op) { return info(op).is_view; }

}  // namespace kiln::ir
