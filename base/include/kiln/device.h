// The name of a device. Holding one opens no driver, and there is no current device.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

// The numbers are stored in modules: append only.
enum class Backend : uint8_t { Unspecified, Cpu, Cuda, OpenCl };

struct Device {
  // Unspecified: the device compiled for, which in turn defaults to KILN_DEVICE.
  Device() = default;
  constexpr Device(Backend backend, int index = 0, int platform = 0)
      : backend(backend), platform(platform), index(index) {}
  // "cpu", "cuda", "cuda:1", "opencl", "opencl:0:1", or Theano's "cuda1" and "opencl0:1".
  Device(std::string_view name);
  Device(const std::string& name) : Device(std::string_view(name)) {}
  Device(const char* name) : Device(std::string_view(name)) {}

  // "cpu", "cuda:0" or "opencl:0:1".
  std::string name() const;
  bool specified() const { return backend != Backend::Unspecified; }
  bool is_host() const { return backend == Backend::Cpu; }
  auto operator<=>(const Device&) const = default;

  Backend backend = Backend::Unspecified;
  int platform = 0;
  int index = 0;
};

}  // namespace kiln
