// A graph on its way to being two, as the steps of passes/prepare/prepare.h share it.
#pragma once

#include <map>

#include "ir/graph.h"
#include "ir/verify.h"

namespace kiln::passes {

struct Halves {
  ir::Graph once, each_call;
  // For each Input of `each_call` that holds fixed data, its value in `once`. They are not yet
  // listed among the graph's inputs.
  std::map<ir::NodeId, ir::NodeId> held;
};

inline ir::NodeId add_inferred(ir::Graph& graph, ir::Node node) {
  ir::infer(graph, node);
  return graph.add(std::move(node));
}

// The position along `axis`, for each element of `shape`.
ir::NodeId add_positions(ir::Graph& graph, const Shape& shape, size_t axis);
// A vector stretched to `shape`, along `axis`.
ir::NodeId add_spread(ir::Graph& graph, ir::NodeId vector, const Shape& shape, size_t axis);

// Sorts the data by the index of a scatter, if that makes long runs and nothing else sees the
// order. Returns the number of rows, or 0.
int64_t sort_rows(Halves& halves);

}  // namespace kiln::passes
