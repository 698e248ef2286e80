#include "runtime/cuda/gpu.h"

#include <sys/mman.h>

#include <bit>

#include "base/fail.h"
#include "runtime/cuda/stream_queue.h"

namespace kiln::runtime::cuda {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int kStatusesAtOnce = 256;

class Cubin : public Program {
 public:
  Cubin(const Gpu& gpu, const format::Unit& unit) : context_(gpu.context()) {
    const Current current(context_);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, unit.binary.c_str()), "load a module's CUDA code");
    module_ = own(context_, module, [stream = gpu.stream()](CUmodule loaded) {
      driver().cuStreamSynchronize(stream);
      driver().cuModuleUnload(loaded);
    });
  }

  void* entry(const std::string& name) override {
    const Current current(context_);
    CUfunction function = nullptr;
    check(driver().cuModuleGetFunction(&function, module_.get(), name.c_str()), "find a kernel");
    return function;
  }

 private:
  CUcontext context_;
  std::shared_ptr<CUmod_st> module_;
};

CUcontext retain_primary_context(CUdevice device) {
  CUcontext context = nullptr;
  check(driver().cuDevicePrimaryCtxRetain(&context, device), "open the GPU");
  return context;
}

// A pool of Kiln's own, so that keeping freed memory changes nothing for other libraries.
CUmemoryPool create_pool(CUcontext context, CUdevice device) {
  const Current current(context);
  int supported = 0;
  driver().cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device);
  if (supported == 0) return nullptr;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  CUmemoryPool pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "create a memory pool");
  cuuint64_t keep = ~cuuint64_t{0};
  check(driver().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep),
        "set up the memory pool");
  return pool;
}

CUstream create_stream(CUcontext context) {
  const Current current(context);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return stream;
}

}  // namespace

// The caches come after all that can throw, since they may never be destroyed.
Gpu::Gpu(Target target, CUdevice device)
    : Context(std::move(target)),
      context_(retain_primary_context(device)),
      stream_(create_stream(context_)),
      pool_(create_pool(context_, device)),
      blocks_({this->target().device.name(), [this](int64_t size) { return acquire_block(size); },
               [this](void* block, int64_t) { release_block(block); }, 4 * kMiB, 256 * kMiB}),
      pinned_({"pinned host memory", [this](int64_t size) { return acquire_pinned(size); },
               [this](void* block, int64_t size) { release_pinned(block, size); }, 1024 * kMiB,
               1024 * kMiB}) {
  pinned_.set_limit(2048 * kMiB);
}

std::shared_ptr<Program> Gpu::load(const format::Unit& unit) {
  return std::make_shared<Cubin>(*this, unit);
}

std::unique_ptr<Queue> Gpu::new_queue() { return std::make_unique<StreamQueue>(*this); }

void* Gpu::acquire_block(int64_t bytes) {
  const Current current(context_);
  CUdeviceptr address = 0;
  const CUresult result = pool_ != nullptr
                              ? driver().cuMemAllocFromPoolAsync(&address, bytes, pool_, stream_)
                              : driver().cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocate GPU memory");
  return std::bit_cast<void*>(address);
}

void Gpu::release_block(void* block) {
  release_in(context_, [&] {
    if (pool_ != nullptr) {
      driver().cuMemFreeAsync(device_address(block), stream_);
    } else {
      driver().cuMemFree(device_address(block));
    }
  });
}

// Results live in this memory, so a forked child must inherit it, which it would not if the driver
// had allocated it.
void* Gpu::acquire_pinned(int64_t bytes) {
  const Current current(context_);
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, bytes, MADV_HUGEPAGE);
  if (driver().cuMemHostRegister(block, bytes, CU_MEMHOSTREGISTER_PORTABLE) != CUDA_SUCCESS) {
    munmap(block, bytes);
    return nullptr;
  }
  madvise(block, bytes, MADV_DOFORK);
  return block;
}

void Gpu::release_pinned(void* block, int64_t bytes) {
  release_in(context_, [&] { driver().cuMemHostUnregister(block); });
  munmap(block, bytes);
}

Memory Gpu::allocate_for_download(int64_t bytes) {
  if (bytes > StreamQueue::kLargestStaged && bytes <= 512 * kMiB) {
    try {
      return pinned_.allocate(bytes);
    } catch (const Error& error) {
      // Ordinary memory serves too, only more slowly.
      if (error.kind() != ErrorKind::OutOfMemory) throw;
    }
  }
  return Context::allocate_for_download(bytes);
}

void Gpu::trim() {
  blocks_.trim();
  pinned_.trim();
  const Current current(context_);
  check(driver().cuStreamSynchronize(stream_), "wait for the GPU");
  if (pool_ != nullptr) check(driver().cuMemPoolTrimTo(pool_, 0), "trim the memory pool");
}

void Gpu::order_streams(void* first, void* then) {
  if (first == then) return;
  const Current current(context_);
  const auto event = new_event();
  check(driver().cuEventRecord(event.get(), static_cast<CUstream>(first)), "order two streams");
  check(driver().cuStreamWaitEvent(static_cast<CUstream>(then), event.get(), 0),
        "order two streams");
}

std::shared_ptr<CUevent_st> Gpu::new_event(unsigned flags) const {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create an event");
  return own(context_, event, driver().cuEventDestroy);
}

Memory Gpu::allocate_mapped(int64_t bytes) const {
  void* block = nullptr;
  check(
      driver().cuMemHostAlloc(&block, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
      "allocate pinned memory");
  return own(context_, block, driver().cuMemFreeHost);
}

Memory Gpu::new_status() {
  std::unique_lock lock(status_mutex_);
  if (free_statuses_.empty()) {
    std::vector<format::Status*> fresh;
    if (dropped_statuses_.size() >= kStatusesAtOnce) fresh.swap(dropped_statuses_);
    lock.unlock();
    Memory page;
    if (fresh.empty()) {
      page = allocate_mapped(kStatusesAtOnce * sizeof(format::Status));
      auto* first = static_cast<format::Status*>(page.get());
      for (int i = 0; i < kStatusesAtOnce; ++i) fresh.push_back(first + i);
    } else {
      check(driver().cuStreamSynchronize(stream_), "wait for the GPU");
    }
    lock.lock();
    if (page) status_pages_.push_back(std::move(page));
    free_statuses_.insert(free_statuses_.end(), fresh.begin(), fresh.end());
  }
  format::Status* status = free_statuses_.back();
  free_statuses_.pop_back();
  lock.unlock();
  *status = {};
  return {status, [this](format::Status* dropped) {
            const std::lock_guard guard(status_mutex_);
            dropped_statuses_.push_back(dropped);
          }};
}

}  // namespace kiln::runtime::cuda
