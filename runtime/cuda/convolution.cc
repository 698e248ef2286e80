// Convolutions by cuDNN. Its functions and numbers are declared here, so the build needs no header.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "runtime/cuda/cuda.h"
#include "runtime/cuda/library.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cuda {
namespace {

constexpr int kFloat = 0, kDouble = 1, kHalf = 2, kBfloat16 = 9;
constexpr int kTensorCores = 1, kNoTensorCores = 3;  // With them, f32 would be rounded to TF32.
constexpr int kChannelsFirst = 0, kCrossCorrelation = 1;
constexpr int kDeviceAllocationFailed = 4004;
constexpr size_t kMostWorkBytes = size_t{2} << 30;
constexpr size_t kMostKeptPlans = 1024;  // A length that varies from call to call makes ever more.

// What cuDNN found by timing one of its algorithms.
struct Trial {
  int algorithm, status;
  float milliseconds;
  size_t work_bytes;
  int is_deterministic, math;
  std::array<int, 3> reserved;
};

std::string advice_for(const Toolkit& toolkit) {
  return fmt::format(
      "this module's convolutions need cuDNN for CUDA {}: run pip install 'tensorkiln[{}]', or "
      "compile it again with KILN_CUDNN=off",
      toolkit.major, toolkit.cudnn_extra);
}

// Only the call that opens it uses `toolkit`, for its error.
const SharedLibrary& library(const Toolkit& toolkit = toolkits().front()) {
  static const SharedLibrary kLibrary{{"libcudnn.so.9"}, advice_for(toolkit)};
  return kLibrary;
}

// cuDNN's file has one name, whichever CUDA it is built for.
void open_for(const Toolkit& toolkit) {
  const SharedLibrary& found = library(toolkit);
  if (&toolkit == &toolkits().front()) return;
  const size_t major = found.function<size_t (*)()>("cudnnGetCudartVersion")() / 1000;
  if (std::cmp_greater(major, toolkit.major)) {
    fail(ErrorKind::Device, "{} is for CUDA {}; {}", found.path(), major, advice_for(toolkit));
  }
}

template <typename... Arguments>
void cudnn(const std::string& name, Arguments... arguments) {
  const int status = library().function<int (*)(Arguments...)>("cudnn" + name)(arguments...);
  if (status == 0) return;
  fail(status == kDeviceAllocationFailed ? ErrorKind::OutOfMemory : ErrorKind::Device,
       "cuDNN failed with status {} in cudnn{}", status, name);
}

// `kind` is empty for the library's handle.
std::shared_ptr<void> create(const Site& site, const std::string& kind) {
  void* object = nullptr;
  cudnn("Create" + kind, &object);
  return own(site.context, object, library().function<int (*)(void*)>("cudnnDestroy" + kind));
}

int narrowed(int64_t size) {
  if (size > INT_MAX) fail(ErrorKind::Value, "a convolution has a size of {}, past 2^31", size);
  return static_cast<int>(size);
}

// One convolution as cuDNN describes it. Its three routines take their arrays in Kiln's order.
class Plan {
 public:
  Plan(const Site& site, Routine routine, DType dtype, const Windows& windows)
      : name_(routine == Routine::Convolution        ? "Forward"
              : routine == Routine::ConvolutionInput ? "BackwardData"
                                                     : "BackwardFilter"),
        convolution_(create(site, "ConvolutionDescriptor")) {
    using Axis = Windows::Axis;
    const bool is_flat = windows.axes[0] == Axis{1, 1, 1, 1, 0, 1};
    const auto sizes = [&](std::vector<int> list, int64_t Axis::* size) {
      for (int i = is_flat ? 1 : 0; i < 3; ++i) list.push_back(narrowed(windows.axes[i].*size));
      return list;
    };
    const int type = dtype == DType::F32   ? kFloat
                     : dtype == DType::F64 ? kDouble
                     : dtype == DType::F16 ? kHalf
                                           : kBfloat16;
    const int rank = is_flat ? 4 : 5, images = narrowed(windows.images);
    const int filters = narrowed(windows.groups * windows.filters);
    const auto x = create(site, "TensorDescriptor"), y = create(site, "TensorDescriptor");
    const auto w = create(site, "FilterDescriptor");
    cudnn("SetTensorNdDescriptorEx", x.get(), kChannelsFirst, type, rank,
          sizes({images, narrowed(windows.groups * windows.channels)}, &Axis::input).data());
    cudnn("SetTensorNdDescriptorEx", y.get(), kChannelsFirst, type, rank,
          sizes({images, filters}, &Axis::output).data());
    cudnn("SetFilterNdDescriptor", w.get(), type, kChannelsFirst, rank,
          sizes({filters, narrowed(windows.channels)}, &Axis::taps).data());
    cudnn("SetConvolutionNdDescriptor", convolution_.get(), rank - 2,
          sizes({}, &Axis::padding).data(), sizes({}, &Axis::stride).data(),
          sizes({}, &Axis::dilation).data(), kCrossCorrelation, type == kDouble ? kDouble : kFloat);
    cudnn("SetConvolutionGroupCount", convolution_.get(), narrowed(windows.groups));
    cudnn("SetConvolutionMathType", convolution_.get(),
          is_half(dtype) ? kTensorCores : kNoTensorCores);
    arrays_ = routine == Routine::Convolution        ? std::array{x, w, y}
              : routine == Routine::ConvolutionInput ? std::array{w, y, x}
                                                     : std::array{x, y, w};
  }

