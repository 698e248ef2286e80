// A 128-bit hash (XXH3) for keys and checksums. It finds accidents, not forgeries.
#pragma once

#include <string>
#include <string_view>

namespace kiln {

inline constexpr size_t kDigestLength = 32;

// In hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace kiln
