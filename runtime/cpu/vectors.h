// Kiln's own routines are written once over a vector's size, and built for each level of processor.
#pragma once

#include "runtime/cpu/architecture.h"

namespace kiln::runtime::cpu {

template <typename T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

inline int widest_vector_bytes() { return host_processor().vector_bytes; }

// Calls body.operator()<widest_vector_bytes()>().
template <typename Body>
void with_widest_vectors(Body body) {
  with_vectors_of(widest_vector_bytes(), body);
}

}  // namespace kiln::runtime::cpu
