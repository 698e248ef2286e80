// The CUDA driver, opened and initialised on first need.
#pragma once

#include <cuda.h>

#include <memory>
#include <optional>

#include "base/shared_library.h"

namespace kiln::runtime::cuda {

// The driver's CUDA version, as 13010 for 13.1. A Device error if it cannot run Kiln's code.
int checked_version(const SharedLibrary& library);

constexpr const char* kDriverName = "libcuda.so.1";

// What lets a graph repeat its body without the host.
struct ConditionalNodes {
  const SharedLibrary& library;
  KILN_IMPORT(cuGraphAddNode);
  KILN_IMPORT(cuGraphConditionalHandleCreate);
  KILN_IMPORT(cuStreamBeginCaptureToGraph);
  KILN_IMPORT(cuStreamEndCapture);
};

struct Driver {
  SharedLibrary library{{kDriverName}, "install NVIDIA's driver, or choose another device"};
  const int version = checked_version(library);  // By cuDriverGetVersion.
  KILN_IMPORT(cuInit);
  KILN_IMPORT(cuGetErrorName);
  KILN_IMPORT(cuGetErrorString);
  KILN_IMPORT(cuDeviceGet);
  KILN_IMPORT(cuDeviceGetCount);
  KILN_IMPORT(cuDeviceGetName);
  KILN_IMPORT(cuDeviceGetAttribute);
  KILN_IMPORT(cuDeviceTotalMem);
  KILN_IMPORT(cuDevicePrimaryCtxRetain);
  KILN_IMPORT(cuCtxPushCurrent);
  KILN_IMPORT(cuCtxPopCurrent);
  KILN_IMPORT(cuCtxGetCurrent);
  KILN_IMPORT(cuCtxSynchronize);
  KILN_IMPORT(cuThreadExchangeStreamCaptureMode);
  KILN_IMPORT(cuPointerGetAttribute);
  KILN_IMPORT(cuStreamCreate);
  KILN_IMPORT(cuStreamIsCapturing);
  KILN_IMPORT(cuStreamQuery);
  KILN_IMPORT(cuStreamDestroy);
  KILN_IMPORT(cuStreamSynchronize);
  KILN_IMPORT(cuStreamWaitEvent);
  KILN_IMPORT(cuEventCreate);
  KILN_IMPORT(cuEventDestroy);
  KILN_IMPORT(cuEventRecord);
  KILN_IMPORT(cuEventQuery);
  // The header's name, with _v2, came with CUDA 12.8. Both take the same arguments.
  decltype(&::cuEventElapsedTime) cuEventElapsedTime =
      library.function<decltype(&::cuEventElapsedTime)>(version >= 12080 ? "cuEventElapsedTime_v2"
                                                                         : "cuEventElapsedTime");
  KILN_IMPORT(cuMemAlloc);
  KILN_IMPORT(cuMemFree);
  KILN_IMPORT(cuMemPoolCreate);
  KILN_IMPORT(cuMemPoolGetAttribute);
  KILN_IMPORT(cuMemPoolSetAttribute);
  KILN_IMPORT(cuMemPoolTrimTo);
  KILN_IMPORT(cuMemAllocFromPoolAsync);
  KILN_IMPORT(cuMemFreeAsync);
  KILN_IMPORT(cuMemHostAlloc);
  KILN_IMPORT(cuMemFreeHost);
  KILN_IMPORT(cuMemHostRegister);
  KILN_IMPORT(cuMemHostUnregister);
  KILN_IMPORT(cuMemcpyHtoDAsync);
  KILN_IMPORT(cuMemcpyDtoHAsync);
  KILN_IMPORT(cuMemcpyAsync);
  KILN_IMPORT(cuMemsetD8Async);
  KILN_IMPORT(cuModuleLoadData);
  KILN_IMPORT(cuModuleUnload);
  KILN_IMPORT(cuModuleGetFunction);
  KILN_IMPORT(cuFuncGetAttribute);
  KILN_IMPORT(cuFuncSetAttribute);
  KILN_IMPORT(cuLaunchKernel);
  KILN_IMPORT(cuLaunchCooperativeKernel);
  KILN_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  KILN_IMPORT(cuMemsetD32Async);
  KILN_IMPORT(cuGraphCreate);
  KILN_IMPORT(cuGraphDestroy);
  KILN_IMPORT(cuGraphAddKernelNode);
  KILN_IMPORT(cuGraphInstantiate);
  KILN_IMPORT(cuGraphExecDestroy);
  KILN_IMPORT(cuGraphExecKernelNodeSetParams);
  KILN_IMPORT(cuGraphLaunch);

  // The functions came with CUDA 12.3, and the PTX of while_graph.cc with 12.4.
  const std::optional<ConditionalNodes> conditional_nodes =
      version >= 12040 ? std::optional(ConditionalNodes{library}) : std::nullopt;
};

// A Device error if there is no driver or GPU, or if CUDA was started before a fork.
const Driver& driver();

// Throws unless `result` is success. `action` completes "could not ...".
void check(CUresult result, const char* action);

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// While another library captures a CUDA graph, a call that allocates or waits, on any thread, would
// ruin the capture. In this scope the thread is exempt, which is sound because Kiln works only in
// streams that are not being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange_(&mode_); }

 private:
  decltype(Driver::cuThreadExchangeStreamCaptureMode) exchange_ =
      driver().cuThreadExchangeStreamCaptureMode;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Makes a context current for a scope, and then leaves the thread's as it was.
class Current {
 public:
  explicit Current(CUcontext context) { check(driver().cuCtxPushCurrent(context), "enter CUDA"); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    pop_(&popped);
  }

 private:
  decltype(Driver::cuCtxPopCurrent) pop_ = driver().cuCtxPopCurrent;
  RelaxedCapture relaxed_;
};

// Whether the driver was started by an ancestor of this process.
bool is_inherited();

// For destructors, which may run in a forked child or after the driver has shut down. There it
// does nothing, as nothing is left to release.
template <typename Action>
void release_in(CUcontext context, Action action) noexcept {
  if (is_inherited() || driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) return;
  const RelaxedCapture relaxed;
  action();
  driver().cuCtxPopCurrent(&context);
}

// Shared ownership of a handle, which `destroy` releases in `context`.
template <typename Object, typename Destroy>
std::shared_ptr<Object> own(CUcontext context, Object* handle, Destroy destroy) {
  return {handle, [=](Object* object) { release_in(context, [&] { destroy(object); }); }};
}

}  // namespace kiln::runtime::cuda
