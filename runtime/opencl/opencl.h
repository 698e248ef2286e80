// OpenCL 1.2 devices, through the ICD loader.
#pragma once

#include "kiln/system.h"
#include "runtime/context.h"

namespace kiln::runtime::opencl {

Context& context(Device device);
std::vector<DeviceInfo> list();
int suitability(const format::Unit& unit);

// The driver's binary for the unit's source. The device must be present.
std::string build(const format::Unit& unit);

}  // namespace kiln::runtime::opencl
