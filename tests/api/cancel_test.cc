// Cancelling from C++ and from C. Each loop here would run for days.
#include <chrono>
#include <thread>

#include "kiln/c_api.h"
#include "kiln/jit.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

constexpr int64_t kForever = int64_t{1} << 47;

template <typename Action>
std::jthread soon(Action action) {
  return std::jthread([action] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    action();
  });
}

class Cancelling : public OnDevice {
 protected:
  // Adds 1 to `total`, then 1 for each of `n` trips.
  static Function counter(const std::string& role) {
    const std::string end = role == "state" ? "total.value = after\nreturn n" : "return after";
    return compile_text("graph count(" + role + R"( total: f64[], n: i64[]) {
      _, after = while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + 1), (n * 0, total + 1))
      )" + end + "\n}",
                        {.device = device(), .cache = "off"});
  }
};
KILN_TEST_ON(Cancelling, "cpu", "cuda", "opencl");

TEST_P(Cancelling, ACallEndsAndLeavesItsStateAsItWas) {
  const Function count = counter("state");
  Array total = Array(0.0).to(device());
  Cancellation stop;
  const CancelScope scope(stop);
  count(total, int64_t{3'000'000});
  {
    const std::jthread other = soon([&] { stop.cancel(); });
    EXPECT_THROW(count(total, kForever), Cancelled);
  }
  EXPECT_THROW(count(total, int64_t{1}), Cancelled);
  EXPECT_THROW(counter("state"), Cancelled);
  stop.reset();
  count(total, int64_t{1});
  EXPECT_EQ(total.item<double>(), 3'000'003);
}

TEST_P(Cancelling, AnotherThreadsCallGoesOn) {
  const Function count = counter("");
  Cancellation stop;
  const CancelScope scope(stop);
  const std::jthread other = soon([&] {
    const Array result = count(0.0, int64_t{3'000'000})[0];
    stop.cancel();
    EXPECT_EQ(result.item<double>(), 3'000'001);
  });
  EXPECT_THROW(count(0.0, kForever)[0].wait(), Cancelled);
}

TEST_P(Cancelling, FromC) {
  const std::string bytes = save_bytes(counter("state"));
  KilnFunction* count = nullptr;
  ASSERT_EQ(kiln_load_bytes(bytes.data(), bytes.size(), GetParam(), &count), KILN_OK);
  double total = 0;
  int64_t trips = kForever, result = 0;
  const std::array<DLTensor, 3> tensors = {{{&total, {kDLCPU, 0}, 0, {kDLFloat, 64, 1}},
                                            {&trips, {kDLCPU, 0}, 0, {kDLInt, 64, 1}},
                                            {&result, {kDLCPU, 0}, 0, {kDLInt, 64, 1}}}};
  const auto call = [&] { return kiln_call(count, tensors.data(), 2, &tensors[2], 1, nullptr); };
  KilnCancellation* stop = kiln_cancellation_new();
  kiln_obey(stop);
  {
    const std::jthread other = soon([&] { kiln_cancel(stop); });
    EXPECT_EQ(call(), KILN_CANCELLED);
  }
  kiln_cancellation_reset(stop);
  trips = 2;
  EXPECT_EQ(call(), KILN_OK);
  EXPECT_EQ(total, 3);
  kiln_obey(nullptr);
  kiln_cancellation_free(stop);
  kiln_free(count);
}

}  // namespace
}  // namespace kiln::test
