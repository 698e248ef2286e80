// How many kernels a call launches, and how many copies it makes between devices.
#include <fmt/format.h>

#include <cstdlib>

#include "ir/text/parser.h"
#include "tests/numeric/harness.h"
#include "tests/reference/host_arrays.h"
#include "tests/reference/interpreter.h"

namespace kiln::numeric {
namespace {

// Asks PoCL for two devices. It reads this once, when the first test starts it.
[[maybe_unused]] const int kTwoPoclDevices = setenv("POCL_DEVICES", "cpu cpu", 0);

// Calls a graph on arguments that are already on their devices, and checks the results.
Stats traffic_of(std::string_view text, const api::Request& request) {
  const reference::Case subject = with_ordinary_arguments(text::parse(text));
  compile_for_listed_gpus(subject.graph, request);
  const Function function = api::compile_function(subject.graph, request);
  std::vector<Array> arguments;
  for (const Port& input : function.inputs()) {
    arguments.push_back(reference::to_array(subject.inputs[arguments.size()]).to(input.device));
  }
  const Stats before = stats();
  const std::vector<Array> results = function.call(arguments);
  const Stats after = stats();
  const auto expected = reference::interpret(subject.graph, subject.inputs).outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_EQ(reference::compare(expected[i], reference::to_tensor(results[i])), "") << text;
  }
  return {.launches = after.launches - before.launches,
          .transfers = after.transfers - before.transfers,
          .transfer_bytes = after.transfer_bytes - before.transfer_bytes};
}

using Traffic = OnEveryDevice;
KILN_ON_EVERY_DEVICE(Traffic);

std::string through_the_host(Device device) {
  return fmt::format(R"(
    graph permute(x: f32[300, 10] @{0}, table: i32[5, 10] @{0}) {{
      h = transfer(x, cpu)
      return transfer(h[arange(300)[:, None, None], table[None]], {0})
    }})",
                     device.name());
}

TEST_P(Traffic, IndexingIsOneKernelAndNoTransfer) {
  for (const std::string& text :
       {through_the_host(device()),
        std::string("graph f(x: f32[300, 10], table: i32[5, 10]) { return x[:, table] }")}) {
    const Stats traffic = traffic_of(text, request());
    EXPECT_EQ(traffic.launches, 1) << text;
    EXPECT_EQ(traffic.transfers, 0) << text;
  }
}

TEST_P(Traffic, WithoutTheOptionalPassesTheTripThroughTheHostStillRuns) {
  api::Request plain = request();
  plain.optimize = false;
  EXPECT_GE(traffic_of(through_the_host(device()), plain).launches, 1);
}

TEST_P(Traffic, OneKernelReadsTheRowsForALogDensityAndItsGradients) {
  const ir::Graph graph = text::parse(R"(
    graph intercepts(a: f64[85], sigma: f64[], group: i32[1000000], y: f64[1000000]) {
      r = (y - a[group]) / sigma
      logp = sum(-0.5 * r * r - log(sigma))
      return logp, grad(logp, [a, sigma])
    })");
  constexpr int64_t kRowBytes = int64_t{1'000'000} * (4 + 8);
  int64_t heavy_launches = 0;
  int64_t bytes = 0;
  for (const format::Step& step : api::to_source(graph, request()).steps) {
    const auto* launch = std::get_if<format::Launch>(&step.action);
    ASSERT_NE(launch, nullptr);
    heavy_launches += launch->bytes_moved.factor >= kRowBytes / 4 ? 1 : 0;
    bytes += launch->bytes_moved.factor;
  }
  EXPECT_EQ(heavy_launches, 1);
  EXPECT_GE(bytes, kRowBytes);
  EXPECT_LT(bytes, kRowBytes * 5 / 4);
}

// Each half of the work stays with its data, and only what the other half needs crosses, once.
void expect_fewest_transfers(Device first, Device second) {
  if (!require_device(first) || !require_device(second)) return;
  const Stats traffic = traffic_of(fmt::format(R"(
    graph split(x: f64[200, 30] @{0}, y: f64[200, 30] @{1}) {{
      means = mean(exp(x), axis=0)
      there = transfer(transfer(means, cpu), {1})
      return sum(y * there, axis=1), y - transfer(means, {1}), x * 2
    }})",
                                               first.name(), second.name()),
                                   variations_for(first)[0].request);
  EXPECT_EQ(traffic.transfers, 1);
  EXPECT_EQ(traffic.transfer_bytes, 30 * sizeof(double));
}

TEST(TwoDevices, CpuAndOpenCl) { expect_fewest_transfers("cpu", "opencl"); }

TEST(TwoDevices, CudaAndOpenCl) { expect_fewest_transfers("cuda", "opencl"); }

TEST(TwoDevices, BothOpenCl) {
  std::vector<Device> devices;
  for (const DeviceInfo& info : list_devices()) {
    if (info.available && info.device.backend == Backend::OpenCl) devices.push_back(info.device);
  }
  if (devices.size() < 2) GTEST_SKIP() << "there are fewer than two OpenCL devices";
  expect_fewest_transfers(devices[0], devices[1]);
}

}  // namespace
}  // namespace kiln::numeric
