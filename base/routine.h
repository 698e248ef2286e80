// The table of library routines: batched operations on dense arrays, which a back end runs whole.
// A row gives an op of the graph its type rule, its printed form and its step in a plan.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string_view>

#include "kiln/device.h"
#include "kiln/dtype.h"

namespace kiln {

// The numbers are stored in modules: append only.
enum class Routine : uint8_t {
  Matmul,           // Lowering makes it, of those Op::Matmul that it does not fuse.
  Cholesky,         // The lower factor, from the lower triangle; all NaN on failure.
  TriangularSolve,  // A zero on the diagonal gives infinities or NaN.
  Lu,               // L and U packed, and `rows`, with a[rows] = L @ U.
  ArgSort,          // Stable and ascending, with NaN last.
  Sort,             // The elements in that order.

  // Over three axes, and not scaled. A complex number is a pair on the last axis.
  Fourier,
  RealFourier,         // h is n / 2 + 1.
  InverseRealFourier,  // It drops the imaginary parts that a real signal cannot have.

  // y[n, g, k, o, p, q] is the sum of w[g, k, c, r, s, t] * x[n, g, c, o * A + r * G - D, ...],
  // where x is zero beyond its ends. The other two are the transposes of that in x and in w.
  Convolution,
  ConvolutionInput,
  ConvolutionFilter,

  // LAPACK's, on transposed matrices whose elements have one part or two. They have no derivative.
  Eigh,   // From the lower triangle: ascending values, and vectors.
  Svd,    // With m >= n: u columns of U, descending values, and the conjugate transpose of V.
  Qr,     // u columns of Q, and a matrix whose upper triangle is R.
  Eig,    // Complex values and vectors.
  Schur,  // T and Z.
  Qz,     // Of two matrices: S, T, Q and Z, and each eigenvalue's numerator and denominator.
  // The same results from the k matrices that Schur or Qz gave, with the eigenvalues first at which
  // the second operand is not zero.
  ReorderSchur,
};

// In each list, the unused entries are empty and come last.
struct RoutineInfo {
  static constexpr size_t kMostFlags = 4;
  using Libraries = std::optional<std::array<std::string_view, 2>>;  // Nothing if it is lacking.

  // An array's own axes are a letter each. They follow the batch axes, which all arrays share.
  // A digit is an axis of that length.
  struct Result {
    std::string_view axes;
    std::optional<DType> dtype;  // By default, that of the operands.
  };

  std::string_view name;
  std::array<std::string_view, 2> operands;
  std::array<Result, 3> results;
  std::string_view sizes;  // The axes whose lengths a call passes, after the size of the batch.
  std::string_view given;  // Those that no operand has. They are the extents of the op.
  std::array<std::string_view, kMostFlags> flags;
  bool takes_any_dtype = false;     // But halves and complex ones. If not, it takes f32 and f64.
  bool takes_halves = false;        // Only CUDA's library does; a pass widens them for the others.
  Libraries on_cpu, on_cuda;        // What a back end opens to run it. OpenCL has no routines.
  bool goes_to_host = false;        // On a device that lacks it. If not, a pass writes it out.
  bool needs_cuda_kernels = false;  // Those of runtime/cuda/library_kernels.cc.

  constexpr size_t operand_count() const { return used(operands, std::identity()); }
  constexpr size_t result_count() const { return used(results, &Result::axes); }
  constexpr size_t flag_count() const { return used(flags, std::identity()); }
  constexpr bool takes(DType dtype) const {
    if (is_half(dtype) || is_complex(dtype)) return takes_halves && is_half(dtype);
    return takes_any_dtype ? is_valid(dtype) : dtype == DType::F32 || dtype == DType::F64;
  }
  constexpr bool is_native(Backend backend) const {
    return backend == Backend::Cpu ? on_cpu.has_value() : backend == Backend::Cuda && on_cuda;
  }
  constexpr Libraries on(Backend backend) const {
    if (is_native(backend)) return backend == Backend::Cpu ? on_cpu : on_cuda;
    return goes_to_host ? on_cpu : std::nullopt;
  }

