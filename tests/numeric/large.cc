// Arrays past 2^31 and 2^32 elements or bytes. Each test needs up to 10 GB on its device.
#include <algorithm>

#include "tests/numeric/harness.h"

namespace kiln::numeric {
namespace {

class Large : public OnEveryDevice {
 protected:
  static Array call(std::string_view text, const Array& x) {
    return compile_text(text, request())(x)[0];
  }

  template <typename T>
  static Array filled(std::vector<int64_t> shape, T value) {
    Array result = Array::empty(dtype_of<T>(), std::move(shape));
    std::fill_n(static_cast<T*>(result.data()), result.size(), value);
    return result;
  }
};
KILN_ON_EVERY_DEVICE(Large);

TEST_P(Large, ASumPast2To32) {
  constexpr int64_t kCount = (int64_t{1} << 32) + 8;
  const Array ones = filled<int8_t>({kCount}, 1);
  EXPECT_EQ(call("graph f(x: i8[4294967304]) { return x.sum() }", ones).item<int64_t>(), kCount);
  EXPECT_EQ(call("graph f(x: i8[n]) { return x.sum() }", ones).item<int64_t>(), kCount);
}

TEST_P(Large, ACopyJustUnder2To32) {
  const Array x = filled<int8_t>({(int64_t{1} << 32) - 127}, 3);
  static_cast<int8_t*>(x.data())[x.size() - 1] = 5;
  const Array y = call("graph f(x: i8[4294967169]) { return x + 1 }", x).to("cpu");
  const auto* first = static_cast<const int8_t*>(y.data());
  EXPECT_EQ(std::count(first, first + y.size(), 4), y.size() - 1);
  EXPECT_EQ(first[y.size() - 1], 6);
}

TEST_P(Large, ArgmaxPast2To31Bytes) {
  constexpr int64_t kColumns = (1 << 23) + 1;
  const Array z = filled<float>({64, kColumns}, 0);
  std::fill_n(static_cast<float*>(z.data()) + 32 * kColumns, kColumns, 1);
  const Array best = call("graph f(z: f32[64, 8388609]) { return z.argmax(0) }", z);
  EXPECT_EQ(std::ranges::count(best.to_vector<int64_t>(), 32), kColumns);
}

TEST_P(Large, ARunningMaximumPast2To31) {
  const Array x = filled<int8_t>({(int64_t{1} << 31) + 8}, 1);
  static_cast<int8_t*>(x.data())[x.size() - 3] = 2;
  EXPECT_EQ(
      mismatch(call("graph f(x: i8[2147483656]) { return cummax(x)[-4:] }", x), "i8([1, 2, 2, 2])"),
      "");
}

TEST_P(Large, AFloat32SumOfAHundredMillionTerms) {
  const Array x = filled<float>({100'000'000}, 0.1F);
  const double exact = 1e8 * static_cast<double>(0.1F);
  EXPECT_NEAR(call("graph f(x: f32[100000000]) { return x.sum() }", x).item<float>(), exact,
              1e-6 * exact);
}

}  // namespace
}  // namespace kiln::numeric
