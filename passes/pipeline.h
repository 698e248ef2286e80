// The graph-to-graph passes, in order.
#pragma once

#include <functional>
#include <string_view>

#include "ir/graph.h"

namespace kiln::passes {

struct Options {
  Device device = Backend::Cpu;  // Of the inputs that name none.
  bool optimize = true;          // Whether the optional passes run.
  bool relaxed = false;
  bool verify = false;  // After each pass.
  bool has_cudnn = false;
  bool has_bfloat16 = true;  // Whether CUDA's libraries multiply it on every GPU of the graph.
};

std::vector<std::string_view> pass_names();

// Called after each of pass_names(), even one that the options turn off.
using Observer = std::function<void(std::string_view pass, const ir::Graph& graph)>;

// The result has symbols of its own. It is placed, all its nodes are live, and it has no indexing
// node, no composite function, and no sort or factorisation but those for a library.
ir::Graph run_pipeline(const ir::Graph& graph, const Options& options,
                       const Observer& observer = {});

}  // namespace kiln::passes
