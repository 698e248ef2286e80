#include "runtime/compile/compile.h"

#include <map>

#include "base/fail.h"
#include "runtime/compile/compilers.h"
#include "runtime/cuda/cuda.h"
#include "runtime/interrupt.h"
#include "runtime/opencl/opencl.h"
#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

bool needs_library_kernels(const format::Module& module, int unit) {
  bool found = false;
  for_each_step(module.steps, [&](const format::Step& step) {
    const auto* call = std::get_if<format::LibraryCall>(&step.action);
    found |= call != nullptr && call->unit == unit && info(call->routine).needs_cuda_kernels;
  });
  return found;
}

std::string compile(const format::Unit& unit) {
  const Backend backend = unit.target.device.backend;
  check_interrupt();
  if (backend == Backend::Cpu) return compile_with_clang(unit);
  const ExitHold hold;
  return backend == Backend::Cuda ? compile_with_nvrtc(unit) : opencl::build(unit);
}

// A compiler blames Kiln for code that it refuses, in a line before its log. This code is a user's.
std::string compile_user_kernel(const format::CustomCall& call, const Target& target) {
  try {
    return compile({target, call.source});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
    const std::string_view message = error.what();
    fail(ErrorKind::Value, "the kernel {} does not compile for {}:\n{}", call.name,
         target.device.name(), message.substr(message.find('\n') + 1));
  }
}

}  // namespace

void compile_units(format::Module& module) {
  for (int i = 0; i < std::ssize(module.units); ++i) {
    format::Unit& unit = module.units[i];
    const Backend backend = unit.target.device.backend;
    if (backend == Backend::Cuda && needs_library_kernels(module, i)) {
      unit.source += cuda::library_kernels();
    }
    if (!unit.source.empty()) unit.binary = compile(unit);
  }
  std::map<std::pair<int, std::string>, std::string> binaries;
  for_each_custom_call(module, [&](format::CustomCall& call) {
    if (call.source.empty()) return;
    std::string& binary = binaries[{call.unit, call.source}];
    if (binary.empty()) binary = compile_user_kernel(call, module.units[call.unit].target);
    call.binary = binary;
  });
}

std::string compiler_identity(const Target& target) {
  if (target.device.backend == Backend::Cpu) return clang_identity();
  if (target.device.backend == Backend::Cuda) return nvrtc_identity(target);
  return "OpenCL";  // The target names the driver and its version.
}

}  // namespace kiln::runtime
