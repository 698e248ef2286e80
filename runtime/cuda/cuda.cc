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
  slot.target = {.device = {Backend::Cuda, index},
                 .architecture =
                     fmt::format("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                 attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
                 .processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
  std::array<char, 256> name{};
  size_t bytes = 0;
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, slot.handle), "query a GPU");
  check(driver().cuDeviceTotalMem(&bytes, slot.handle), "query a GPU");
  slot.description = fmt::format("{}, {}, {} multiprocessors, {} MiB", name.data(),
                                 slot.target.architecture, slot.target.processors, bytes >> 20);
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
  return slots()[device.index];
}

}  // namespace

Context& context(Device device) {
  Slot& slot = slot_of(device);
  if (slot.gpu == nullptr) {
    const std::lock_guard lock(slot.opening);
    if (slot.gpu == nullptr) slot.gpu = new Gpu(slot.target, slot.handle);
  }
  return *slot.gpu;
}

std::vector<DeviceInfo> list() {
  std::vector<DeviceInfo> devices;
  for (const Slot& slot : slots()) devices.push_back({slot.target.device, true, slot.description});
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

Target target_for(Device device, const std::string& architecture) {
  const std::map<int, int> processors = {{75, 40},  {80, 108},  {86, 84},  {89, 128},
                                         {90, 132}, {100, 148}, {120, 170}};
  const auto parsed = parse_architecture(architecture);
  const auto known = processors.find(parsed ? parsed->capability : 0);
  return {.device = device,
          .architecture = architecture,
          .processors = known != processors.end() ? known->second : 80};
}

// A cubin runs on later GPUs of the same major version; PTX, once the driver has compiled it, on
// all later ones.
std::optional<int> suitability(Architecture architecture, int capability) {
  if (architecture.capability > capability) return std::nullopt;
  if (architecture.is_ptx) return architecture.capability * 10;
  if (architecture.capability / 10 != capability / 10) return std::nullopt;
  return 10'000 + architecture.capability * 10;
}

int suitability(const format::Unit& unit) {
  const std::string& present = slot_of(unit.target.device).target.architecture;
  if (unit.binary.empty()) return 0;
  const auto code = parse_architecture(unit.target.architecture);
  const auto gpu = parse_architecture(present);
  const auto score = code && gpu ? suitability(*code, gpu->capability) : std::nullopt;
  if (!score) {
    fail(ErrorKind::Device, "the code is for {}, but {} is {}", unit.target.architecture,
         unit.target.device.name(), present);
  }
  return *score;
}

}  // namespace kiln::runtime::cuda
