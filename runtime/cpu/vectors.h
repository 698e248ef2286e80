// Kiln's own routines are written once over a vector's size, and built for each level of processor.
#pragma once

namespace kiln::runtime::cpu {

template <typename T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

// All that `body` calls is inlined here, and so gets these instructions.
template <typename Body>
[[gnu::target("avx512f,avx512dq,avx512vl,avx2,fma"), gnu::flatten]] void with_avx512(Body& body) {
  body.template operator()<64>();
}
template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(Body& body) {
  body.template operator()<32>();
}

inline int widest_vector_bytes() {
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) return 64;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 32 : 16;
}

// Calls body.operator()<widest_vector_bytes()>().
template <typename Body>
void with_widest_vectors(Body body) {
  const int bytes = widest_vector_bytes();
  if (bytes == 64) return with_avx512(body);
  if (bytes == 32) return with_avx2(body);
  body.template operator()<16>();
}

}  // namespace kiln::runtime::cpu
