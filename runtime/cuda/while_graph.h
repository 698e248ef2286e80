// A CUDA graph of one conditional node, which repeats its body without asking the host.
#pragma once

#include "runtime/cuda/gpu.h"

namespace kiln::runtime::cuda {

// As Queue::repeat describes, where `trip` puts its work in `stream`, which nothing else may use.
// Needs the context to be current, and the driver to have conditional nodes. A Device error if it
// cannot make such a graph.
std::shared_ptr<CUgraphExec_st> make_while_graph(Gpu& gpu, CUstream stream, const void* condition,
                                                 void* status, const std::function<void()>& trip);

}  // namespace kiln::runtime::cuda
