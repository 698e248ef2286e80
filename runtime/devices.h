// From a device's name to its context or its target.
#pragma once

#include <string>

#include "runtime/context.h"

namespace kiln::runtime {

// Opens the device on first use. One that is absent is a Device error that says why.
Context& context_of(Device device);

// The back end that an architecture such as "sm_90" belongs to. An unknown one is a Value error.
Backend backend_of(const std::string& architecture);

// With an architecture of the device's back end, the device need not be present.
Target target_for(Device device, const std::string& architecture = "");

// The device's target if it is present, and otherwise that of a typical one.
Target assumed_target(Device device);

// How well the unit suits its device on this machine; more is better. If it cannot run there, a
// Device error says why.
int suitability(const format::Unit& unit);

}  // namespace kiln::runtime
