#include "runtime/cuda/driver.h"

#include <atomic>

#include "base/fail.h"
#include "base/fork.h"
#include "runtime/cuda/toolkit.h"

namespace kiln::runtime::cuda {
namespace {

constexpr const char* kForkAdvice =
    "CUDA cannot be used in a process forked after it was started: start workers with 'spawn', or "
    "fork before the first use of a GPU";

std::atomic<int> started_in = -1;  // A fork generation.

[[noreturn]] void report(const Driver& api, CUresult result, const char* action) {
  const char* name = nullptr;
  const char* text = nullptr;
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &text);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::OutOfMemory : ErrorKind::Device,
       "could not {}: {} ({})", action, text != nullptr ? text : "unknown error",
       name != nullptr ? name : std::to_string(result));
}

int version_of(const SharedLibrary& library) {
  int version = 0;
  library.function<decltype(&cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  return version;
}

const Driver* start() {
  auto api = std::make_unique<Driver>();
  const CUresult result = api->cuInit(0);
  // This is the answer when another library started CUDA before the fork.
  if (result == CUDA_ERROR_NOT_INITIALIZED) fail(ErrorKind::Device, "{}", kForkAdvice);
  if (result != CUDA_SUCCESS) report(*api, result, "start CUDA");
  started_in = fork_generation();
  return api.release();
}

}  // namespace

int checked_version(const SharedLibrary& library) {
  const int version = version_of(library);
  const Toolkit& oldest = toolkits().back();
  if (version / 1000 < oldest.major) {
    fail(ErrorKind::Device,
         "NVIDIA's driver is for CUDA {}.{}, but Kiln needs CUDA {}: install driver {} or later",
         version / 1000, version % 1000 / 10, oldest.major, oldest.oldest_driver);
  }
  return version;
}

int installed_driver_version() {
  static const int kVersion = [] {
    try {
      return version_of({{kDriverName}, ""});
    } catch (const Error&) {
      return 0;
    }
  }();
  return kVersion;
}

bool is_driver_started() { return started_in >= 0; }

bool is_inherited() { return started_in >= 0 && started_in != fork_generation(); }

const Driver& driver() {
  static const Driver* const kInstance = start();
  if (is_inherited()) fail(ErrorKind::Device, "{}", kForkAdvice);
  return *kInstance;
}

void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) report(driver(), result, action);
}

}  // namespace kiln::runtime::cuda
