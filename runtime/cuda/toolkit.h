// The major versions of CUDA that Kiln works with, and which of them suit a GPU and its driver.
#pragma once

#include <span>
#include <string>

#include "base/shared_library.h"

namespace kiln::runtime::cuda {

struct Toolkit {
  int major;
  int oldest_capability;  // 75 for sm_75.
  int oldest_driver;      // NVIDIA's number for the release.
  const char *extra, *cudnn_extra;
  const char *nvrtc, *cublas, *cusolver, *cufft;

  // How to get it, for the end of an error.
  std::string advice() const;
};

// Newest first. What a toolkit makes runs on every driver of its major version or a later one.
std::span<const Toolkit> toolkits();
// Those that serve a GPU and a driver, or any driver if `driver_version` is 0.
std::span<const Toolkit> toolkits_for(int capability, int driver_version);

// As 12040 for CUDA 12.4, or 0 if no driver is installed. This opens it, but does not start it.
int installed_driver_version();
// Whether Kiln has started the driver in this process.
bool is_driver_started();

// One library of `newest`, or failing that of an older toolkit. `need` opens the error's advice.
SharedLibrary open_library(const Toolkit& newest, const char* Toolkit::* name,
                           std::string_view need);

// The process's one Library for a toolkit, made on first need. GPUs may differ in their toolkits.
template <typename Library>
const Library& opened(const Toolkit& toolkit) {
  if (&toolkit == &toolkits().front()) {
    static const Library kNewer{toolkit};
    return kNewer;
  }
  static const Library kOlder{toolkit};
  return kOlder;
}

}  // namespace kiln::runtime::cuda
