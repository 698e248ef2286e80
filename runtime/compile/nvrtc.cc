#include <fmt/ranges.h>
#include <nvrtc.h>

#include <cstdlib>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "runtime/compile/compilers.h"
#include "runtime/cuda/cuda.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/interrupt.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

using cuda::Toolkit;

std::string advice_for(const Toolkit& toolkit) {
  return fmt::format("compiling for CUDA needs NVRTC {}: {}", toolkit.major, toolkit.advice());
}

std::optional<fs::path> file_of(const Toolkit& toolkit) {
  for (const std::string& folder : library_folders()) {
    std::error_code missing;
    fs::path path = fs::canonical(fs::path(folder) / toolkit.nvrtc, missing);
    if (!missing) return path;
  }
  return std::nullopt;
}

// Found as a file where possible, so that a cache hit need not load it.
struct Installation {
  explicit Installation(const Toolkit& toolkit) {
    const std::optional<fs::path> file = file_of(toolkit);
    path = file ? *file : fs::canonical(SharedLibrary({toolkit.nvrtc}, advice_for(toolkit)).path());
  }

  fs::path path;
};

const fs::path& path_of(const Toolkit& toolkit) { return cuda::opened<Installation>(toolkit).path; }

// Those whose NVRTC may compile for a target, best first.
std::span<const Toolkit> candidates(const Target& target, bool asks_driver) {
  const int capability = cuda::capability_of(target);
  const std::span<const Toolkit> able = cuda::toolkits_for(capability, 0);
  if (able.empty()) {
    fail(ErrorKind::Value, "Kiln cannot compile for {}: its CUDA code needs sm_{} or later",
         target.architecture, cuda::toolkits().back().oldest_capability);
  }
  if (const char* wanted = std::getenv("KILN_NVRTC"); wanted != nullptr && *wanted != '\0') {
    std::vector<int> majors;
    for (const Toolkit& toolkit : able) {
      if (std::to_string(toolkit.major) == wanted) return {&toolkit, 1};
      majors.push_back(toolkit.major);
    }
    fail(ErrorKind::Value, "KILN_NVRTC is '{}', but for {} it can only be {}", wanted,
         target.architecture, fmt::join(majors, " or "));
  }
  const auto loadable =
      cuda::toolkits_for(capability, asks_driver ? cuda::installed_driver_version() : 0);
  // A driver too old for all of them cannot be the one that the code is meant for.
  return loadable.empty() ? able : loadable;
}

// The newest NVRTC that is installed and whose code this machine's driver loads. A compile for a
// named architecture opens the driver only if there is an older NVRTC to choose.
const Toolkit& toolkit_for(const Target& target) {
  static const bool kHasOlder = file_of(cuda::toolkits().back()).has_value();
  for (const Toolkit& toolkit : candidates(target, kHasOlder || cuda::is_driver_started())) {
    try {
      path_of(toolkit);
      return toolkit;
    } catch (const Error& error) {
      log_detail("no NVRTC {}: {}", toolkit.major, error.what());
    }
  }
  // The error is that of the one to install.
  const Toolkit& best = candidates(target, true).front();
  path_of(best);
  return best;
}

// NVRTC opens its built-ins by name, which works off the loader's path only if they are loaded.
SharedLibrary open_nvrtc(const Toolkit& toolkit) {
  const auto built_ins = matching_paths(path_of(toolkit).parent_path().string(),
                                        fmt::format("libnvrtc-builtins.so.{}.*", toolkit.major));
  if (!built_ins.empty()) [[maybe_unused]]
    const SharedLibrary loaded({built_ins.front()}, advice_for(toolkit));
  return {{path_of(toolkit)}, advice_for(toolkit)};
}

struct Nvrtc {
  const Toolkit& toolkit;
  SharedLibrary library = open_nvrtc(toolkit);
  KILN_IMPORT(nvrtcVersion);
  KILN_IMPORT(nvrtcGetErrorString);
  KILN_IMPORT(nvrtcCreateProgram);
  KILN_IMPORT(nvrtcDestroyProgram);
  KILN_IMPORT(nvrtcCompileProgram);
  KILN_IMPORT(nvrtcGetNumSupportedArchs);
  KILN_IMPORT(nvrtcGetSupportedArchs);
  KILN_IMPORT(nvrtcGetProgramLogSize);
  KILN_IMPORT(nvrtcGetProgramLog);
  KILN_IMPORT(nvrtcGetCUBINSize);
  KILN_IMPORT(nvrtcGetCUBIN);
  KILN_IMPORT(nvrtcGetPTXSize);
  KILN_IMPORT(nvrtcGetPTX);

  void check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return;
    fail(ErrorKind::Device, "NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  std::vector<int> supported_architectures() const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> numbers(count);
    check(nvrtcGetSupportedArchs(numbers.data()));
    return numbers;
  }

  // Those that this release knows.
  std::vector<const char*> options() const {
    // With its own cache on, NVRTC would start the driver, and a forked child could not.
    constexpr std::pair<const char*, int> kFirstReleases[] = {
        {"--no-cache", 12090}, {"--fmad=false", 0}, {"--std=c++20", 0},
        {"--minimal", 12040},  {"-w", 0},           {"--split-compile=4", 12020}};
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    std::vector<const char*> known;
    for (const auto& [option, first] : kFirstReleases) {
      if (major * 1000 + minor * 10 >= first) known.push_back(option);
    }
    return known;
  }
};

}  // namespace

std::string compile_with_nvrtc(const format::Unit& unit) {
  const auto& api = cuda::opened<Nvrtc>(toolkit_for(unit.target));
  nvrtcProgram program = nullptr;
  api.check(
      api.nvrtcCreateProgram(&program, unit.source.c_str(), "module.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(Nvrtc::nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    api.check(get_size(program, &size));
    std::string bytes(size, '\0');
    api.check(get(program, bytes.data()));
    return bytes;
  };

  const std::string& architecture = unit.target.architecture;
  // The suffix admits the instructions that later GPUs lack.
  const std::string target =
      "--gpu-architecture=" + architecture + (unit.target.has_warpgroups ? "a" : "");
  std::vector<const char*> options = api.options();
  options.insert(options.begin(), target.c_str());
  // It runs to its end. With --split-compile, NVRTC 13.0 frees memory twice if a flow callback
  // stops it.
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  check_cancellation();
  std::string log = fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail(ErrorKind::Value, "NVRTC cannot compile for {}; {} knows sm_{}\n{}", architecture,
         path_of(api.toolkit).string(), fmt::join(api.supported_architectures(), ", sm_"), log);
  }
  if (result == NVRTC_ERROR_COMPILATION) {
    fail(ErrorKind::Internal, "NVRTC could not build the generated code:\n{}", log);
  }
  api.check(result);
  return architecture.starts_with("compute_") ? fetch(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                                              : fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

std::string nvrtc_identity(const Target& target) {
  const fs::path& path = path_of(toolkit_for(target));
  std::error_code ignored;
  return fmt::format("{}, {} bytes", path.filename().string(), fs::file_size(path, ignored));
}

}  // namespace kiln::runtime
