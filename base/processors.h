// The processors that host code can be compiled for. Any machine can compile for any of them.
#pragma once

#include <array>
#include <string_view>

#include "base/fail.h"

namespace kiln {

struct ProcessorFamily {
  const char* triple;
  // Whether a module must run without libmvec's functions too, by calling libm for each lane.
  bool may_lack_vector_math;
};

inline constexpr ProcessorFamily kX86{"x86_64-unknown-linux-gnu", false};
// Arm's libmvec came with glibc 2.38, and gained functions in each release after that.
inline constexpr ProcessorFamily kArm{"aarch64-unknown-linux-gnu", true};

struct Processor {
  std::string_view name;
  const ProcessorFamily* family;
  int vector_bytes, vector_registers;
  bool has_fma;                  // And instructions that convert to and from f16.
  std::string_view vector_math;  // How libmvec's names start, for vectors of this size.
  std::array<const char*, 6> clang_flags;
};

// Within a family, each runs the code of those before it.
// clang-format off
inline constexpr auto kProcessors = std::to_array<Processor>({
    {"x86-64",    &kX86, 16, 16, false, "_ZGVb", {"-target-cpu", "x86-64", "-tune-cpu", "generic"}},
    {"x86-64-v2", &kX86, 16, 16, false, "_ZGVb", {"-target-cpu", "x86-64-v2", "-tune-cpu", "generic"}},
    {"x86-64-v3", &kX86, 32, 16, true,  "_ZGVd", {"-target-cpu", "x86-64-v3", "-tune-cpu", "skylake"}},
    {"x86-64-v4", &kX86, 64, 32, true,  "_ZGVe", {"-target-cpu", "x86-64-v4", "-tune-cpu", "icelake-server",
                                                  "-mprefer-vector-width=512"}},
    {"aarch64",   &kArm, 16, 32, true,  "_ZGVn", {"-target-cpu", "generic", "-target-feature", "+neon",
                                                  "-target-abi", "aapcs"}}});
// clang-format on

// Null if there is none of this name.
constexpr const Processor* find_processor(std::string_view name) {
  for (const Processor& processor : kProcessors) {
    if (processor.name == name) return &processor;
  }
  return nullptr;
}

inline const Processor& processor_named(std::string_view name) {
  const Processor* processor = find_processor(name);
  if (processor == nullptr) fail(ErrorKind::Internal, "there is no processor '{}'", name);
  return *processor;
}

}  // namespace kiln
