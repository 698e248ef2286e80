// What the runtime needs of the processor that it is built for. With vector_sort/, this is all the
// code that differs between x86-64 and Arm.
#pragma once

#include "base/processors.h"

namespace kiln::runtime::cpu {

#if defined(__x86_64__)

// The best that this machine runs. These tests ask the processor for each feature, and the system
// whether it saves the registers.
inline const Processor& detect_processor() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v4")) return processor_named("x86-64-v4");
  if (__builtin_cpu_supports("x86-64-v3")) return processor_named("x86-64-v3");
  return processor_named(__builtin_cpu_supports("x86-64-v2") ? "x86-64-v2" : "x86-64");
}

// One turn of a loop that waits for another core.
inline void pause_briefly() { __builtin_ia32_pause(); }

// All that `body` calls is inlined here, and so gets these instructions.
template <typename Body>
[[gnu::target("avx512f,avx512dq,avx512vl,avx2,fma"), gnu::flatten]] void with_avx512(Body& body) {
  body.template operator()<64>();
}
template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(Body& body) {
  body.template operator()<32>();
}

template <typename Body>
void with_vectors_of(int bytes, Body& body) {
  if (bytes == 64) return with_avx512(body);
  if (bytes == 32) return with_avx2(body);
  body.template operator()<16>();
}

#elif defined(__aarch64__)

inline const Processor& detect_processor() { return processor_named("aarch64"); }

// On most cores `yield` takes no time, while this takes about as long as x86's pause.
inline void pause_briefly() { asm volatile("isb"); }

template <typename Body>
[[gnu::flatten]] void with_vectors_of(int /*bytes*/, Body& body) {
  body.template operator()<16>();
}

#else
#error "Kiln runs on x86-64 and aarch64. See docs/extending.md."
#endif

inline const Processor& host_processor() {
  static const Processor& processor = detect_processor();
  return processor;
}

}  // namespace kiln::runtime::cpu
