// Keeps freed blocks of memory for reuse, and holds their total under a limit.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/fork.h"

namespace kiln::runtime {

// get() is a host address, a CUdeviceptr or a cl_mem, and is never null.
using Memory = std::shared_ptr<void>;

struct MemoryUse {
  int64_t in_use = 0, cached = 0, peak = 0;  // Bytes; `peak` is that of `in_use`.
  int64_t limit = std::numeric_limits<int64_t>::max();
};

// Thread-safe. It must live until the process ends.
class BlockCache {
 public:
  struct Source {
    std::string name;                                   // For errors.
    std::function<void*(int64_t bytes)> acquire;        // Null if there is no room.
    std::function<void(void*, int64_t bytes)> release;  // Must not throw.
    int64_t largest_cached;                             // Larger blocks go straight back.
    int64_t capacity;                                   // The most to keep unused.
  };

  explicit BlockCache(Source source) : source_(std::move(source)) {}

  // An OutOfMemory error if there is no room even with nothing cached.
  Memory allocate(int64_t bytes);

  MemoryUse use();
  void set_limit(int64_t bytes);
  // Gives back the least recently used blocks until at most `bytes` are cached.
  void trim(int64_t bytes = 0);
  void reset_peak();

 private:
  struct Bin {
    std::vector<void*> blocks;
    uint64_t last_use = 0;
  };

  // Sets `size` to that of the block, or if there is none, to that of the one to acquire.
  void* take(int64_t& size);
  void* acquire(int64_t size);
  void put_back(void* block, int64_t size);

  const Source source_;
  ForkSafeMutex mutex_;
  std::map<int64_t, Bin> bins_;             // By size.
  std::map<int64_t, int64_t> first_sizes_;  // By class.
  uint64_t clock_ = 0;
  MemoryUse use_;
};

}  // namespace kiln::runtime
