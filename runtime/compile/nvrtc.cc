#include <fmt/ranges.h>
#include <nvrtc.h>

#include <filesystem>

#include "base/fail.h"
#include "base/shared_library.h"
#include "runtime/compile/compilers.h"
#include "runtime/interrupt.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kName = "libnvrtc.so.13";
constexpr const char* kAdvice =
    "compiling for CUDA needs NVRTC 13: install the CUDA toolkit and set CUDA_HOME, or install "
    "nvidia-cuda-nvrtc from PyPI";

// Found as a file where possible, so that a cache hit need not load it.
const fs::path& nvrtc_path() {
  static const fs::path kPath = [] {
    for (const std::string& folder : library_folders()) {
      std::error_code missing;
      fs::path path = fs::canonical(fs::path(folder) / kName, missing);
      if (!missing) return path;
    }
    return fs::canonical(SharedLibrary({kName}, kAdvice).path());
  }();
  return kPath;
}

// NVRTC opens its built-ins by name, which works off the loader's path only if they are loaded.
SharedLibrary open_nvrtc() {
  const auto built_ins =
      matching_paths(nvrtc_path().parent_path().string(), "libnvrtc-builtins.so.13.*");
  if (!built_ins.empty()) [[maybe_unused]]
    const SharedLibrary loaded({built_ins.front()}, kAdvice);
  return {{nvrtc_path()}, kAdvice};
}

struct Nvrtc {
  SharedLibrary library = open_nvrtc();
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
};

const Nvrtc& nvrtc() {
  static const Nvrtc kInstance;
  return kInstance;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  fail(ErrorKind::Device, "NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

std::vector<int> supported_architectures() {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> numbers(count);
  check(nvrtc().nvrtcGetSupportedArchs(numbers.data()));
  return numbers;
}

}  // namespace

std::string compile_with_nvrtc(const format::Unit& unit) {
  nvrtcProgram program = nullptr;
  check(
      nvrtc().nvrtcCreateProgram(&program, unit.source.c_str(), "module.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(Nvrtc::nvrtcDestroyProgram)> owner(
      &program, nvrtc().nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };

  const std::string& architecture = unit.target.architecture;
  const std::string target = "--gpu-architecture=" + architecture;
  // With its own cache on, NVRTC would start the driver, and a forked child could not.
  const std::vector<const char*> options = {target.c_str(),     "--no-cache", "--fmad=false",
                                            "--std=c++20",      "--minimal",  "-w",
                                            "--split-compile=4"};
  // It runs to its end. With --split-compile, NVRTC 13.0 frees memory twice if a flow callback
  // stops it.
  const nvrtcResult result =
      nvrtc().nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  check_cancellation();
  std::string log = fetch(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail(ErrorKind::Value, "NVRTC cannot compile for {}; {} knows sm_{}\n{}", architecture,
         nvrtc_path().filename().string(), fmt::join(supported_architectures(), ", sm_"), log);
  }
  if (result == NVRTC_ERROR_COMPILATION) {
    fail(ErrorKind::Internal, "NVRTC could not build the generated code:\n{}", log);
  }
  check(result);
  return architecture.starts_with("compute_")
             ? fetch(nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX)
             : fetch(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN);
}

std::string nvrtc_identity() {
  std::error_code ignored;
  return fmt::format("{}, {} bytes", nvrtc_path().filename().string(),
                     fs::file_size(nvrtc_path(), ignored));
}

}  // namespace kiln::runtime
