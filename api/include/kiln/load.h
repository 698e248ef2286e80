// Loading and running compiled modules, with no compiler on board:
//
//   const kiln::Function f = kiln::load("model.kmod");
//   const double logp = f(std::vector{0.1, 0.2}, 0.5)[0].item<double>();
//
// A module is native code: load only what you would run as a program. Errors are kiln::Error.
#pragma once

#include <string>
#include <string_view>

#include "kiln/array.h"
#include "kiln/function.h"
#include "kiln/system.h"

namespace kiln {

struct LoadOptions {
  // Where to run. If unspecified, the best of the module's targets that this machine has.
  Device device;
  // The cache of a named module, written as KILN_CACHE is. If empty, KILN_CACHE or the default.
  std::string cache;
};

// From a .kmod file, from the bytes of one, or by name from a cache.
Function load(const std::string& path, const LoadOptions& options = {});
Function load_bytes(std::string_view bytes, const LoadOptions& options = {});
Function load_named(const std::string& name, const LoadOptions& options = {});

// Their inverses. Each replaces what was there in one step.
void save(const Function& function, const std::string& path);
std::string save_bytes(const Function& function);
void save_named(const Function& function, const std::string& name, const std::string& cache = "");

}  // namespace kiln
