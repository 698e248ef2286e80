// Seeded random graphs, with arguments for them.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "tests/reference/tensor.h"

namespace kiln::reference {

struct Case {
  ir::Graph graph;
  std::vector<Tensor> inputs;
};

// Every op of the language, on all dtypes and awkward sizes. Indices are in range. Most graphs are
// small, and some have tens of thousands of elements, but never more than `max_elements` a value.
Case random_case(uint64_t seed, int64_t max_elements = 60'000);
// The same, but mostly loops and branches: nested, mapped, and with trips that depend on the data.
Case random_loops(uint64_t seed, int64_t max_elements = 3000);
// Products and distances of all pairs, with the softmaxes, totals and selections that follow them.
Case random_tiles(uint64_t seed, int64_t max_elements = 60'000);

}  // namespace kiln::reference
