// What this machine offers, and what this process has done with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/device.h"

namespace kiln {

// KILN_DEVICE, or the CPU.
Device default_device();

struct DeviceInfo {
  Device device;
  bool available = false;
  std::string description;  // What the device is, or why its back end is missing.
};

// Every device, and an unavailable entry for each back end with none. This starts the drivers.
std::vector<DeviceInfo> list_devices();

struct Stats {
  int64_t compiles = 0;
  int64_t cache_hits = 0;
  int64_t launches = 0;   // Kernels and library calls.
  int64_t transfers = 0;  // Copies between two devices.
  int64_t transfer_bytes = 0;
};

// Totals since the process started.
Stats stats();

}  // namespace kiln
