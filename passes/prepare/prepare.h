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
};

// `is_fixed` has an entry for each input, and `device` is where those live that name none. Gives
// nothing if too few cycles would be saved to be worth compiling a second module.
std::optional<Prepared> prepare(const ir::Graph& graph, const std::vector<bool>& is_fixed,
                                Device device, double least_saving = 2000);

}  // namespace kiln::passes
