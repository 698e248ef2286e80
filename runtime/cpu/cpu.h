// The host as a device, and the targets of the processors in base/processors.h.
#pragma once

#include "kiln/system.h"
#include "runtime/context.h"

namespace kiln::runtime::cpu {

Context& context();
DeviceInfo describe();

Target target_for(const std::string& architecture);
int suitability(const format::Unit& unit);

}  // namespace kiln::runtime::cpu
