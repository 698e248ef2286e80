#include "runtime/cpu/library.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/cpu/convolution.h"
#include "runtime/cpu/fourier.h"
#include "runtime/cpu/openblas.h"
#include "runtime/cpu/sort.h"
#include "runtime/cpu/spectra.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cpu {
namespace {

// The values that the CBLAS standard gives its enumerators.
constexpr int kRowMajor = 101, kPlain = 111, kTransposed = 112, kUpper = 121, kLower = 122;
constexpr int kGeneralDiagonal = 131, kUnitDiagonal = 132, kLeft = 141;

template <typename T>
struct Blas {
  using Gemm = void (*)(int layout, int op_a, int op_b, int m, int n, int k, T alpha, const T* a,
                        int lead_a, const T* b, int lead_b, T beta, T* c, int lead_c);
  using Trsm = void (*)(int layout, int side, int triangle, int op, int diagonal, int m, int n,
                        T alpha, const T* a, int lead_a, T* b, int lead_b);
  using Potrf = void (*)(const char* triangle, const int* n, T* a, const int* lead, int* info,
                         size_t triangle_length);
  using Getrf = void (*)(const int* m, const int* n, T* a, const int* lead, int* pivots, int* info);

  static const Blas& get() {
    static const Blas kInstance;
    return kInstance;
  }

