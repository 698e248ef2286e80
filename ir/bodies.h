// Working with graphs as functions: building loops from them, and running them on other values.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

template <typename T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <typename T>
std::vector<T> part_of(const std::vector<T>& all, size_t first, size_t count = SIZE_MAX) {
  const auto begin = all.begin() + static_cast<std::ptrdiff_t>(first);
  return {begin, begin + static_cast<std::ptrdiff_t>(std::min(count, all.size() - first))};
}

// Follows the live nodes of a graph with a T in place of each value, and gives those of its
// outputs. visit(id, operands) returns one for each result of a node.
template <typename T>
std::vector<T> walk(const Graph& graph, const std::vector<T>& arguments, auto&& visit) {
  const std::vector<bool> is_live = graph.live();
  std::vector<std::vector<T>> results(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_live[id]) continue;
    const Node& node = graph[id];
    if (node.op == Op::Input) {
      results[id] = {arguments[node.position()]};
    } else if (node.op == Op::Result) {
      results[id] = {results[node.operands[0]][node.position()]};
    } else {
      std::vector<T> operands;
      for (const NodeId operand : node.operands) operands.push_back(results[operand][0]);
      results[id] = visit(id, operands);
    }
  }
  std::vector<T> outputs;
  for (const Output& output : graph.outputs) outputs.push_back(results[output.node][0]);
  return outputs;
}

std::vector<Type> types_of(const Values& values);
Values materialized(const kiln::Graph& builder, Values values);

// What a body returns for its carries. A weak number takes the type of the one that it stands for.
Values next_carries(Values next, const Values& carries);
// Adds a Loop or Branch with these bodies, whose captures follow `operands`.
Values emit_with_bodies(const kiln::Graph& builder, Node node, const Values& operands,
                        const Traced& traced);
// `step` gets the carries and a row of each sequence. `count` is empty for LoopKind::While.
Values emit_loop(const kiln::Graph& builder, LoopKind kind, const Shape& count,
                 const Values& carries, const Values& sequences, const Body& step);
// The Measure that makes a row of an Iota the counter of a loop, or null.
const Node* counter_of(const Node& loop, const std::function<const Node&(size_t)>& operand);
const Node* counter_of(const Node& loop, const Values& operands);
// The results of a node if `condition` holds or is undefined, and otherwise zeros.
Values emit_if(const Value& condition, const kiln::Graph& builder, const Node& node,
               const Values& operands);

// function(arguments), traced on fresh values: these differ from each other and from all that the
// function uses from outside, even if the arguments do not.
Values isolated(const kiln::Graph& builder, const Body& function, const Values& arguments);

// The innermost body so far, with these results, and the values that are its inputs.
struct Recorded {
  Graph graph;
  Values inputs;
};
Recorded record(const kiln::Graph& builder, const Values& results);
// The Measure nodes of the innermost body so far.
Values measures(const kiln::Graph& builder);

// `where`, for a condition that has only the leading axes of the values.
Value where_rows(const Value& condition, const Value& chosen, const Value& otherwise);

}  // namespace kiln::ir
