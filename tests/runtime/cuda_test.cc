// Living beside other users of CUDA.
#include "runtime/cuda/driver.h"
#include "runtime/devices.h"
#include "tests/runtime/sketch.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

using runtime::cuda::check;
using runtime::cuda::driver;

struct Contexts {
  const SharedLibrary& library = driver().library;
  KILN_IMPORT(cuCtxCreate);
  KILN_IMPORT(cuCtxDestroy);
  KILN_IMPORT(cuCtxGetCurrent);

  CUcontext current() const {
    CUcontext context = nullptr;
    check(cuCtxGetCurrent(&context), "ask for the context");
    return context;
  }
};

using Neighbours = OnDevice;
KILN_TEST_ON(Neighbours, "cuda");

TEST_P(Neighbours, TheCallersContextIsLeftAsItWas) {
  const Contexts api;
  const auto work = [] {
    EXPECT_EQ(numbers(adder(device(), 1).build()(Numbers{1})[0]), Numbers{2});
  };
  on_threads(1, [&](int) {
    work();
    EXPECT_EQ(api.current(), nullptr);
    CUcontext own = nullptr;
    check(api.cuCtxCreate(&own, nullptr, 0, 0), "create a context");
    work();
    EXPECT_EQ(api.current(), own);
    check(api.cuCtxDestroy(own), "destroy a context");
  });
}

TEST_P(Neighbours, WorkIsOrderedInTheCallersStream) {
  constexpr int64_t kSize = 1 << 22;
  const Function f = adder(device(), 1).build();
  on_threads(3, [&](int) {
    const runtime::cuda::Current current(
        static_cast<CUcontext>(runtime::context_of(device()).native_context()));
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    Array x = Array::empty(DType::I64, {kSize}, device());
    x.wait();
    for (int64_t byte = 0; byte < 20; ++byte) {
      const int64_t element = byte * 0x0101010101010101;
      check(driver().cuMemsetD8Async(runtime::cuda::device_address(x.data()), byte, x.bytes(),
                                     stream),
            "fill");
      Array y;
      f.call({&x, 1}, {&y, 1}, stream);
      int64_t last = 0;
      check(driver().cuMemcpyDtoHAsync(
                &last, runtime::cuda::device_address(y.data()) + y.bytes() - 8, 8, stream),
            "read");
      check(driver().cuStreamSynchronize(stream), "wait");
      EXPECT_EQ(last, element + 1);
      f.call({&x, 1}, {&y, 1}, stream);
      EXPECT_EQ(numbers(f(y)[0]).back(), element + 2);
    }
    check(driver().cuStreamDestroy(stream), "destroy a stream");
  });
}

}  // namespace
}  // namespace kiln::test
