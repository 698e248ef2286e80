#include "runtime/cuda/stream_queue.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/log.h"
#include "runtime/cpu/memory.h"
#include "runtime/cuda/library.h"
#include "runtime/cuda/neighbours.h"
#include "runtime/cuda/while_graph.h"
#include "runtime/interrupt.h"

namespace kiln::runtime::cuda {
namespace {

constexpr int64_t kStagingBytes = int64_t{2} << 20;
constexpr int64_t kChunkBytes = int64_t{8} << 20;
constexpr size_t kLongestRun = 256;
// The driver queues about a thousand launches, and then makes the next one block.
constexpr size_t kMostBehindALoop = 512;

}  // namespace

StreamQueue::StreamQueue(Gpu& gpu) : Queue(gpu), gpu_(gpu), launcher_(gpu.context()) {
  gpu_.await_loops();
  const Current current(gpu_.context());
  event_ = gpu_.new_event();
  staging_ = gpu_.allocate_mapped(kStagingBytes);
}

// Memory is allocated and freed in the order of the GPU's own stream. So a caller's stream waits
// for that before it uses anything, and that waits for the caller's before anything is freed.
void StreamQueue::begin(void* stream) {
  driver();  // Refuses a forked child before it touches the parent's pinned memory.
  stream_ = stream != nullptr ? static_cast<CUstream>(stream) : gpu_.stream();
  behind_ = stream_ != gpu_.stream();
  if (behind_ && is_capturing(gpu_.target().device, stream_)) refuse_capture();
  has_long_loop_ = false;
  if (idle_) staged_ = 0;
  idle_ = false;
  mapped_ = 0;
  mapped_in_use_ = false;
  if (staged_ > kStagingBytes / 2) wait();
}

void StreamQueue::end() {
  flush();
  if (!idle_ && stream_ != gpu_.stream()) {
    const Current current = enter();
    order(stream_, gpu_.stream());
  }
  if (has_long_loop_ && !idle_) gpu_.may_be_looping = true;
  scratch_.clear();
  reused_ = {};
}

void StreamQueue::await_loops() {
  if (!(has_long_loop_ || gpu_.may_be_looping) || !is_interruptible()) return;
  wait();
  idle_ = false;
}

void StreamQueue::order(CUstream first, CUstream then) {
  check(driver().cuEventRecord(event_.get(), first), "order two streams");
  check(driver().cuStreamWaitEvent(then, event_.get(), 0), "order two streams");
}

CUstream StreamQueue::side_stream() {
  if (!side_stream_) {
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    side_stream_ = own(gpu_.context(), stream, driver().cuStreamDestroy);
  }
  return side_stream_.get();
}

Current StreamQueue::enter() {
  flush();
  idle_ = false;
  return Current(gpu_.context());
}

void StreamQueue::flush() {
  if (!behind_ && launcher_.waiting() == 0) return;
  const Current current(gpu_.context());
  if (behind_) order(gpu_.stream(), stream_);
  behind_ = false;
  launcher_.send(stream_, !is_recording_);
}

bool StreamQueue::repeat(const void* condition, void* status, const std::function<void()>& trip) {
  if (!driver().conditional_nodes) {
    log_detail("a while loop stays with the host: the driver is older than CUDA 12.4");
    return false;
  }
  if (libraries_) workspace_ = allocate(Site::kWorkspaceBytes);
  const Current current = enter();
  CUstream own_stream = stream_;
  std::shared_ptr<CUgraphExec_st> graph;
  const auto stop_recording = [&] {
    stream_ = own_stream;
    is_recording_ = false;
    launcher_.clear();
    scratch_.push_back(std::move(workspace_));
  };
  try {
    graph = make_while_graph(gpu_, side_stream(), condition, status, [&] {
      stream_ = side_stream();
      is_recording_ = true;
      trip();
      flush();
    });
  } catch (const Error& error) {
    stop_recording();
    if (error.kind() != ErrorKind::Device) throw;
    log_detail("a while loop stays with the host: {}", error.what());
    return false;
  } catch (...) {
    stop_recording();
    throw;
  }
  stop_recording();
  claim_loops(*static_cast<format::Status*>(status));
  has_long_loop_ = mapped_in_use_ = true;
  check(driver().cuGraphLaunch(graph.get(), stream_), "launch a CUDA graph");
  gpu_.may_be_looping = true;
  wait();
  scratch_.pop_back();
  return true;
}

void StreamQueue::wait() {
  if (idle_) return;
  const Current current = enter();
  // An interrupt unwinds the stack that downloads may be bound for.
  std::optional<Uninterruptible> shield;
  if (downloads_directly_) shield.emplace();
  try {
    gpu_.synchronize(stream_);
  } catch (...) {
    deliveries_.clear();
    throw;
  }
  idle_ = true;
  has_long_loop_ = downloads_directly_ = false;
  unawaited_launches_ = 0;
  for (const Delivery& delivery : deliveries_) {
    std::memcpy(delivery.to, delivery.from, delivery.bytes);
  }
  deliveries_.clear();
  staged_ = mapped_;
}

// One who has only asked for staged downloads need not wait for the work of others.
void StreamQueue::abandon() {
  deliveries_.clear();
  if (mapped_in_use_ || downloads_directly_) wait();
}

Memory StreamQueue::allocate(int64_t bytes) {
  behind_ = stream_ != gpu_.stream();
  return gpu_.allocate(bytes);
}

void* StreamQueue::scratch(int64_t bytes) {
  scratch_.push_back(allocate(bytes));
  flush();
  return scratch_.back().get();
}

void* StreamQueue::reused_scratch(int64_t bytes) {
  if (bytes > reused_.second) reused_ = {scratch(bytes), bytes};
  return reused_.first;
}

void* StreamQueue::stage(int64_t bytes) {
  const int64_t size = (bytes / 256 + 1) * 256;
  if (bytes > kLargestStaged || staged_ + size > kStagingBytes) return nullptr;
  staged_ += size;
  return static_cast<char*>(staging_.get()) + staged_ - size;
}

void* StreamQueue::map(int64_t bytes) {
  void* address = stage(bytes);
  if (address != nullptr) mapped_ = staged_;
  return address;
}

bool StreamQueue::is_mapped(const void* address) const {
  return device_address(address) - device_address(staging_.get()) < kStagingBytes;
}

void StreamQueue::launch(LoadedCode& code, void* entry, const format::Launch& launch,
                         const Frame& frame, void* status) {
  if (!is_recording_ && ++unawaited_launches_ > kMostBehindALoop) await_loops();
  if (launch.can_stop) claim_loops(*static_cast<format::Status*>(status));
  has_long_loop_ |= launch.can_stop;
  idle_ = false;
  mapped_in_use_ = true;
  if (launch.is_cooperative) flush();
  launcher_.add(code, static_cast<CUfunction>(entry), frame(launch.grid), launch.block);
  for (const int buffer : launch.buffers) {
    launcher_.add_argument(device_address(frame.buffers[buffer]));
  }
  for (const int symbol : launch.symbols) launcher_.add_argument(frame.symbols[symbol]);
  if (launch.can_fail) launcher_.add_argument(device_address(status));
  if (launch.is_cooperative) {
    const Current current(gpu_.context());
    launcher_.send_cooperatively(stream_, device_address(frame.buffers[launch.buffers.back()]),
                                 gpu_.target().multiprocessors);
  }
  if (launcher_.waiting() == kLongestRun) flush();
}

void StreamQueue::call_library(LoadedCode* code, const format::LibraryCall& call,
                               const Frame& frame) {
  const Current current = enter();
  mapped_in_use_ = true;
  cuda::call_library(libraries_,
                     {*this, gpu_.toolkit(), gpu_.context(), stream_, code, workspace_.get()}, call,
                     frame);
}

void StreamQueue::launch_custom(const CustomLaunch& launch) {
  const Current current = enter();
  mapped_in_use_ = true;
  const auto [x, y, z, block_x, block_y, block_z, shared] = launch.sizes;
  if (shared > 0) gpu_.allow_shared_memory(static_cast<CUfunction>(launch.entry), shared);
  check(driver().cuLaunchKernel(static_cast<CUfunction>(launch.entry), x, y, z, block_x, block_y,
                                block_z, shared, stream_,
                                const_cast<void**>(launch.addresses().data()), nullptr),
        "launch a kernel");
}

// Either side may be mapped host memory, so the driver is left to tell from the addresses.
void StreamQueue::copy(void* to, const void* from, int64_t bytes) {
  const Current current = enter();
  mapped_in_use_ = true;
  check(driver().cuMemcpyAsync(device_address(to), device_address(from), bytes, stream_),
        "copy on the GPU");
}

void StreamQueue::upload(void* to, const void* from, int64_t bytes) {
  if (is_mapped(to)) {
    if (mapped_in_use_) wait();
    std::memcpy(to, from, bytes);
    return;
  }
  const Current current = enter();
  if (void* staged = stage(bytes)) {
    std::memcpy(staged, from, bytes);
    check(driver().cuMemcpyHtoDAsync(device_address(to), staged, bytes, stream_), "upload");
  } else {
    upload_in_chunks(to, from, bytes);
  }
}

// While one chunk crosses the bus the other is filled, and other callers' kernels go on running.
void StreamQueue::upload_in_chunks(void* to, const void* from, int64_t bytes) {
  await_loops();
  if (!chunks_) chunks_ = gpu_.allocate_mapped(2 * kChunkBytes);
  CUstream stream = side_stream();
  order(stream_, stream);
  for (int64_t done = 0; done < bytes; done += kChunkBytes) {
    const int64_t size = std::min(kChunkBytes, bytes - done);
    char* chunk = static_cast<char*>(chunks_.get()) + done % (2 * kChunkBytes);
    cpu::copy_memory(chunk, static_cast<const char*>(from) + done, size);
    if (done > 0) check(driver().cuStreamSynchronize(stream), "upload");
    check(driver().cuMemcpyHtoDAsync(device_address(to) + done, chunk, size, stream), "upload");
  }
  check(driver().cuStreamSynchronize(stream), "upload");
}

void StreamQueue::download(void* to, const void* from, int64_t bytes) {
  if (is_mapped(from)) {
    wait();
    std::memcpy(to, from, bytes);
    return;
  }
  const Current current = enter();
  // Into memory that is not pinned, each copy would wait on its own.
  void* staged = stage(bytes);
  if (staged == nullptr && !deliveries_.empty()) {
    wait();  // An earlier download to the same place must not arrive later.
    idle_ = false;
  }
  if (staged == nullptr) await_loops();
  downloads_directly_ |= staged == nullptr;
  check(driver().cuMemcpyDtoHAsync(staged != nullptr ? staged : to, device_address(from), bytes,
                                   stream_),
        "download");
  if (staged != nullptr) deliveries_.push_back({to, staged, bytes});
}

Memory StreamQueue::new_status(bool /*can_stop*/) {
  const Current current(gpu_.context());
  return gpu_.new_status();
}

format::Status StreamQueue::read_status(const void* status) {
  wait();
  return *static_cast<const format::Status*>(status);
}

double StreamQueue::time(const std::function<void()>& work) {
  const Current current = enter();
  const auto start = gpu_.new_event(CU_EVENT_DEFAULT);
  const auto stop = gpu_.new_event(CU_EVENT_DEFAULT);
  check(driver().cuEventRecord(start.get(), stream_), "start a timer");
  work();
  flush();
  check(driver().cuEventRecord(stop.get(), stream_), "stop a timer");
  gpu_.synchronize(stream_);
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "read a timer");
  return milliseconds / 1000.0;
}

}  // namespace kiln::runtime::cuda
