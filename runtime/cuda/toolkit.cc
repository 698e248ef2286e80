#include "runtime/cuda/toolkit.h"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "base/fail.h"

namespace kiln::runtime::cuda {
namespace {

constexpr std::array kToolkits = {
    Toolkit{13, 75, 580, "cuda", "cudnn", "libnvrtc.so.13", "libcublas.so.13", "libcusolver.so.12",
            "libcufft.so.12"},
    Toolkit{12, 70, 525, "cuda12", "cudnn12", "libnvrtc.so.12", "libcublas.so.12",
            "libcusolver.so.11", "libcufft.so.11"},
};
static_assert(kToolkits.size() == 2, "opened() keeps one library for each");

}  // namespace

std::string Toolkit::advice() const {
  return fmt::format(
      "run pip install 'tensorkiln[{}]', or install the toolkit of CUDA {} and set CUDA_HOME",
      extra, major);
}

std::span<const Toolkit> toolkits() { return kToolkits; }

std::span<const Toolkit> toolkits_for(int capability, int driver_version) {
  std::span<const Toolkit> rest = kToolkits;
  while (!rest.empty() && (capability < rest.front().oldest_capability ||
                           (driver_version != 0 && driver_version / 1000 < rest.front().major))) {
    rest = rest.subspan(1);
  }
  return rest;
}

SharedLibrary open_library(const Toolkit& newest, const char* Toolkit::* name,
                           std::string_view need) {
  const std::string advice = fmt::format("{}: {}", need, newest.advice());
  std::optional<Error> first;
  for (const Toolkit& toolkit : kToolkits) {
    if (toolkit.major > newest.major) continue;
    try {
      return {{toolkit.*name}, advice};
    } catch (const Error& error) {
      if (!first) first = error;
    }
  }
  throw Error(first.value());
}

}  // namespace kiln::runtime::cuda
