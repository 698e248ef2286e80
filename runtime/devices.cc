#include "runtime/devices.h"

#include <cstdlib>

#include "base/fail.h"
#include "base/processors.h"
#include "kiln/system.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cuda/cuda.h"
#include "runtime/opencl/opencl.h"

namespace kiln {
namespace runtime {

Context& context_of(Device device) {
  switch (device.backend) {
    case Backend::Cpu:
      return cpu::context();
    case Backend::Cuda:
      return cuda::context(device);
    case Backend::OpenCl:
      return opencl::context(device);
    default:
      return context_of(default_device());
  }
}

Backend backend_of(const std::string& architecture) {
  if (find_processor(architecture) != nullptr) return Backend::Cpu;
  if (cuda::parse_architecture(architecture)) return Backend::Cuda;
  std::string processors;
  for (const Processor& processor : kProcessors) processors.append(processor.name).append(", ");
  fail(ErrorKind::Value, "unknown architecture '{}': write {}sm_NN or compute_NN", architecture,
       processors);
}

Target target_for(Device device, const std::string& architecture) {
  if (!architecture.empty() && backend_of(architecture) == device.backend) {
    return device.is_host() ? cpu::target_for(architecture)
                            : cuda::target_for(device, architecture);
  }
  try {
    return context_of(device).target();
  } catch (const Error& error) {
    if (device.backend != Backend::Cuda) throw;
    fail(error.kind(),
         "{}\nCompiling needs no GPU if given one's architecture, as in ir-compile --arch sm_90.",
         error.what());
  }
}

Target assumed_target(Device device) {
  try {
    return context_of(device).target();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Device) throw;
    if (device.backend == Backend::Cuda) return cuda::target_for(device, "sm_90");
    return {.device = device,
            .architecture = "OpenCL 1.2",
            .multiprocessors = 32,
            .max_block = 256,
            .shared_bytes = 32 * 1024,
            .max_parameters = 128};
  }
}

int suitability(const format::Unit& unit) {
  // Any GPU comes before any CPU level, and CUDA before OpenCL.
  switch (unit.target.device.backend) {
    case Backend::Cuda:
      return 1000 + cuda::suitability(unit);
    case Backend::OpenCl:
      return 100 + opencl::suitability(unit);
    default:
      return cpu::suitability(unit);
  }
}

}  // namespace runtime

Device default_device() {
  const char* name = std::getenv("KILN_DEVICE");
  if (name == nullptr || *name == '\0') return Backend::Cpu;
  try {
    return name;
  } catch (const Error& error) {
    fail(error.kind(), "KILN_DEVICE: {}", error.what());
  }
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices{runtime::cpu::describe()};
  for (const auto& [backend, list] : {std::pair{Backend::Cuda, &runtime::cuda::list},
                                      {Backend::OpenCl, &runtime::opencl::list}}) {
    try {
      for (DeviceInfo& info : list()) devices.push_back(std::move(info));
    } catch (const Error& error) {
      devices.push_back({.device = backend, .available = false, .description = error.what()});
    }
  }
  return devices;
}

}  // namespace kiln
