// Library calls on a GPU: cuBLAS, cuSOLVER, cuFFT and cuDNN, each opened on first need.
#pragma once

#include "runtime/cuda/stream_queue.h"

namespace kiln::runtime::cuda {

// Where a call runs. The context is current, and `code` holds library_kernels().
struct Site {
  StreamQueue& queue;
  const Toolkit& toolkit;
  CUcontext context;
  CUstream stream;
  LoadedCode* code;
  void* workspace;  // If it is not null, cuBLAS uses it in place of its own.

  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  // Runs one of library_kernels().
  template <typename... Arguments>
  void launch(const std::string& name, int64_t count, Arguments... arguments) const {
    std::array<void*, 1 + sizeof...(Arguments)> addresses{&count,
                                                          static_cast<void*>(&arguments)...};
    launch_with(name, count, addresses.data());
  }
  void launch_with(const std::string& name, int64_t count, void** arguments) const;
  void fill(void* memory, int64_t bytes, uint8_t byte = 0) const;
};

// `libraries` keeps the handles, which serve one caller at a time, from one call to the next.
void call_library(std::shared_ptr<Libraries>& libraries, const Site& site,
                  const format::LibraryCall& call, const Frame& frame);

// Parts of that, in fourier.cc and convolution.cc.
class FourierPlans;
void transform(std::shared_ptr<FourierPlans>& plans, const Site& site,
               const format::LibraryCall& call, const Frame& frame);
class Convolutions;
void convolve(std::shared_ptr<Convolutions>& kept, const Site& site,
              const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cuda
