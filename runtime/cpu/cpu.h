// The host as a device, and the levels of x86-64 that code can be compiled for.
#pragma once

#include <optional>

#include "kiln/system.h"
#include "runtime/context.h"

namespace kiln::runtime::cpu {

Context& context();
DeviceInfo describe();

// 1 for "x86-64", up to 4 for "x86-64-v4".
std::optional<int> level_of(const std::string& architecture);
Target target_for(const std::string& architecture);
int suitability(const format::Unit& unit);

}  // namespace kiln::runtime::cpu
