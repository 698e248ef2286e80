// Fourier transforms by cuFFT. Its few functions are declared here, so the build needs no header.
#include <map>

#include "runtime/cuda/library.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cuda {
namespace {

struct Cufft {
  template <typename... Arguments>
  using Function = int (*)(Arguments...);
  using Size = long long;

  const Toolkit& toolkit;
  SharedLibrary library =
      open_library(toolkit, &Toolkit::cufft, "Fourier transforms on CUDA need cuFFT");
#define KILN_DECLARE(name, ...) Function<__VA_ARGS__> name = library.function<decltype(name)>(#name)
  KILN_DECLARE(cufftCreate, int*);
  KILN_DECLARE(cufftDestroy, int);
  KILN_DECLARE(cufftSetAutoAllocation, int, int);
  KILN_DECLARE(cufftMakePlanMany64, int, int, Size*, Size*, Size, Size, Size*, Size, Size, int,
               Size, size_t*);
  KILN_DECLARE(cufftSetStream, int, CUstream);
  KILN_DECLARE(cufftSetWorkArea, int, void*);
  KILN_DECLARE(cufftXtExec, int, void*, void*, int);
#undef KILN_DECLARE
};

void expect_success(int status) {
  constexpr int kAllocationFailed = 2;
  if (status == 0) return;
  fail(status == kAllocationFailed ? ErrorKind::OutOfMemory : ErrorKind::Device,
       "cuFFT failed with status {}", status);
}

// A cufftType.
int type_of(const format::LibraryCall& call) {
  const int single = call.routine == Routine::Fourier       ? 0x29
                     : call.routine == Routine::RealFourier ? 0x2a
                                                            : 0x2c;
  return call.dtype == DType::F64 ? single + 0x40 : single;
}

struct Plan {
  int handle = 0;
  size_t work_bytes = 0;
};

}  // namespace

class FourierPlans {
 public:
  const Plan& find(const Site& site, int type, int64_t batch, std::vector<long long> lengths) {
    constexpr size_t kMostKept = 64;
    const auto key = std::tuple(type, batch, lengths);
    if (const auto found = plans_.find(key); found != plans_.end()) return *found->second;
    if (plans_.size() >= kMostKept) {
      site.queue.wait();
      plans_.clear();
    }
    const Cufft& api = opened<Cufft>(site.toolkit);
    int handle = 0;
    expect_success(api.cufftCreate(&handle));
    const std::shared_ptr<Plan> plan(new Plan{handle}, [&api, context = site.context](Plan* own) {
      release_in(context, [&] { api.cufftDestroy(own->handle); });
      delete own;
    });
    expect_success(api.cufftSetAutoAllocation(handle, 0));
    expect_success(api.cufftMakePlanMany64(handle, static_cast<int>(lengths.size()), lengths.data(),
                                           nullptr, 1, 0, nullptr, 1, 0, type, batch,
                                           &plan->work_bytes));
    return *(plans_[key] = plan);
  }

 private:
  std::map<std::tuple<int, int64_t, std::vector<long long>>, std::shared_ptr<Plan>> plans_;
};

void transform(std::shared_ptr<FourierPlans>& plans, const Site& site,
               const format::LibraryCall& call, const Frame& frame) {
  const Operands<void> operands(call, frame);
  const int64_t a = operands.size(1), b = operands.size(2), n = operands.size(3);
  if (operands.batch() * a * b * n == 0) return;
  std::vector<long long> lengths = {a, b};
  std::erase(lengths, 1);
  lengths.push_back(n);
  if (!plans) plans = std::make_shared<FourierPlans>();
  const Plan& plan = plans->find(site, type_of(call), operands.batch(), lengths);

  // The inverse of a real transform overwrites its input, so it gets a copy.
  const bool copies = call.routine == Routine::InverseRealFourier;
  const int64_t count = copies ? operands.batch() * a * b * (n / 2 + 1) : 0;
  const int64_t work_bytes = (static_cast<int64_t>(plan.work_bytes) + 256) / 256 * 256;
  char* work =
      static_cast<char*>(site.queue.reused_scratch(work_bytes + 2 * count * size_of(call.dtype)));
  void* input = copies ? work + work_bytes : operands.buffer(0);
  if (copies) {
    site.launch(call.dtype == DType::F32 ? "hermitian_float" : "hermitian_double", count, input,
                operands.buffer(0), a, b, n);
  }
  const Cufft& api = opened<Cufft>(site.toolkit);
  const bool is_inverse = call.routine == Routine::Fourier ? operands.flag(0) : copies;
  expect_success(api.cufftSetStream(plan.handle, site.stream));
  expect_success(api.cufftSetWorkArea(plan.handle, work));
  expect_success(api.cufftXtExec(plan.handle, input, operands.buffer(1), is_inverse ? 1 : -1));
}

}  // namespace kiln::runtime::cuda
