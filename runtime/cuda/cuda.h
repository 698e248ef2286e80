// NVIDIA GPUs, through the driver API.
#pragma once

#include <optional>

#include "kiln/system.h"
#include "runtime/context.h"

namespace kiln::runtime::cuda {

Context& context(Device device);
std::vector<DeviceInfo> list();

struct Architecture {
  int capability;  // 90 for 9.0.
  bool is_ptx;     // "compute_90" as opposed to "sm_90".
};
std::optional<Architecture> parse_architecture(const std::string& name);
int capability_of(const Target& target);

// For the largest common GPU of that architecture. Opens no driver.
Target target_for(Device device, const std::string& architecture);

// How well code for `architecture` suits a GPU of `capability`; nothing if it cannot run there.
std::optional<int> suitability(Architecture architecture, int capability);
int suitability(const format::Unit& unit);
// The oldest driver that takes this PTX, as 13050 for CUDA 13.5.
std::optional<int> cuda_version_of_ptx(std::string_view ptx);
// The same for a cubin. Those of CUDA 12 mostly do not say, and then give nothing.
std::optional<int> cuda_version_of_cubin(std::string_view cubin);

// CUDA C for the kernels that a unit needs, beside its own, if it has a factorisation or a solve.
std::string_view library_kernels();

// Whether a cuDNN that serves the target is installed, and KILN_CUDNN is not "off". This opens it,
// but no driver.
bool has_cudnn(const Target& target);

}  // namespace kiln::runtime::cuda
