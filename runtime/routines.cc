#include "runtime/routines.h"

#include <set>

#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

using Routine = format::LibraryCall::Routine;

constexpr std::optional<LibraryNames> kLacking;
constexpr LibraryNames kNone{}, kOpenBlas{"OpenBLAS"}, kCublas{"cuBLAS"};
constexpr LibraryNames kCusolver{"cuSOLVER", "cuBLAS"};  // cuSOLVER is linked to cuBLAS.

// clang-format off
constexpr RoutineInfo
    kMatmul{"matmul", 3, 4, 4, false, kOpenBlas, kCublas, false},
    kCholesky{"cholesky", 2, 2, 0, false, kOpenBlas, kCusolver, true},
    kSolve{"triangular_solve", 3, 3, 2, false, kOpenBlas, kCublas, true},
    kLu{"lu", 3, 2, 0, false, kOpenBlas, kCusolver, true},
    kArgSort{"argsort", 2, 2, 0, true, kNone, kLacking, false};
// clang-format on

}  // namespace

const std::optional<LibraryNames>& RoutineInfo::on(Backend backend) const {
  return backend == Backend::Cpu ? on_cpu : backend == Backend::Cuda ? on_cuda : kLacking;
}

// A switch with no default, so that a routine without a row fails the build.
const RoutineInfo* find_routine(Routine routine) {
  switch (routine) {
    case Routine::Matmul:
      return &kMatmul;
    case Routine::Cholesky:
      return &kCholesky;
    case Routine::TriangularSolve:
      return &kSolve;
    case Routine::Lu:
      return &kLu;
    case Routine::ArgSort:
      return &kArgSort;
  }
  return nullptr;
}

std::vector<std::string> libraries_of(const format::Module& module) {
  std::set<std::string_view> names;
  for (const format::Unit& unit : module.units) {
    if (unit.target.device.backend == Backend::Cuda) names.insert("CUDA driver");
    if (unit.target.device.backend == Backend::OpenCl) names.insert("OpenCL driver");
  }
  for_each_step(module.steps, [&](const format::Step& step) {
    const auto* call = std::get_if<format::LibraryCall>(&step.action);
    if (call == nullptr) return;
    const Backend backend = module.units[call->unit].target.device.backend;
    const LibraryNames own = find_routine(call->routine)->on(backend).value_or(kNone);
    names.insert(own.begin(), own.end());
  });
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace kiln::runtime
