#include "runtime/cuda/neighbours.h"

#include "base/fail.h"
#include "runtime/cuda/cuda.h"
#include "runtime/cuda/gpu.h"

namespace kiln::runtime::cuda {
namespace {

Gpu& gpu_of(Device device) {
  ensure(device.backend == Backend::Cuda, "only CUDA devices are shared with other libraries");
  return static_cast<Gpu&>(context(device));
}

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "find the current context");
  return context;
}

}  // namespace

bool has_current_context() { return current_context() != nullptr; }

Device device_holding(const void* address) {
  int ordinal = 0;
  check(driver().cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                       device_address(address)),
        "find the GPU that holds an array");
  return {Backend::Cuda, ordinal};
}

bool is_in_private_context(Device device) {
  CUcontext primary = gpu_of(device).context();
  return has_current_context() && current_context() != primary;
}

void wait_for_everyone(Device device) {
  Gpu& gpu = gpu_of(device);
  gpu.await_loops();
  if (is_in_private_context(device)) {
    check(driver().cuCtxSynchronize(), "wait for the current context");
  }
  const Current current(gpu.context());
  check(driver().cuCtxSynchronize(), "wait for the GPU");
}

bool is_capturing(Device device, void* stream) {
  const Current current(gpu_of(device).context());
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status);
  // The default stream would wait for a blocking one that is being captured.
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  check(result, "query a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void refuse_capture() {
  fail(ErrorKind::Device,
       "a CUDA graph is being captured, and Kiln's work cannot be part of it: call Kiln before or "
       "after the capture");
}

void order_streams(Device device, void* first, void* then) {
  if (first == then) return;
  Gpu& gpu = gpu_of(device);
  if (first != gpu.stream() && is_capturing(device, first)) refuse_capture();
  const Current current(gpu.context());
  // A captured stream may not wait for an event from outside its graph, so the host waits.
  if (then != gpu.stream() && is_capturing(device, then)) {
    gpu.synchronize(static_cast<CUstream>(first));
    return;
  }
  const auto event = gpu.new_event();
  check(driver().cuEventRecord(event.get(), static_cast<CUstream>(first)), "order two streams");
  check(driver().cuStreamWaitEvent(static_cast<CUstream>(then), event.get(), 0),
        "order two streams");
}

}  // namespace kiln::runtime::cuda
