#include "runtime/block_cache.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"

namespace kiln::runtime {
namespace {

constexpr int64_t kSmallestBlock = 256;
constexpr int64_t kAlwaysKept = int64_t{64} << 20;

// Eight sizes to each power of two. A block serves any smaller request of its class.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return (bytes + step - 1) / step * step;
}

}  // namespace

Memory BlockCache::allocate(int64_t bytes) {
  int64_t size = std::max(bytes, kSmallestBlock);
  void* block = size <= source_.largest_cached ? take(size) : nullptr;
  if (block == nullptr) block = acquire(size);
  return {block, [this, size](void* freed) { put_back(freed, size); }};
}

// A size that never changes wastes nothing. Once a class has seen two, new blocks fill it.
void* BlockCache::take(int64_t& size) {
  const int64_t largest = size_class(size);
  const std::lock_guard lock(mutex_);
  for (auto bin = bins_.lower_bound(size); bin != bins_.end() && bin->first <= largest; ++bin) {
    if (bin->second.blocks.empty()) continue;
    void* block = bin->second.blocks.back();
    bin->second.blocks.pop_back();
    size = bin->first;
    use_.cached -= size;
    use_.in_use += size;
    use_.peak = std::max(use_.peak, use_.in_use);
    return block;
  }
  if (first_sizes_.try_emplace(largest, size).first->second != size) size = largest;
  return nullptr;
}

void* BlockCache::acquire(int64_t size) {
  std::unique_lock lock(mutex_);
  const MemoryUse before = use_;
  if (size > use_.limit - use_.in_use) {
    fail(ErrorKind::OutOfMemory,
         "out of memory on {}: {} bytes more would pass the limit of {}, with {} in use",
         source_.name, size, use_.limit, use_.in_use);
  }
  use_.in_use += size;
  lock.unlock();

  // Changing sizes must not pile up blocks that nobody will ask for again.
  trim(std::min(before.limit - before.in_use - size, std::max(kAlwaysKept, before.peak)));
  void* block = nullptr;
  try {
    block = source_.acquire(size);
    if (block == nullptr) {
      trim();
      block = source_.acquire(size);
    }
    if (block == nullptr) {
      fail(ErrorKind::OutOfMemory, "out of memory on {}: no room for {} bytes, with {} in use",
           source_.name, size, before.in_use);
    }
  } catch (...) {
    lock.lock();
    use_.in_use -= size;
    throw;
  }
  lock.lock();
  use_.peak = std::max({before.peak, use_.peak, use_.in_use});
  return block;
}

void BlockCache::put_back(void* block, int64_t size) {
  std::unique_lock lock(mutex_);
  use_.in_use -= size;
  if (size > source_.largest_cached) {
    lock.unlock();
    source_.release(block, size);
    return;
  }
  Bin& bin = bins_[size];
  bin.blocks.push_back(block);
  bin.last_use = ++clock_;
  use_.cached += size;
  const bool overfull = use_.cached > source_.capacity;
  lock.unlock();
  if (overfull) trim(source_.capacity);
}

void BlockCache::trim(int64_t bytes) {
  std::unique_lock lock(mutex_);
  if (bytes == 0) first_sizes_.clear();
  while (use_.cached > std::max<int64_t>(bytes, 0)) {
    std::erase_if(bins_, [](const auto& entry) { return entry.second.blocks.empty(); });
    const auto oldest = std::ranges::min_element(
        bins_, {}, [](const auto& entry) { return entry.second.last_use; });
    const int64_t size = oldest->first;
    void* block = oldest->second.blocks.back();
    oldest->second.blocks.pop_back();
    use_.cached -= size;
    lock.unlock();
    source_.release(block, size);
    lock.lock();
  }
}

void BlockCache::reset_peak() {
  const std::lock_guard lock(mutex_);
  use_.peak = use_.in_use;
}

MemoryUse BlockCache::use() {
  const std::lock_guard lock(mutex_);
  return use_;
}

void BlockCache::set_limit(int64_t bytes) {
  if (bytes < 0) fail(ErrorKind::Value, "a memory limit cannot be negative, but is {}", bytes);
  std::unique_lock lock(mutex_);
  use_.limit = bytes;
  const int64_t room = bytes - use_.in_use;
  lock.unlock();
  trim(room);
}

}  // namespace kiln::runtime
