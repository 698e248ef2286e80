#include "runtime/opencl/driver.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/fail.h"
#include "base/fork.h"

namespace kiln::runtime::opencl {
namespace {

std::atomic<int> started_in = -1;  // A fork generation.
std::atomic<bool> exiting = false;

template <typename T>
T property(cl_device_id device, cl_device_info which) {
  T value{};
  check(driver().clGetDeviceInfo(device, which, sizeof value, &value, nullptr), "query a device");
  return value;
}

Hardware identify(cl_platform_id platform, cl_device_id id, Device device) {
  const auto platform_text = [&](cl_platform_info which) {
    return query_text(
        [&](auto... rest) { return driver().clGetPlatformInfo(platform, which, rest...); });
  };
  const auto text = [&](cl_device_info which) {
    return query_text([&](auto... rest) { return driver().clGetDeviceInfo(id, which, rest...); });
  };
  const auto has = [extensions = text(CL_DEVICE_EXTENSIONS)](std::string_view extension) {
    return extensions.find(extension) != std::string::npos;
  };
  const auto floats = property<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG);
  const size_t block = property<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  // Drivers keep a little local memory for themselves.
  const cl_ulong shared = property<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE) - 256;
  const size_t parameters = property<size_t>(id, CL_DEVICE_MAX_PARAMETER_SIZE) / 8;
  const Target target{
      .device = device,
      .architecture = fmt::format("{} ({}), {}, driver {}", platform_text(CL_PLATFORM_NAME),
                                  platform_text(CL_PLATFORM_VERSION), text(CL_DEVICE_NAME),
                                  text(CL_DRIVER_VERSION)),
      .has_fma = (floats & CL_FP_FMA) != 0,
      .multiprocessors = static_cast<int>(property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS)),
      .max_block = static_cast<int>(std::min<size_t>(block, 1024)),
      .shared_bytes = static_cast<int>(std::min<cl_ulong>(shared, cl_ulong{48} * 1024)),
      .max_parameters = static_cast<int>(std::min<size_t>(parameters, 255)),
      .has_f64 = has("cl_khr_fp64"),
      .has_atomics64 = has("cl_khr_int64_base_atomics"),
      .has_conditional_barriers = platform_text(CL_PLATFORM_NAME) != "Portable Computing Language"};
  return {.platform = platform,
          .id = id,
          .target = target,
          .description = fmt::format("{}, {}, {} compute units", text(CL_DEVICE_NAME),
                                     platform_text(CL_PLATFORM_NAME), target.multiprocessors),
          .memory_bytes = property<int64_t>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
          .largest_buffer = property<int64_t>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
          .divides_exactly = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0,
          .shares_host_memory = property<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0};
}

// A driver that fails to answer has nothing to offer, and must not hide the others.
template <typename Id, typename List>
std::vector<Id> list_ids(List list) {
  cl_uint count = 0;
  if (list(0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<Id> ids(count);
  return list(count, ids.data(), nullptr) == CL_SUCCESS ? ids : std::vector<Id>();
}

std::vector<Hardware> find_hardware() {
  std::vector<Hardware> found;
  const auto platforms = list_ids<cl_platform_id>(driver().clGetPlatformIDs);
  for (int platform = 0; platform < std::ssize(platforms); ++platform) {
    const auto ids = list_ids<cl_device_id>([&](auto... rest) {
      return driver().clGetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, rest...);
    });
    for (int index = 0; index < std::ssize(ids); ++index) {
      found.push_back(
          identify(platforms[platform], ids[index], {Backend::OpenCl, index, platform}));
    }
  }
  if (found.empty()) {
    fail(ErrorKind::Device,
         "the OpenCL loader finds no device: install your device's OpenCL driver, or PoCL");
  }
  // Handlers run in reverse, so this one comes before the drivers' own.
  std::atexit([] { exiting = true; });
  return found;
}

}  // namespace

const Driver& driver() {
  static const Driver* const kInstance = [] {
    // PoCL's default method aborts on, or miscompiles, barriers under a uniform condition, and it
    // has no build option to choose another.
    setenv("POCL_WORK_GROUP_METHOD", "cbs", 0);
    // With that method and its vectoriser, a private array that is read at a variable position
    // gives several work-items the same one's elements.
    setenv("POCL_VECTORIZER_FORCE_VECTOR_WIDTH", "1", 0);
    const Driver* api = new Driver;
    started_in = fork_generation();
    return api;
  }();
  if (started_in != fork_generation()) {
    fail(ErrorKind::Device,
         "OpenCL cannot be used in a process forked after it was started: start workers with "
         "'spawn', or fork before the first use of a device");
  }
  return *kInstance;
}

bool is_alive() { return started_in == fork_generation() && !exiting; }

void check(cl_int status, const char* action) {
  if (status == CL_SUCCESS) return;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY) {
    fail(ErrorKind::OutOfMemory, "could not {}: OpenCL is out of memory", action);
  }
  fail(ErrorKind::Device, "could not {}: OpenCL error {}", action, status);
}

const std::vector<Hardware>& all_hardware() {
  driver();
  static const auto* const kInstance = new std::vector<Hardware>(find_hardware());
  return *kInstance;
}

}  // namespace kiln::runtime::opencl
