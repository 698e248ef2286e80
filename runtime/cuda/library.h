// Library calls on a GPU: cuBLAS and cuSOLVER, each opened on first need.
#pragma once

#include "runtime/cuda/stream_queue.h"

namespace kiln::runtime::cuda {

// Where a call runs. The context is current, and `code` holds library_kernels().
struct Site {
  StreamQueue& queue;
  CUcontext context;
  CUstream stream;
  LoadedCode* code;
  void* workspace;  // If it is not null, cuBLAS uses it in place of its own.

  static constexpr int64_t kWorkspaceBytes = 32 << 20;
};

// `libraries` keeps the handles, which serve one caller at a time, from one call to the next.
void call_library(std::shared_ptr<Libraries>& libraries, const Site& site,
                  const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cuda
