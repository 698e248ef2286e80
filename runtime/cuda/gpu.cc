#include "runtime/cuda/gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "runtime/cuda/stream_queue.h"
#include "runtime/interrupt.h"

namespace kiln::runtime::cuda {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kPoolChunk = 32 * kMiB;
constexpr int kStatusesAtOnce = 256;

class Cubin : public LoadedCode {
 public:
  Cubin(Gpu& gpu, const format::Unit& unit) : context_(gpu.context()) {
    gpu.await_loops();
    const Current current(context_);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, unit.binary.c_str()), "load a module's CUDA code");
    module_ = own(context_, module, [&gpu](CUmodule loaded) {
      put_off_interrupts([&] { gpu.await_loops(); });
      driver().cuStreamSynchronize(gpu.stream());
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
Gpu::Gpu(Target target, CUdevice device, const Toolkit& toolkit)
    : Context(std::move(target)),
      device_(device),
      toolkit_(toolkit),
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

std::shared_ptr<LoadedCode> Gpu::load(const format::Unit& unit) {
  return std::make_shared<Cubin>(*this, unit);
}

LoadedCode& Gpu::own_code(const char* text) {
  std::unique_lock lock(code_mutex_);
  if (own_code_) return *own_code_;
  lock.unlock();  // Loading waits for long loops, which only their own threads can stop.
  const std::shared_ptr<LoadedCode> loaded = load({.binary = text});
  const std::lock_guard guard(code_mutex_);
  if (!own_code_) own_code_ = loaded;
  return *own_code_;
}

std::unique_ptr<Queue> Gpu::new_queue() { return std::make_unique<StreamQueue>(*this); }

void* Gpu::acquire_block(int64_t bytes) {
  const Current current(context_);
  CUdeviceptr address = 0;
  const CUresult result = pool_ != nullptr
                              ? driver().cuMemAllocFromPoolAsync(&address, bytes, pool_, stream_)
                              : driver().cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    shrink_pool(0);  // The pool keeps all that it took from the GPU while it tried.
    return nullptr;
  }
  check(result, "allocate GPU memory");
  // Freed blocks may have been too scattered to serve, so that the pool grew past its limit.
  if (const int64_t limit = blocks_.use().limit; limit != MemoryUse().limit && pool_ != nullptr) {
    driver().cuMemPoolTrimTo(pool_, limit);
  }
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
  await_loops();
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

int64_t Gpu::pool_bytes(CUmemPool_attribute which) const {
  cuuint64_t bytes = 0;
  if (pool_ != nullptr)
    check(driver().cuMemPoolGetAttribute(pool_, which, &bytes), "query the pool");
  return static_cast<int64_t>(bytes);
}

// The pool can give back a freed block only after the stream has been waited for.
void Gpu::shrink_pool(int64_t bytes) {
  if (pool_bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) <= bytes) return;
  await_loops();
  check(driver().cuStreamSynchronize(stream_), "wait for the GPU");
  check(driver().cuMemPoolTrimTo(pool_, bytes), "trim the memory pool");
}

// The driver's pool takes and gives back whole chunks, so only those count: not what is left beside
// live blocks, nor what the last trim could not free.
MemoryUse Gpu::memory_use() {
  const Current current(context_);
  MemoryUse use = blocks_.use();
  const int64_t reserved = pool_bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
  const int64_t unused = reserved - use.in_use - use.cached - stranded_bytes_;
  use.cached += std::max<int64_t>(unused, 0) / kPoolChunk * kPoolChunk;
  return use;
}

void Gpu::set_memory_limit(int64_t bytes) {
  blocks_.set_limit(bytes);
  if (pool_ == nullptr) return;
  const Current current(context_);
  auto threshold = static_cast<cuuint64_t>(bytes);
  check(driver().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold),
        "limit the memory pool");
  shrink_pool(bytes);
}

void Gpu::release_unused() {
  blocks_.trim();
  const Current current(context_);
  shrink_pool(0);
  pinned_.trim();
  stranded_bytes_ =
      std::max<int64_t>(pool_bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) - blocks_.use().in_use, 0);
}

void Gpu::stop_loops() {
  if (is_inherited()) return;
  const std::lock_guard lock(status_mutex_);
  for (const Memory& page : status_pages_) {
    std::for_each_n(static_cast<format::Status*>(page.get()), kStatusesAtOnce, stop_own_loops);
  }
}

void Gpu::await_loops() {
  if (!may_be_looping || !is_interruptible()) return;
  const Current current(context_);
  synchronize(stream_);
}

void Gpu::synchronize(CUstream stream) {
  const bool was_looping = stream == stream_ && may_be_looping && may_be_looping.exchange(false);
  try {
    if (is_interruptible()) poll(stream);
  } catch (...) {
    if (was_looping) may_be_looping = true;
    stop_loops();
    throw;
  }
  if (!is_interruptible())
    check(driver().cuStreamSynchronize(stream), "finish the work on the GPU");
}

// Other threads may keep the stream busy for ever, so a wait that is not short is for an event.
void Gpu::poll(CUstream stream) const {
  constexpr int kQueriesOfTheStream = 100;
  CUresult result = CUDA_ERROR_NOT_READY;
  for (int i = 0; i < kQueriesOfTheStream && result == CUDA_ERROR_NOT_READY; ++i) {
    result = driver().cuStreamQuery(stream);
  }
  if (result == CUDA_ERROR_NOT_READY) {
    const auto event = new_event();
    check(driver().cuEventRecord(event.get(), stream), "finish the work on the GPU");
    poll_until([&] {
      result = driver().cuEventQuery(event.get());
      return result != CUDA_ERROR_NOT_READY;
    });
  }
  check(result, "finish the work on the GPU");
}

// Always raising the kernel's limit to the GPU's means that threads cannot lower it for each other.
void Gpu::allow_shared_memory(CUfunction kernel, int64_t bytes) const {
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    check(driver().cuFuncGetAttribute(&value, which, kernel), "query a kernel");
    return value;
  };
  if (bytes <= attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) return;
  int most = 0;
  check(driver().cuDeviceGetAttribute(&most, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                                      device_),
        "query a GPU");
  most -= attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  if (bytes > most) {
    fail(ErrorKind::Device, "it asks for {} bytes of shared memory, but {} can give it {}", bytes,
         target().device.name(), most);
  }
  check(driver().cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most),
        "allow a kernel more shared memory");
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
    lock.unlock();
    await_loops();
    lock.lock();
  }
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
