// The bytes of a module, which are the same in a .kmod file and in the cache. They hold one or
// more variants: the same function, compiled for different targets.
#pragma once

#include <span>
#include <string>

#include "runtime/module_format.h"

namespace kiln::runtime {

inline constexpr uint32_t kFormatVersion = 2;
inline constexpr int64_t kMaxModuleBytes = 900'000'000;  // SQLite holds no more than 10^9.

std::string serialize(std::span<const format::Module> variants);

// The variants are valid, and there is at least one. Bytes that are damaged, or of a newer format,
// are a File error.
std::vector<format::Module> deserialize(std::string_view bytes);

// `payload` behind the header and checksum of this version.
std::string seal(std::string_view payload);

}  // namespace kiln::runtime
