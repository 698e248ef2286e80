#include "runtime/cuda/cuda.h"

namespace kiln::runtime::cuda {

// Each kernel runs its body for every i below `count`, and every parameter takes eight bytes.
std::string_view library_kernels() {
  return R"(
// What the libraries leave undone.
#define KILN_EACH(i, count) \
  for (long long i = blockIdx.x * 256LL + threadIdx.x; i < count; i += gridDim.x * 256LL)

extern "C" __global__ void kiln_library_pointers(long long count, char** pointers, char* first,
                                                 long long stride) {
  KILN_EACH(i, count) pointers[i] = first + i * stride;
}

// cuBLAS leaves a matrix unfinished after a zero pivot, so a block factors such a one again.
template <typename T>
__device__ void kiln_library_factor_again(T* m, const T* a, long long* order, long long n) {
  for (long long i = threadIdx.x; i < n * n; i += 256) m[i] = a[i];
  for (long long i = threadIdx.x; i < n; i += 256) order[i] = i;
  for (long long j = 0; j < n; ++j) {
    __syncthreads();
    long long best = j;
    for (long long i = j + 1; i < n; ++i) {
      if (fabs(m[i * n + j]) > fabs(m[best * n + j])) best = i;
    }
    const T pivot = m[best * n + j];
    __syncthreads();
    for (long long k = threadIdx.x; k <= n; k += 256) {
      if (k == n) {
        const long long held = order[j];
        order[j] = order[best], order[best] = held;
      } else {
        const T held = m[j * n + k];
        m[j * n + k] = m[best * n + k], m[best * n + k] = held;
      }
    }
    __syncthreads();
    for (long long i = j + 1 + threadIdx.x; i < n && pivot != 0; i += 256) {
      const T factor = m[i * n + j] /= pivot;
      for (long long k = j + 1; k < n; ++k) m[i * n + k] -= factor * m[j * n + k];
    }
  }
}

// Stored modules have their own copy of this, which may take only the first four parameters.
extern "C" __global__ void kiln_library_rows(long long count, long long* rows, const int* pivots,
                                             long long n, const int* unfinished, char* factors,
                                             const char* matrices, long long bytes) {
  for (long long matrix = blockIdx.x; matrix < count && unfinished; matrix += gridDim.x) {
    if (unfinished[matrix] == 0) continue;
    const long long first = matrix * n * n;
    long long* order = rows + matrix * n;
    if (bytes == 4) {
      kiln_library_factor_again((float*)factors + first, (const float*)matrices + first, order, n);
    } else {
      kiln_library_factor_again((double*)factors + first, (const double*)matrices + first, order, n);
    }
  }
  KILN_EACH(matrix, count) {
    if (unfinished && unfinished[matrix] != 0) continue;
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

// Copies half a spectrum. Its first plane, and its last if n is even, become those of a real signal,
// since cuFFT leaves the result undefined otherwise.
template <typename Pair>
__device__ void kiln_library_hermitian(long long count, Pair* to, const Pair* from, long long a,
                                       long long b, long long n) {
  const long long h = n / 2 + 1;
  KILN_EACH(i, count) {
    const long long line = count >> 32 ? i / h : (unsigned)i / (unsigned)h, k = i - line * h;
    Pair own = from[i];
    if (k == 0 || 2 * k == n) {
      const long long plane = line / b, first = plane - plane % a;
      const Pair mirror = from[((first + (a - plane % a) % a) * b + (b - line % b) % b) * h + k];
      own.x = own.x / 2 + mirror.x / 2;
      own.y = a * b == 1 ? 0 : own.y / 2 - mirror.y / 2;
    }
    to[i] = own;
  }
}
#define KILN_HERMITIAN(T)                                                                         \
  extern "C" __global__ void kiln_library_hermitian_##T(long long count, T##2* to, T##2* from,    \
                                                        long long a, long long b, long long n) {  \
    kiln_library_hermitian(count, to, from, a, b, n);                                             \
  }
KILN_HERMITIAN(float)
KILN_HERMITIAN(double)
)";
}

}  // namespace kiln::runtime::cuda
