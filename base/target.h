// What the compiler needs to know about a device. All of it is part of the cache key.
#pragma once

#include <string>

#include "kiln/device.h"

namespace kiln {

struct Target {
  Device device;
  // CPU: "x86-64", "x86-64-v2" to "x86-64-v4", or "aarch64". CUDA: "sm_90". OpenCL: the names and
  // versions of the platform, device and driver.
  std::string architecture;
  bool has_fma = true;

  // CPU only.
  int vector_bytes = 16;
  bool has_vector_math = true;  // libmvec of glibc 2.35 or later.

  // CUDA and OpenCL only.
  int multiprocessors = 1;  // OpenCL's compute units.
  int max_block = 1024;
  int shared_bytes = 48 * 1024;  // What a block may declare statically.
  int max_parameters = 500;      // Of eight bytes each.
  bool has_f64 = true;
  bool has_atomics64 = true;
  // Whether barriers may lie under a condition that the whole block shares. PoCL adds barriers of
  // its own to loops, and can then lose stores. Only the compiler asks, so a module does not store
  // this.
  bool has_conditional_barriers = true;
  // These are not stored either.
  bool has_tensor_cores = false;    // For doubles and both halves.
  bool has_vector_atomics = false;  // That add four floats.
  // Whether four warps can multiply halves together, by an operand that stays in shared memory.
  bool has_warpgroups = false;

  bool operator==(const Target&) const = default;
};

}  // namespace kiln
