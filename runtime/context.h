// What a back end implements: a Context for each device, the code loaded on it, and Queues.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <functional>
#include <memory>
#include <string>

#include "runtime/block_cache.h"
#include "runtime/module_format.h"
#include "runtime/spares.h"

namespace kiln::runtime {

// The addresses of a module's buffers and the values of its symbols, in one call.
struct Frame {
  std::vector<void*> buffers;
  std::vector<int64_t> symbols;

  int64_t operator()(Extent extent) const {
    if (extent.is_static()) return extent.factor;
    return apply(Symbol::Kind::Product, extent.factor, symbols[extent.symbol]);
  }
};

// A unit's binary, loaded.
class LoadedCode : public std::enable_shared_from_this<LoadedCode> {
 public:
  virtual ~LoadedCode() = default;
  // A handle that lives as long as the code, for Queue::launch.
  virtual void* entry(const std::string& name) = 0;
};

// CU_STREAM_LEGACY.
inline void* default_cuda_stream() { return std::bit_cast<void*>(uintptr_t{1}); }

// One run of a user's kernel.
struct CustomLaunch {
  struct Argument {
    uint64_t bits;  // An address, or a scalar in its low bytes.
    size_t size;
  };
  void* entry = nullptr;
  std::array<unsigned, 7> sizes{};  // As in format::CustomCall.
  std::vector<Argument> arguments;

  std::vector<const void*> addresses() const {
    std::vector<const void*> list;
    list.reserve(arguments.size());
    for (const Argument& argument : arguments) list.push_back(&argument.bits);
    return list;
  }
};

class Context;

// One caller's work on a device, done in order, and after all that any caller finished asking for.
class Queue {
 public:
  explicit Queue(Context& context) : context_(context) {}
  virtual ~Queue() = default;

  // All other calls come between these two. `stream` is the caller's, or null. After `end`, the
  // device uses no host memory of the caller's, and device memory may be freed.
  virtual void begin(void* /*stream*/) {}
  virtual void end() {}

  virtual Memory allocate(int64_t bytes);
  // Host memory that kernels can address, valid until `end`. Null if there is none to spare.
  virtual void* map(int64_t /*bytes*/) { return nullptr; }

  virtual void launch(LoadedCode& code, void* entry, const format::Launch& launch,
                      const Frame& frame, void* status) = 0;
  virtual void call_library(LoadedCode* code, const format::LibraryCall& call,
                            const Frame& frame) = 0;
  virtual void launch_custom(const CustomLaunch& launch) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  // The host's memory may change as soon as this returns.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  // The host's memory has the data only after `wait`.
  virtual void download(void* to, const void* from, int64_t bytes) = 0;

  // Has the device itself repeat what `trip` asks of this queue, for as long as the bool at
  // `condition` holds and the status is clear. The first trip always runs. If it returns false,
  // nothing has run.
  virtual bool repeat(const void* /*condition*/, void* /*status*/,
                      const std::function<void()>& /*trip*/) {
    return false;
  }

  // Starts the launches that have been held back to be sent together.
  virtual void flush() {}
  // An interrupt can end this early. It then stops the thread's long loops on the device too.
  virtual void wait() {}
  // Returns as soon as the device is done with the caller's memory. Downloads may be left out.
  virtual void abandon() { wait(); }

  // A zeroed format::Status, and its contents once the work so far is done. With `can_stop`, it is
  // one through which Context::stop_loops reaches a launch.
  virtual Memory new_status(bool can_stop);
  virtual format::Status read_status(const void* status);

  // The seconds that the device spends on what `work` asks of this queue.
  virtual double time(const std::function<void()>& work);

  Context& context() const { return context_; }

 private:
  Context& context_;
};

// An open device. It is thread-safe, and lives until the process ends.
class Context {
 public:
  virtual ~Context() = default;

  const Target& target() const { return target_; }
  virtual std::shared_ptr<LoadedCode> load(const format::Unit& unit) = 0;

  virtual BlockCache& pool() = 0;
  // These count, as cached, what a driver's own pool keeps of the blocks given back to it.
  virtual MemoryUse memory_use() { return pool().use(); }
  virtual void set_memory_limit(int64_t bytes) { pool().set_limit(bytes); }
  virtual Memory allocate(int64_t bytes) { return pool().allocate(bytes); }
  // Host memory that this device copies to fastest.
  virtual Memory allocate_for_download(int64_t bytes);
  // Both give all unused memory back to the system. The first also starts the peak afresh.
  void trim() {
    release_unused();
    pool().reset_peak();
  }
  virtual void release_unused() { pool().trim(); }

  // The CUcontext and CUstream, or the cl_context and cl_command_queue, that Kiln works in.
  virtual void* native_context() const { return nullptr; }
  virtual void* native_stream() const { return nullptr; }

  // Ends the long loops that this thread has started here, where the device allows. Their calls
  // fail.
  virtual void stop_loops() {}
  // Waits for all work so far, as a destructor must. An interrupt stops the thread's long loops,
  // but is thrown only once the wait is over.
  void finish();

  // Whether a long loop may be in the device's queue. If so, a call to the driver that blocks
  // should come after a Queue::wait, which can be interrupted.
  std::atomic<bool> may_be_looping = false;

 protected:
  explicit Context(Target target) : target_(std::move(target)) {}

 private:
  friend class Lease;
  virtual std::unique_ptr<Queue> new_queue() = 0;

  const Target target_;
  Spares<Queue> queues_;
};

// A queue of a context, begun. Without `end`, as when an error unwinds, the destructor waits for
// the device, so declare a lease after the host memory that it touches.
class Lease {
 public:
  Lease() = default;
  explicit Lease(Context& context, void* stream = nullptr) { begin(context, stream); }
  Lease(Lease&&) = default;
  ~Lease() { abandon(); }

  void begin(Context& context, void* stream);
  void end();
  void abandon() noexcept;
  Queue& operator*() const { return *queue_; }
  Queue* operator->() const { return queue_.get(); }

 private:
  std::unique_ptr<Queue> queue_;
};

// Copies between the memories of two queues' devices, and counts a transfer if they differ. Data
// for the host from another device is there only after `source.wait()`.
void transfer(Queue& target, void* to, Queue& source, const void* from, int64_t bytes);

// What kiln::stats() reports.
struct Counters {
  std::atomic<int64_t> compiles, cache_hits, launches, transfers, transfer_bytes;
};
Counters& counters();

}  // namespace kiln::runtime
