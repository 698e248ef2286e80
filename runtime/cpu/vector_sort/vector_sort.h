// Highway's vectorised quicksort, for the best instruction set that the host has.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::runtime::cpu {

// For int32_t, int64_t, float and double. NaN comes last. The signs of zeros and the bits of NaNs
// may change.
template <typename Key>
void sort_keys(Key* keys, size_t count);

}  // namespace kiln::runtime::cpu