  OpenBlas& library = OpenBlas::get();
  const std::string letter = sizeof(T) == 4 ? "s" : "d";
  Gemm gemm = library.function<Gemm>("cblas_" + letter + "gemm");
  Trsm trsm = library.function<Trsm>("cblas_" + letter + "trsm");
  Potrf potrf = library.function<Potrf>(letter + "potrf_");
  Getrf getrf = library.function<Getrf>(letter + "getrf_");
};

// The rows and columns of the result to take at once. For a product of middling size two pools of
// threads would only get in each other's way, so it is cut into tiles that OpenBLAS does not
// spread.
std::pair<int, int> tile_of(const MatmulShape& shape) {
  const double size = 1.0 * shape.m * shape.n * shape.k;
  if (size <= kLargestSerialProduct || size > 32.0 * kLargestSerialProduct || shape.k > 512)
    return {shape.m, shape.n};
  const int area = kLargestSerialProduct / shape.k;
  const auto even = [](int length, int most) {
    const int pieces = (length + most - 1) / most;
    return std::min((length + 8 * pieces - 1) / (8 * pieces) * 8, most);
  };
  const int columns =
      even(shape.n, std::max(static_cast<int>(std::sqrt(area)), area / shape.m) / 8 * 8);
  return {even(shape.m, std::max(area / columns / 8 * 8, 8)), columns};
}

template <typename T>
void matmul(const Operands<T>& operands) {
  const MatmulShape shape(operands);
  T* c = operands.buffer(2);
  if (shape.stride_c == 0 || shape.k == 0) {
    std::fill_n(c, shape.batch * shape.stride_c, T{0});
    return;
  }
  const auto gemm = Blas<T>::get().gemm;
  const auto [rows, columns] = tile_of(shape);
  const int across = (shape.n + columns - 1) / columns,
            tiles = (shape.m + rows - 1) / rows * across;
  for_each_matrix(shape.batch * tiles, 1.0 * rows * columns * shape.k, [&](int64_t task) {
    const int64_t i = task / tiles;
    const int top = static_cast<int>(task % tiles) / across * rows,
              left = static_cast<int>(task % across) * columns;
    const T* a = operands.buffer(0) + i * shape.stride_a +
                 int64_t{top} * (shape.transpose_a ? 1 : shape.lead_a);
    const T* b = operands.buffer(1) + i * shape.stride_b +
                 int64_t{left} * (shape.transpose_b ? shape.lead_b : 1);
    gemm(kRowMajor, shape.transpose_a ? kTransposed : kPlain,
         shape.transpose_b ? kTransposed : kPlain, std::min(rows, shape.m - top),
         std::min(columns, shape.n - left), shape.k, 1, a, shape.lead_a, b, shape.lead_b, 0,
         c + i * shape.stride_c + int64_t{top} * shape.n + left, shape.n);
  });
}

// LAPACK is column-major, so it sees the lower triangle as the upper.
template <typename T>
void cholesky(const Operands<T>& operands, int n) {
  const int64_t area = int64_t{n} * n;
  const auto potrf = Blas<T>::get().potrf;
  for_each_matrix(operands.batch(), 1.0 * n * n * n, [&](int64_t i) {
    const T* a = operands.buffer(0) + i * area;
    T* factor = operands.buffer(1) + i * area;
    for (int64_t row = 0; row < n; ++row) {
      std::fill_n(std::copy_n(a + row * n, row + 1, factor + row * n), n - row - 1, T{0});
    }
    int info = 0;
    potrf("U", &n, factor, &n, &info, 1);
    // A NaN anywhere reaches the last element, but not every LAPACK reports it.
    if (info != 0 || std::isnan(factor[area - 1])) std::fill_n(factor, area, T{NAN});
  });
}

// Solves in place for `size` rows of `x`, with the triangle that starts at `a`. OpenBLAS multiplies
// twice as fast as it solves, so halving leaves most of the work to products.
template <typename T>
void solve_rows(const Operands<T>& operands, const T* a, T* x, int size) {
  constexpr int kLargestWhole = 48;
  const Blas<T>& blas = Blas<T>::get();
  const int n = operands.size(1), k = operands.size(2);
  const bool is_lower = operands.flag(0);
  if (size <= kLargestWhole || k < 16) {
    blas.trsm(kRowMajor, kLeft, is_lower ? kLower : kUpper, kPlain,
              operands.flag(1) ? kUnitDiagonal : kGeneralDiagonal, size, k, 1, a, n, x, k);
    return;
  }
  const int top = (size / 2 + 7) / 8 * 8;
  const auto [first, second] = is_lower ? std::pair(0, top) : std::pair(top, 0);
  const int first_size = is_lower ? top : size - top;
  solve_rows(operands, a + int64_t{first} * (n + 1), x + int64_t{first} * k, first_size);
  blas.gemm(kRowMajor, kPlain, kPlain, size - first_size, k, first_size, -1,
            a + int64_t{second} * n + first, n, x + int64_t{first} * k, k, 1,
            x + int64_t{second} * k, k);
  solve_rows(operands, a + int64_t{second} * (n + 1), x + int64_t{second} * k, size - first_size);
}

template <typename T>
void triangular_solve(const Operands<T>& operands, int n) {
  const int k = operands.size(2);
  if (k == 0) return;
  for_each_matrix(operands.batch(), 1.0 * n * n * k, [&](int64_t i) {
    T* x = operands.buffer(2) + i * n * k;
    std::copy_n(operands.buffer(1) + i * n * k, int64_t{n} * k, x);
    solve_rows(operands, operands.buffer(0) + i * n * n, x, n);
  });
}

template <typename T>
void transpose_in_place(T* matrix, int64_t n) {
  constexpr int64_t kTile = 16;
  for (int64_t left = 0; left < n; left += kTile) {
    for (int64_t row = left; row < n; ++row) {
      for (int64_t column = left; column < std::min(left + kTile, row); ++column) {
        std::swap(matrix[row * n + column], matrix[column * n + row]);
      }
    }
  }
}

template <typename T>
void lu(const Operands<T>& operands, int n) {
  const int64_t area = int64_t{n} * n;
  const auto getrf = Blas<T>::get().getrf;
  std::vector<int> pivots(operands.batch() * n);
  for_each_matrix(operands.batch(), 1.0 * n * n * n, [&](int64_t i) {
    T* packed = operands.buffer(1) + i * area;
    std::copy_n(operands.buffer(0) + i * area, area, packed);
    int info = 0;
    transpose_in_place(packed, n);
    getrf(&n, &n, packed, &n, &pivots[i * n], &info);
    transpose_in_place(packed, n);
    int64_t* rows = operands.template buffer<int64_t>(2) + i * n;
    std::iota(rows, rows + n, 0);
    for (int row = 0; row < n; ++row) {
      std::swap(rows[row], rows[std::clamp(pivots[i * n + row], 1, n) - 1]);
    }
  });
}

// Calls `routine` with the operands in the call's dtype, unless there is nothing to compute.
template <typename Run>
void on_floats(const format::LibraryCall& call, const Frame& frame, Run routine) {
  with_float_operands(call, frame, [&](const auto& operands) {
    if (operands.batch() != 0 && operands.size(1) != 0) routine(operands, operands.size(1));
  });
}

}  // namespace

void call_library(const format::LibraryCall& call, const Frame& frame) {
  switch (call.routine) {
    case Routine::Matmul:
      on_floats(call, frame, [](const auto& operands, int) { matmul(operands); });
      break;
    case Routine::Cholesky:
      on_floats(call, frame, [](const auto& operands, int n) { cholesky(operands, n); });
      break;
    case Routine::TriangularSolve:
      on_floats(call, frame, [](const auto& operands, int n) { triangular_solve(operands, n); });
      break;
    case Routine::Lu:
      on_floats(call, frame, [](const auto& operands, int n) { lu(operands, n); });
      break;
    case Routine::ArgSort:
    case Routine::Sort:
      sort(call, frame);
      break;
    case Routine::Fourier:
    case Routine::RealFourier:
    case Routine::InverseRealFourier:
      transform(call, frame);
      break;
    case Routine::Convolution:
    case Routine::ConvolutionInput:
    case Routine::ConvolutionFilter:
      convolve(call, frame);
      break;
    case Routine::Eigh:
    case Routine::Svd:
    case Routine::Qr:
    case Routine::Eig:
    case Routine::Schur:
    case Routine::Qz:
    case Routine::ReorderSchur:
      factorize(call, frame);
      break;
  }
}

}  // namespace kiln::runtime::cpu
