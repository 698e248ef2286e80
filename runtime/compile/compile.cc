#include "runtime/compile/compile.h"

#include "runtime/compile/compilers.h"
#include "runtime/cuda/cuda.h"
#include "runtime/opencl/opencl.h"
#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

bool needs_library_kernels(const format::Module& module, int unit) {
  bool found = false;
  for_each_step(module.steps, [&](const format::Step& step) {
    const auto* call = std::get_if<format::LibraryCall>(&step.action);
    found |= call != nullptr && call->unit == unit &&
             call->routine != format::LibraryCall::Routine::Matmul;
  });
  return found;
}

}  // namespace

void compile_units(format::Module& module) {
  for (int i = 0; i < std::ssize(module.units); ++i) {
    format::Unit& unit = module.units[i];
    const Backend backend = unit.target.device.backend;
    if (backend == Backend::Cuda && needs_library_kernels(module, i)) {
      unit.source += cuda::library_kernels();
    }
    if (unit.source.empty()) continue;
    if (backend == Backend::Cpu) unit.binary = compile_with_clang(unit);
    if (backend == Backend::Cuda) unit.binary = compile_with_nvrtc(unit);
    if (backend == Backend::OpenCl) unit.binary = opencl::build(unit);
  }
}

std::string compiler_identity(const Target& target) {
  if (target.device.backend == Backend::Cpu) return clang_identity();
  if (target.device.backend == Backend::Cuda) return nvrtc_identity();
  return "OpenCL";  // The target names the driver and its version.
}

}  // namespace kiln::runtime
