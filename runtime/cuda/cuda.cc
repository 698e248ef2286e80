#include "runtime/cuda/cuda.h"

#include <fmt/format.h>

#include <charconv>

#include "base/fail.h"
#include "runtime/cuda/gpu.h"

namespace kiln::runtime::cuda {
namespace {

struct Slot {
  CUdevice handle = 0;
  Target target;
  std::string description;
  const Toolkit* toolkit = nullptr;  // The newest that serves it, if any does.
  std::mutex opening;
  std::atomic<Gpu*> gpu = nullptr;
};

void identify(Slot& slot, int index) {
  check(driver().cuDeviceGet(&slot.handle, index), "find a GPU");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, slot.handle), "query a GPU");
    return value;
  };
  slot.target =
      target_for({Backend::Cuda, index},
                 fmt::format("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                             attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)));
  slot.target.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  std::array<char, 256> name{};
  size_t bytes = 0;
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, slot.handle), "query a GPU");
  check(driver().cuDeviceTotalMem(&bytes, slot.handle), "query a GPU");
  slot.description =
      fmt::format("{}, {}, {} multiprocessors, {} MiB", name.data(), slot.target.architecture,
                  slot.target.multiprocessors, bytes >> 20);
  const auto serving = toolkits_for(capability_of(slot.target), driver().version);
  if (!serving.empty()) {
    slot.toolkit = &serving.front();
    return;
  }
  slot.description =
      fmt::format("{} is {}, but Kiln's CUDA code needs sm_{} or later: use it through OpenCL",
                  name.data(), slot.target.architecture, toolkits().back().oldest_capability);
}

std::vector<Slot>& slots() {
  const Driver& api = driver();
  static std::vector<Slot>* const kInstance = [&] {
    int count = 0;
    check(api.cuDeviceGetCount(&count), "count the GPUs");
    if (count == 0) fail(ErrorKind::Device, "NVIDIA's driver finds no GPU");
    auto found = std::make_unique<std::vector<Slot>>(count);
    for (int i = 0; i < count; ++i) identify((*found)[i], i);
    return found.release();
  }();
  return *kInstance;
}

Slot& slot_of(Device device) {
  if (device.index < 0 || device.index >= std::ssize(slots())) {
    fail(ErrorKind::Device, "there is no {}: the last GPU is cuda:{}", device.name(),
         slots().size() - 1);
  }
  Slot& slot = slots()[device.index];
  if (slot.toolkit == nullptr) fail(ErrorKind::Device, "{}: {}", device.name(), slot.description);
  return slot;
}

void check_driver_takes(std::string_view binary, bool is_ptx, const Slot& slot) {
  const int version = driver().version;
  const int needed = (is_ptx ? cuda_version_of_ptx : cuda_version_of_cubin)(binary).value_or(0);
  if (needed <= version) return;
  const std::string remedy =
      needed / 1000 == version / 1000
          ? fmt::format("compile for {}", slot.target.architecture)
          : fmt::format("compile for {0} with KILN_NVRTC={1}; to get NVRTC {1}, {2}",
                        slot.target.architecture, slot.toolkit->major, slot.toolkit->advice());
  fail(ErrorKind::Device,
       "the {} needs a driver for CUDA {}.{}, but this one is for {}.{}: upgrade the driver, or {}",
       is_ptx ? "PTX" : "code", needed / 1000, needed % 1000 / 10, version / 1000,
       version % 1000 / 10, remedy);
}

}  // namespace

Context& context(Device device) {
  Slot& slot = slot_of(device);
  if (slot.gpu == nullptr) {
    const std::lock_guard lock(slot.opening);
    if (slot.gpu == nullptr) slot.gpu = new Gpu(slot.target, slot.handle, *slot.toolkit);
  }
  return *slot.gpu;
}

std::vector<DeviceInfo> list() {
  std::vector<DeviceInfo> devices;
  for (const Slot& slot : slots())
    devices.push_back({slot.target.device, slot.toolkit != nullptr, slot.description});
  return devices;
}

std::optional<Architecture> parse_architecture(const std::string& name) {
  const bool is_ptx = name.starts_with("compute_");
  if (!is_ptx && !name.starts_with("sm_")) return std::nullopt;
  int capability = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(&name[name.find('_') + 1], end, capability).ptr != end || capability < 10 ||
      capability > 999) {
    return std::nullopt;
  }
  return Architecture{capability, is_ptx};
}

int capability_of(const Target& target) {
  return parse_architecture(target.architecture).value_or(Architecture{}).capability;
}

Target target_for(Device device, const std::string& architecture) {
  const std::map<int, int> multiprocessors = {{70, 80},  {75, 40},  {80, 108},  {86, 84},
                                              {89, 128}, {90, 132}, {100, 148}, {120, 170}};
  const auto parsed = parse_architecture(architecture);
  const auto known = multiprocessors.find(parsed ? parsed->capability : 0);
  return {.device = device,
          .architecture = architecture,
          .multiprocessors = known != multiprocessors.end() ? known->second : 80,
          .has_tensor_cores = parsed && parsed->capability >= 80,
          .has_vector_atomics = parsed && parsed->capability >= 90,
          .has_warpgroups = architecture == "sm_90"};
}

// A cubin runs on later GPUs of the same major version; PTX, once the driver has compiled it, on
// all later ones.
std::optional<int> suitability(Architecture architecture, int capability) {
  if (architecture.capability > capability) return std::nullopt;
  if (architecture.is_ptx) return architecture.capability * 10;
  if (architecture.capability / 10 != capability / 10) return std::nullopt;
  return 10'000 + architecture.capability * 10;
}

// PTX 7 came with CUDA 11, and the two have gone up together since, but CUDA 12.6 kept PTX 8.5.
std::optional<int> cuda_version_of_ptx(std::string_view ptx) {
  constexpr std::string_view kDirective = "\n.version ";
  const size_t at = ptx.find(kDirective);
  if (at == std::string_view::npos) return std::nullopt;
  const char* const end = ptx.data() + ptx.size();
  int major = 0;
  int minor = 0;
  const char* point = std::from_chars(ptx.data() + at + kDirective.size(), end, major).ptr;
  if (point == end || *point != '.' || major > 99) return std::nullopt;
  std::from_chars(point + 1, end, minor);
  if (major == 8 && minor > 5 && minor < 9) ++minor;
  return (major + 4) * 1000 + minor % 100 * 10;
}

// A cubin loads on every driver of its compiler's major version, which a note in it names.
std::optional<int> cuda_version_of_cubin(std::string_view cubin) {
  constexpr std::string_view kNote = "Cuda compilation tools, release ";
  const size_t at = cubin.find(kNote);
  if (at == std::string_view::npos) return std::nullopt;
  int major = 0;
  std::from_chars(cubin.data() + at + kNote.size(), cubin.data() + cubin.size(), major);
  return major > 0 && major < 100 ? std::optional(major * 1000) : std::nullopt;
}

int suitability(const format::Unit& unit) {
  const Slot& slot = slot_of(unit.target.device);
  const std::string& present = slot.target.architecture;
  if (unit.binary.empty()) return 0;
  const auto code = parse_architecture(unit.target.architecture);
  const auto gpu = parse_architecture(present);
  const auto score = code && gpu ? suitability(*code, gpu->capability) : std::nullopt;
  if (!score) {
    fail(ErrorKind::Device, "the code is for {}, but {} is {}", unit.target.architecture,
         unit.target.device.name(), present);
  }
  check_driver_takes(unit.binary, code && code->is_ptx, slot);
  return *score;
}

}  // namespace kiln::runtime::cuda
