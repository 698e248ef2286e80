// Highway's vectorised quicksort, for the best instruction set that the host has.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::runtime::cpu {

void sort_keys(int64_t* keys, size_t count);

enum class KeyKind : uint8_t { Unsigned, Signed, Float };

// Sorts numbers of that kind by way of their bits. Of floats, -0 comes before 0, and NaN last.
// Returns whether there is a -0 or a NaN.
bool sort_bits(const uint32_t* from, uint32_t* to, size_t count, KeyKind kind);
bool sort_bits(const uint64_t* from, uint64_t* to, size_t count, KeyKind kind);

}  // namespace kiln::runtime::cpu