  // Times cuDNN's algorithms.
  Trial fastest(void* handle, DType dtype) const {
    std::array<Trial, 16> trials{};
    int count = 0;
    cudnn("FindConvolution" + name_ + "Algorithm", handle, arrays_[0].get(), arrays_[1].get(),
          convolution_.get(), arrays_[2].get(), static_cast<int>(trials.size()), &count,
          trials.data());
    for (Trial& trial : std::span(trials).first(count)) {
      if (!is_half(dtype)) trial.math = kNoTensorCores;
      if (trial.status == 0 && trial.work_bytes <= kMostWorkBytes) return trial;
    }
    fail(ErrorKind::Device,
         "cuDNN has no algorithm for a convolution: compile with KILN_CUDNN=off");
  }

  void choose(void* handle, const Trial& trial) {
    trial_ = trial;
    cudnn("SetConvolutionMathType", convolution_.get(), trial.math);
    cudnn("GetConvolution" + name_ + "WorkspaceSize", handle, arrays_[0].get(), arrays_[1].get(),
          convolution_.get(), arrays_[2].get(), trial.algorithm, &trial_.work_bytes);
  }

  template <typename T>
  void run(void* handle, const Site& site, const Operands<void>& operands) const {
    const T one = 1, zero = 0;
    void* work = site.queue.reused_scratch(static_cast<int64_t>(trial_.work_bytes));
    cudnn("Convolution" + name_, handle, &one, arrays_[0].get(), operands.buffer(0),
          arrays_[1].get(), operands.buffer(1), convolution_.get(), trial_.algorithm, work,
          trial_.work_bytes, &zero, arrays_[2].get(), operands.buffer(2));
  }

 private:
  std::string name_;
  std::shared_ptr<void> convolution_;
  std::array<std::shared_ptr<void>, 3> arrays_;
  Trial trial_{};
};

using Key = std::tuple<CUcontext, Routine, DType, Windows>;

// All the threads of a process take one algorithm for a shape, and so get the same results.
Trial chosen_once(const Key& key, const std::function<Trial()>& find) {
  static std::mutex mutex;
  static std::map<Key, Trial> trials;
  const std::lock_guard lock(mutex);
  const auto found = trials.find(key);
  return found != trials.end() ? found->second : trials.emplace(key, find()).first->second;
}

}  // namespace

class Convolutions {
 public:
  std::shared_ptr<void> handle;
  std::map<Key, Plan> plans;
};

void convolve(std::shared_ptr<Convolutions>& kept, const Site& site,
              const format::LibraryCall& call, const Frame& frame) {
  const Windows windows(call, frame);
  const Operands<void> operands(call, frame);
  if (windows.multiplications() == 0 || windows.volume(&Windows::Axis::input) == 0)
    return site.fill(operands.buffer(2), operands.count(2) * size_of(call.dtype));
  if (!kept) {
    open_for(site.toolkit);
    kept = std::make_shared<Convolutions>(create(site, ""));
  }
  void* handle = kept->handle.get();
  cudnn("SetStream", handle, site.stream);
  const Key key = {site.context, call.routine, call.dtype, windows};
  auto found = kept->plans.find(key);
  if (found == kept->plans.end()) {
    if (kept->plans.size() >= kMostKeptPlans) kept->plans.clear();
    Plan plan(site, call.routine, call.dtype, windows);
    plan.choose(handle, chosen_once(key, [&] { return plan.fastest(handle, call.dtype); }));
    found = kept->plans.emplace(key, std::move(plan)).first;
  }
  if (call.dtype == DType::F64) return found->second.run<double>(handle, site, operands);
  found->second.run<float>(handle, site, operands);
}

bool has_cudnn(const Target& target) {
  const char* setting = std::getenv("KILN_CUDNN");
  if (setting != nullptr && std::string_view(setting) == "off") return false;
  // cuDNN has had no code for older GPUs since 9.11.
  constexpr int kOldestCapability = 75;
  const int capability = capability_of(target);
  if (capability < kOldestCapability) return false;
  try {
    open_for(
        toolkits_for(capability, is_driver_started() ? installed_driver_version() : 0).front());
    return true;
  } catch (const Error& error) {
    log_detail("convolutions are written out: {}", error.what());
    return false;
  }
}

}  // namespace kiln::runtime::cuda
