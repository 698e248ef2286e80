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
};

// In each list, the unused entries are empty and come last.
struct RoutineInfo {
  static constexpr size_t kMostFlags = 4;
  using Libraries = std::optional<std::array<std::string_view, 2>>;  // Nothing if it is lacking.

  // An array's own axes are a letter each. They follow the batch axes, which all arrays share.
  struct Result {
    std::string_view axes;
    std::optional<DType> dtype;  // By default, that of the operands.
  };

  std::string_view name;
  std::array<std::string_view, 2> operands;
  std::array<Result, 3> results;
  std::string_view sizes;  // The axes whose lengths a call passes, after the size of the batch.
  std::array<std::string_view, kMostFlags> flags;
  bool takes_any_dtype = false;     // If not, it takes f32 and f64.
  Libraries on_cpu, on_cuda;        // What a back end opens to run it. OpenCL has no routines.
  bool needs_cuda_kernels = false;  // Those of runtime/cuda/library_kernels.cc.

  constexpr size_t operand_count() const { return used(operands, std::identity()); }
  constexpr size_t result_count() const { return used(results, &Result::axes); }
  constexpr size_t flag_count() const { return used(flags, std::identity()); }
  constexpr bool takes(DType dtype) const {
    return takes_any_dtype ? is_valid(dtype) : dtype == DType::F32 || dtype == DType::F64;
  }
  constexpr Libraries on(Backend backend) const {
    return backend == Backend::Cpu ? on_cpu : backend == Backend::Cuda ? on_cuda : std::nullopt;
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
  // clang-format off
  switch (routine) {
    case Routine::Matmul:
      // A shared operand is one matrix for the whole batch.
      return {.name = "matmul", .operands = {"mk", "kn"}, .results = {{{"mn"}}}, .sizes = "mnk",
              .flags = {"a_transposed", "b_transposed", "a_shared", "b_shared"},
              .on_cpu = kOpenBlas, .on_cuda = kCublas};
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
  }
  // clang-format on
  return {};
}

constexpr bool is_valid(Routine routine) { return !info(routine).name.empty(); }

constexpr std::optional<Routine> find_routine(std::string_view name) {
  for (uint8_t number = 0; is_valid(Routine{number}); ++number) {
    if (info(Routine{number}).name == name) return Routine{number};
  }
  return std::nullopt;
}

}  // namespace kiln
