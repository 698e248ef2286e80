// The oracle of the tests: runs a graph one element at a time, sharing no code with the compiler.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "tests/reference/tensor.h"

namespace kiln::reference {

struct Interpretation {
  std::vector<Tensor> outputs;
  // False if rounding could have changed a branch, a trip count, a size or the result of a check.
  // The outputs then hold one possible result, and their ranges allow anything.
  bool is_decided = true;
};

// One tensor for each input, by position. Devices are ignored. A bad index or a failed check throws
// the kind of Error that a compiled module would.
// With `relaxed`, the ranges also hold whatever that option allows.
Interpretation interpret(const ir::Graph& graph, std::vector<Tensor> inputs, bool relaxed = false);

}  // namespace kiln::reference
