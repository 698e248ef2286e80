// Takes the work that depends only on fixed data out of a graph, to be done once: constant terms,
// index checks, the order of the rows and the layout of narrow matrices.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln::passes {

struct Prepared {
  ir::Graph once;  // Takes the fixed inputs.
  // Takes the other inputs, then an argument for each of `sources`, and gives the graph's outputs.
  ir::Graph each_call;
  std::vector<int> sources;  // Positions among the inputs of `once` followed by its outputs.
  double cycles_saved = 0;   // In each call, roughly.
};

// `is_fixed` has an entry for each input. Nothing, if too little would be saved. `device` is where
// the inputs live that name none.
std::optional<Prepared> prepare(const ir::Graph& graph, const std::vector<bool>& is_fixed, Device device);

}  // namespace kiln::passes
