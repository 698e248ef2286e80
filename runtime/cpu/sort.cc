#include "runtime/cpu/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "base/dispatch.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cpu {
namespace {

struct Entry {
  uint64_t key;
  int64_t position;
};

// An unsigned number that orders as NumPy orders `value`: the zeros are equal, and NaN is last.
template <typename T>
uint64_t sort_key(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// Each entry's place is the number that come before it, which takes no branch to find.
void count_into(std::span<const Entry> entries, int64_t* order) {
  for (size_t i = 0; i < entries.size(); ++i) {
    size_t place = 0;
    for (size_t j = 0; j < i; ++j) place += entries[j].key <= entries[i].key ? 1 : 0;
    for (size_t j = i + 1; j < entries.size(); ++j)
      place += entries[j].key < entries[i].key ? 1 : 0;
    order[place] = entries[i].position;
  }
}

// Deals the entries into `spare` by the leading bits in which their keys differ, and then sorts
// each bucket. Every level uses up four bits or more, so there are at most sixteen.
void sort_into(std::span<Entry> entries, std::span<Entry> spare, int64_t* order) {
  constexpr size_t kMostCounted = 16;
  constexpr int kMostBits = 11;
  if (entries.size() <= kMostCounted) return count_into(entries, order);
  uint64_t low = UINT64_MAX, high = 0;
  for (const Entry& entry : entries)
    low = std::min(low, entry.key), high = std::max(high, entry.key);
  if (low == high) {
    std::ranges::transform(entries, order, &Entry::position);
    return;
  }
  const int bits = std::min(static_cast<int>(std::bit_width(entries.size())), kMostBits);
  const int shift = std::max(static_cast<int>(std::bit_width(high - low)) - bits, 0);
  std::array<size_t, 1 << kMostBits> room;
  const std::span next(room.data(), ((high - low) >> shift) + 1);
  std::ranges::fill(next, 0);
  for (const Entry& entry : entries) ++next[(entry.key - low) >> shift];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), size_t{0});
  for (const Entry& entry : entries) spare[next[(entry.key - low) >> shift]++] = entry;
  size_t begin = 0;
  for (const size_t end : next) {
    if (end == begin + 1) order[begin] = spare[begin].position;
    if (end > begin + 1) {
      sort_into(spare.subspan(begin, end - begin), entries.subspan(begin, end - begin),
                order + begin);
    }
    begin = end;
  }
}

}  // namespace

void argsort(const format::LibraryCall& call, const Frame& frame) {
  const int64_t batch = frame(call.sizes[0]);
  const int64_t n = frame(call.sizes[1]);
  if (batch == 0 || n == 0) return;
  const int64_t chunks = std::min({batch, batch * n / 2048 + 1, int64_t{thread_count()}});
  const Memory scratch = allocate_memory(2 * chunks * n * int64_t{sizeof(Entry)});
  parallel_each(chunks, [&](int64_t chunk) {
    const std::span entries(static_cast<Entry*>(scratch.get()) + 2 * chunk * n, 2 * n);
    for (int64_t row = batch * chunk / chunks; row < batch * (chunk + 1) / chunks; ++row) {
      dispatch(call.dtype, [&]<typename T>() {
        const T* x = Operands<T>(call, frame).buffer(0) + row * n;
        for (int64_t i = 0; i < n; ++i) entries[i] = {sort_key(x[i]), i};
      });
      sort_into(entries.first(n), entries.last(n),
                Operands<int64_t>(call, frame).buffer(1) + row * n);
    }
  });
}

}  // namespace kiln::runtime::cpu
