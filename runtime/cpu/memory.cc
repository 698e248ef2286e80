#include "runtime/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "runtime/cpu/control_groups.h"
#include "runtime/cpu/thread_pool.h"

namespace kiln::runtime::cpu {
namespace {

constexpr int64_t kLine = 64;
constexpr int64_t kPage = 4096;  // The least: Arm systems also have pages of 16 and 64 KiB.
constexpr int64_t kLargest = int64_t{64} << 10;  // That malloc is sure to keep for reuse.

// Arrays that all began on a page boundary would compete for the same cache sets, so each block
// starts a different number of lines into its first page.
void* map_block(int64_t bytes) {
  void* start =
      mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes + kPage, MADV_HUGEPAGE);
  static std::atomic<uint32_t> blocks = 0;
  return static_cast<char*>(start) + blocks++ * 9 * kLine % kPage;
}

void unmap_block(void* block, int64_t bytes) {
  munmap(static_cast<char*>(block) - reinterpret_cast<uintptr_t>(block) % kPage, bytes + kPage);
}

}  // namespace

BlockCache& large_blocks() {
  static BlockCache* const kInstance = [] {
    const int64_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    const int64_t capacity =
        std::min(machine, read_group_limits().memory_bytes.value_or(machine)) / 4;
    return new BlockCache({"cpu", map_block, unmap_block, capacity, capacity});
  }();
  return *kInstance;
}

Memory allocate_memory(int64_t bytes) {
  if (bytes > kLargest) return large_blocks().allocate(bytes);
  // One allocation holds both the count and the bytes.
  std::shared_ptr<char[]> block = std::make_shared_for_overwrite<char[]>(bytes + kLine);
  char* aligned = block.get() + -reinterpret_cast<uintptr_t>(block.get()) % kLine;
  return {std::move(block), aligned};
}

void copy_memory(void* to, const void* from, int64_t bytes) {
  constexpr int64_t kChunk = int64_t{256} << 10;
  if (bytes < 4 * kChunk) {
    std::memcpy(to, from, bytes);
    return;
  }
  parallel_each((bytes + kChunk - 1) / kChunk, [&](int64_t i) {
    std::memcpy(static_cast<char*>(to) + i * kChunk, static_cast<const char*>(from) + i * kChunk,
                std::min(kChunk, bytes - i * kChunk));
  });
}

}  // namespace kiln::runtime::cpu
