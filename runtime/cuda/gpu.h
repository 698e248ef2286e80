// One GPU: its primary context, the stream that orders all of Kiln's work on it, and its memory.
#pragma once

#include "runtime/context.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/toolkit.h"

namespace kiln::runtime::cuda {

class Gpu : public Context {
 public:
  Gpu(Target target, CUdevice device, const Toolkit& toolkit);

  std::shared_ptr<LoadedCode> load(const format::Unit& unit) override;
  // A block is ready, and is freed, in the order of stream().
  BlockCache& pool() override { return blocks_; }
  Memory allocate_for_download(int64_t bytes) override;
  MemoryUse memory_use() override;
  void set_memory_limit(int64_t bytes) override;
  void release_unused() override;
  void* native_context() const override { return context_; }
  void* native_stream() const override { return stream_; }
  void stop_loops() override;

  CUcontext context() const { return context_; }
  CUstream stream() const { return stream_; }
  // The newest whose libraries run on this GPU and driver.
  const Toolkit& toolkit() const { return toolkit_; }

  // The runtime's one module of PTX, which the driver compiles on first need.
  LoadedCode& own_code(const char* text);

  // Comes before a call to the driver that would block, deaf to interrupts, behind a long loop.
  void await_loops();

  // These need the context to be current.
  // Waits for the stream's work so far, as Queue::wait does.
  void synchronize(CUstream stream);
  // Lets a kernel have that much dynamic shared memory, if the GPU can give it.
  void allow_shared_memory(CUfunction kernel, int64_t bytes) const;
  std::shared_ptr<CUevent_st> new_event(unsigned flags = CU_EVENT_DISABLE_TIMING) const;
  // Pinned host memory, which kernels reach at the same address.
  Memory allocate_mapped(int64_t bytes) const;
  // A zeroed format::Status in mapped memory. It may be dropped while kernels still have it.
  Memory new_status();

 private:
  std::unique_ptr<Queue> new_queue() override;
  void poll(CUstream stream) const;
  int64_t pool_bytes(CUmemPool_attribute which) const;
  void shrink_pool(int64_t bytes);
  void* acquire_block(int64_t bytes);
  void release_block(void* block);
  void* acquire_pinned(int64_t bytes);
  void release_pinned(void* block, int64_t bytes);

  CUdevice device_;
  const Toolkit& toolkit_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUmemoryPool pool_ = nullptr;  // Null if the device has no stream-ordered allocator.
  std::atomic<int64_t> stranded_bytes_ = 0;
  BlockCache blocks_, pinned_;

  ForkSafeMutex code_mutex_;
  std::shared_ptr<LoadedCode> own_code_;

  ForkSafeMutex status_mutex_;
  std::vector<Memory> status_pages_;
  std::vector<format::Status*> free_statuses_;
  std::vector<format::Status*> dropped_statuses_;  // Kernels in the stream may yet write these.
};

}  // namespace kiln::runtime::cuda
