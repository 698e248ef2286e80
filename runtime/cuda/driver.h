// The CUDA driver, opened and initialised on first need.
#pragma once

#include <cuda.h>

#include <memory>

#include "base/shared_library.h"

namespace kiln::runtime::cuda {

struct Driver {
  SharedLibrary library{{"libcuda.so.1"}, "install NVIDIA's driver, or choose another device"};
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
  KILN_IMPORT(cuStreamCreate);
  KILN_IMPORT(cuStreamDestroy);
  KILN_IMPORT(cuStreamSynchronize);
  KILN_IMPORT(cuStreamWaitEvent);
  KILN_IMPORT(cuEventCreate);
  KILN_IMPORT(cuEventDestroy);
  KILN_IMPORT(cuEventRecord);
  KILN_IMPORT(cuEventSynchronize);
  KILN_IMPORT(cuMemAlloc);
  KILN_IMPORT(cuMemFree);
  KILN_IMPORT(cuMemPoolCreate);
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
  KILN_IMPORT(cuLaunchKernel);
  KILN_IMPORT(cuGraphCreate);
  KILN_IMPORT(cuGraphDestroy);
  KILN_IMPORT(cuGraphAddKernelNode);
  KILN_IMPORT(cuGraphInstantiate);
  KILN_IMPORT(cuGraphExecDestroy);
  KILN_IMPORT(cuGraphExecKernelNodeSetParams);
  KILN_IMPORT(cuGraphLaunch);
  // Drivers before CUDA 12.8 have only this first version, which cuda.h hides behind a macro.
  CUresult (*elapsed_time)(float* milliseconds, CUevent start, CUevent end) =
      library.function<decltype(elapsed_time)>("cuEventElapsedTime");
};

// A Device error if there is no driver or GPU, or if CUDA was started before a fork.
const Driver& driver();

// Throws unless `result` is success. `action` completes "could not ...".
void check(CUresult result, const char* action);

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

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
};

// Whether the driver was started by an ancestor of this process.
bool is_inherited();

// For destructors, which may run in a forked child or after the driver has shut down. There it
// does nothing, as nothing is left to release.
template <typename Action>
void release_in(CUcontext context, Action action) noexcept {
  if (is_inherited() || driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) return;
  action();
  driver().cuCtxPopCurrent(&context);
}

// Shared ownership of a handle, which `destroy` releases in `context`.
template <typename Object, typename Destroy>
std::shared_ptr<Object> own(CUcontext context, Object* handle, Destroy destroy) {
  return {handle, [=](Object* object) { release_in(context, [&] { destroy(object); }); }};
}

}  // namespace kiln::runtime::cuda
