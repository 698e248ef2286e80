// Other libraries' memory, streams and contexts on a GPU that Kiln shares with them.
#pragma once

#include "kiln/device.h"

namespace kiln::runtime::cuda {

// The GPU that holds a CUdeviceptr.
Device device_holding(const void* address);

// On this thread.
bool has_current_context();

// Whether the thread's current context is another than the GPU's primary one, as under
// pycuda.autoinit. Kiln's stream means nothing there.
bool is_in_private_context(Device device);

// Waits for every stream of the primary context, and of the thread's own if it has one. This ruins
// any capture of a CUDA graph that is under way.
void wait_for_everyone(Device device);

// Whether a CUstream is being captured into a CUDA graph.
bool is_capturing(Device device, void* stream);
// The Device error for work that would be left out of such a graph.
[[noreturn]] void refuse_capture();

// What is asked of the stream `then` from now on waits for all in `first` so far.
void order_streams(Device device, void* first, void* then);

}  // namespace kiln::runtime::cuda