 private:
  static constexpr size_t used(const auto& list, auto text_of) {
    return std::ranges::find(list, std::string_view(), text_of) - list.begin();
  }
};

// The name is empty for a number that is no routine, as a damaged module may hold. The table is a
// switch, so that a missing row fails the build.
constexpr RoutineInfo info(Routine routine) {
  using Names = RoutineInfo::Libraries::value_type;
  constexpr Names kOpenBlas = {"OpenBLAS"}, kCublas = {"cuBLAS"};
  constexpr Names kCusolver = {"cuSOLVER", "cuBLAS"};  // cuSOLVER is linked to cuBLAS.
  constexpr Names kCufft = {"cuFFT"}, kCudnn = {"cuDNN"};
  // Then three strides, three paddings at the start, and three dilations.
  constexpr std::string_view kWindows = "ngckdhwrstopqABCDEFGHI";
  // clang-format off
  switch (routine) {
    case Routine::Matmul:
      // A shared operand is one matrix for the whole batch.
      return {.name = "matmul", .operands = {"mk", "kn"}, .results = {{{"mn"}}}, .sizes = "mnk",
              .flags = {"a_transposed", "b_transposed", "a_shared", "b_shared"},
              .takes_halves = true, .on_cpu = kOpenBlas, .on_cuda = kCublas};
    case Routine::Cholesky:
      return {.name = "cholesky", .operands = {"nn"}, .results = {{{"nn"}}}, .sizes = "n",
              .on_cpu = kOpenBlas, .on_cuda = kCusolver, .needs_cuda_kernels = true};
    case Routine::TriangularSolve:
      return {.name = "triangular_solve", .operands = {"nn", "nk"}, .results = {{{"nk"}}},
              .sizes = "nk", .flags = {"lower", "unit_diagonal"},
              .on_cpu = kOpenBlas, .on_cuda = kCublas, .needs_cuda_kernels = true};
    case Routine::Lu:
      return {.name = "lu", .operands = {"nn"}, .results = {{{"nn"}, {"n", DType::I64}}},
              .sizes = "n", .on_cpu = kOpenBlas, .on_cuda = kCusolver, .needs_cuda_kernels = true};
    case Routine::ArgSort:
      // A GPU sorts by generated kernels.
      return {.name = "argsort", .operands = {"n"}, .results = {{{"n", DType::I64}}}, .sizes = "n",
              .takes_any_dtype = true, .on_cpu = Names()};
    case Routine::Sort:
      return {.name = "sorted", .operands = {"n"}, .results = {{{"n"}}}, .sizes = "n",
              .takes_any_dtype = true, .on_cpu = Names()};
    case Routine::Fourier:
      return {.name = "fourier", .operands = {"abn2"}, .results = {{{"abn2"}}}, .sizes = "abn",
              .flags = {"inverse"}, .on_cpu = Names(), .on_cuda = kCufft};
    case Routine::RealFourier:
      return {.name = "real_fourier", .operands = {"abn"}, .results = {{{"abh2"}}}, .sizes = "abn",
              .given = "h", .on_cpu = Names(), .on_cuda = kCufft};
    case Routine::InverseRealFourier:
      return {.name = "inverse_real_fourier", .operands = {"abh2"}, .results = {{{"abn"}}},
              .sizes = "abn", .given = "n", .on_cpu = Names(), .on_cuda = kCufft,
              .needs_cuda_kernels = true};
    case Routine::Convolution:
      return {.name = "convolution", .operands = {"ngcdhw", "gkcrst"}, .results = {{{"ngkopq"}}},
              .sizes = kWindows, .given = "opqABCDEFGHI", .takes_halves = true, .on_cpu = Names(),
              .on_cuda = kCudnn};
    case Routine::ConvolutionInput:
      return {.name = "convolution_input", .operands = {"gkcrst", "ngkopq"},
              .results = {{{"ngcdhw"}}}, .sizes = kWindows, .given = "dhwABCDEFGHI",
              .takes_halves = true, .on_cpu = Names(), .on_cuda = kCudnn};
    case Routine::ConvolutionFilter:
      return {.name = "convolution_filter", .operands = {"ngcdhw", "ngkopq"},
              .results = {{{"gkcrst"}}}, .sizes = kWindows, .given = "rstABCDEFGHI",
              .takes_halves = true, .on_cpu = Names(), .on_cuda = kCudnn};
    case Routine::Eigh:
      return {.name = "eigh", .operands = {"nnp"}, .results = {{{"n"}, {"nnp"}}}, .sizes = "np",
              .on_cpu = kOpenBlas, .on_cuda = kCusolver, .goes_to_host = true};
    case Routine::Svd:
      return {.name = "svd", .operands = {"nmp"}, .results = {{{"ump"}, {"n"}, {"nnp"}}},
              .sizes = "npmu", .given = "u", .on_cpu = kOpenBlas, .on_cuda = kCusolver,
              .goes_to_host = true};
    case Routine::Qr:
      return {.name = "qr", .operands = {"nmp"}, .results = {{{"ump"}, {"nmp"}}}, .sizes = "npmu",
              .given = "u", .on_cpu = kOpenBlas, .on_cuda = kCusolver, .goes_to_host = true};
    case Routine::Eig:
      return {.name = "eig", .operands = {"nnp"}, .results = {{{"n2"}, {"nn2"}}}, .sizes = "np",
              .on_cpu = kOpenBlas, .goes_to_host = true};
    case Routine::Schur:
      return {.name = "schur", .operands = {"nnp"}, .results = {{{"nnp"}, {"nnp"}}}, .sizes = "np",
              .on_cpu = kOpenBlas, .goes_to_host = true};
    case Routine::Qz:
      return {.name = "qz", .operands = {"2nnp"}, .results = {{{"4nnp"}, {"n2"}, {"np"}}},
              .sizes = "np", .on_cpu = kOpenBlas, .goes_to_host = true};
    case Routine::ReorderSchur:
      return {.name = "reorder_schur", .operands = {"knnp", "n"},
              .results = {{{"knnp"}, {"n2"}, {"np"}}}, .sizes = "npk", .on_cpu = kOpenBlas,
              .goes_to_host = true};
  }
  // clang-format on
  return {};
}

constexpr bool is_valid(Routine routine) { return !info(routine).name.empty(); }

constexpr bool is_fourier(Routine routine) {
  return routine >= Routine::Fourier && routine <= Routine::InverseRealFourier;
}
constexpr bool is_convolution(Routine routine) {
  return routine >= Routine::Convolution && routine <= Routine::ConvolutionFilter;
}

constexpr std::optional<Routine> find_routine(std::string_view name) {
  for (uint8_t number = 0; is_valid(Routine{number}); ++number) {
    if (info(Routine{number}).name == name) return Routine{number};
  }
  return std::nullopt;
}

}  // namespace kiln
