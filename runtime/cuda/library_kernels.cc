#include "runtime/cuda/cuda.h"

namespace kiln::runtime::cuda {

// Each kernel runs its body for every i below `count`, and every parameter takes eight bytes.
std::string_view library_kernels() {
  return R"(
// What cuBLAS and cuSOLVER leave undone.
#define KILN_EACH(i, count) \
  for (long long i = blockIdx.x * 256LL + threadIdx.x; i < count; i += gridDim.x * 256LL)

extern "C" __global__ void kiln_library_pointers(long long count, char** pointers, char* first,
                                                 long long stride) {
  KILN_EACH(i, count) pointers[i] = first + i * stride;
}

extern "C" __global__ void kiln_library_rows(long long count, long long* rows, const int* pivots,
                                             long long n) {
  KILN_EACH(matrix, count) {
    long long* order = rows + matrix * n;
    for (long long row = 0; row < n; ++row) order[row] = row;
    for (long long row = 0; row < n; ++row) {
      const long long other = min(max(pivots[matrix * n + row] - 1LL, 0LL), n - 1);
      const long long held = order[row];
      order[row] = order[other];
      order[other] = held;
    }
  }
}

// Both turn a matrix over, since the libraries are column-major.
#define KILN_LIBRARY_KERNELS(T)                                                                   \
  extern "C" __global__ void kiln_library_transpose_##T(long long count, T* to, const T* from,    \
                                                        long long n) {                            \
    KILN_EACH(i, count) to[i] = from[i - i % (n * n) + i % n * n + i / n % n];                    \
  }                                                                                               \
  extern "C" __global__ void kiln_library_factor_##T(long long count, T* to, const T* from,       \
                                                     const int* info, long long n) {              \
    KILN_EACH(i, count) {                                                                         \
      const long long matrix = i / (n * n), row = i / n % n, column = i % n;                      \
      const T* factor = from + matrix * n * n;                                                    \
      const bool failed = info[matrix] != 0 || factor[n * n - 1] != factor[n * n - 1];            \
      to[i] = failed ? (T)__int_as_float(0x7fc00000) : column > row ? 0 : factor[column * n + row]; \
    }                                                                                             \
  }
KILN_LIBRARY_KERNELS(float)
KILN_LIBRARY_KERNELS(double)
)";
}

}  // namespace kiln::runtime::cuda
