// The vectorised sort takes plain numbers, and is not stable. So positions go into the low bits of
// integer keys; and among values, only zeros and NaNs can be equal and yet differ.
#include "runtime/cpu/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "base/dispatch.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cpu/vector_sort/vector_sort.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cpu {
namespace {

template <typename T>
using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// An unsigned number that orders as NumPy orders `value`: the zeros are equal, and NaN is last.
template <typename T>
uint64_t key_of(T value) {
  constexpr Key<T> kSign = Key<T>{1} << (8 * sizeof(Key<T>) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key<T>>(value + T{0});
    const auto flipped = static_cast<Key<T>>(bits ^ ((0 - bits / kSign) | kSign));
    return std::isnan(value) ? ~Key<T>{0} : flipped;
  } else {
    return static_cast<Key<T>>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// Sorts ascending positions by their keys. Those whose keys differ only in the bits that had to
// make room for a position are then sorted again.
template <typename T>
void sort_positions(const T* x, std::span<uint64_t> order, int position_bits) {
  uint64_t low = 0, high = UINT32_MAX;
  if (sizeof(T) == 8 || position_bits > 31) {
    low = UINT64_MAX, high = 0;
    for (const uint64_t i : order) {
      const uint64_t key = key_of(x[i]);
      low = std::min(low, key), high = std::max(high, key);
    }
  }
  if (low == high) return;
  const int lost = std::max(static_cast<int>(std::bit_width(high - low)) + position_bits - 63, 0);
  for (uint64_t& entry : order) entry |= (key_of(x[entry]) - low) >> lost << position_bits;
  sort_keys(reinterpret_cast<int64_t*>(order.data()), order.size());
  const uint64_t mask = (uint64_t{1} << position_bits) - 1;
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    const uint64_t leading = order[first] | mask;
    do order[end++] &= mask;
    while (end < order.size() && (lost == 0 || order[end] <= leading));
    if (lost > 0 && end > first + 1)
      sort_positions(x, order.subspan(first, end - first), position_bits);
  }
}

// Puts the zeros and the NaNs back in the order in which they came.
template <typename T>
void restore_ties(std::span<const T> x, std::span<T> sorted) {
  const auto is_nan = [](T value) { return std::isnan(value); };
  auto nans = sorted.end();
  if (is_nan(sorted.back())) {
    nans = std::ranges::partition_point(sorted, std::not_fn(is_nan));
    std::ranges::copy_if(x, nans, is_nan);
  }
  // A short search is mostly mispredicted branches, and a count has none.
  if (x.size() <= 128 && std::ranges::count(x, T{0}) < 2) return;
  const auto zeros = std::lower_bound(sorted.begin(), nans, T{0});
  if (zeros != nans && *zeros == 0)
    std::ranges::copy_if(x, zeros, [](T value) { return value == 0; });
}

// `scratch` has a key for each element of a narrow dtype.
template <typename T>
void sort_values(std::span<const T> x, std::span<T> sorted, int32_t* scratch) {
  if constexpr (sizeof(T) < 4) {
    std::ranges::copy(x, scratch);
    sort_keys(scratch, x.size());
    std::transform(scratch, scratch + x.size(), sorted.begin(),
                   [](int32_t key) { return static_cast<T>(key); });
  } else if constexpr (std::is_unsigned_v<T>) {
    const auto flipped = [](T value) { return value ^ (T{1} << (8 * sizeof(T) - 1)); };
    std::ranges::transform(x, sorted.begin(), flipped);
    sort_keys(reinterpret_cast<std::make_signed_t<T>*>(sorted.data()), x.size());
    std::ranges::transform(sorted, sorted.begin(), flipped);
  } else {
    std::ranges::copy(x, sorted.begin());
    sort_keys(sorted.data(), x.size());
    if constexpr (std::is_floating_point_v<T>) restore_ties(x, sorted);
  }
}

}  // namespace

void sort(const format::LibraryCall& call, const Frame& frame) {
  const int64_t batch = frame(call.sizes[0]);
  const int64_t n = frame(call.sizes[1]);
  if (batch == 0 || n == 0) return;
  const int64_t chunks = std::min({batch, batch * n / 4096 + 1, int64_t{thread_count()}});
  const bool is_narrow = call.routine == Routine::Sort && size_of(call.dtype) < 4;
  const Memory scratch = is_narrow ? allocate_memory(chunks * n * 4) : Memory();
  parallel_each(chunks, [&](int64_t chunk) {
    dispatch(call.dtype, [&]<typename T>() {
      const Operands<T> operands(call, frame);
      for (int64_t row = batch * chunk / chunks; row < batch * (chunk + 1) / chunks; ++row) {
        const std::span<const T> x(operands.buffer(0) + row * n, n);
        if (call.routine == Routine::Sort) {
          sort_values(x, std::span(operands.buffer(1) + row * n, n),
                      static_cast<int32_t*>(scratch.get()) + (is_narrow ? chunk * n : 0));
          continue;
        }
        const std::span order(operands.template buffer<uint64_t>(1) + row * n, n);
        std::iota(order.begin(), order.end(), 0);
        sort_positions(x.data(), order, std::bit_width<uint64_t>(n - 1));
      }
    });
  });
}

}  // namespace kiln::runtime::cpu
