// The identity of a graph, for the cache.
#pragma once

#include <array>
#include <map>

#include "ir/graph.h"

namespace kiln::ir {

struct Fingerprint {
  // XXH3, of the live nodes and of the names of the inputs, outputs and dims. It is the same in
  // every process, whatever the graph's name, its origins, or the order its nodes were added in.
  std::array<uint64_t, 2> hash;
  // The origin of each live node, bodies included, in an order that equal hashes share.
  std::vector<int32_t> origins;
  // The callbacks, by position in `origins`. The hash says only which of them are the same.
  std::map<int32_t, std::shared_ptr<const Custom>> closures;
};

Fingerprint fingerprint(const Graph& graph);

// The graph to compile for the cache: each origin is a position in Fingerprint::origins, which
// thus leads from a cached module's checks to the source of any graph with that hash.
Graph with_portable_origins(const Graph& graph);

}  // namespace kiln::ir
