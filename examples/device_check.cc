// Which device does the work? Takes exp of 230,400 floats 1,000 times, and reads each result on
// the host:
//
//   device_check [DEVICE]
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "kiln/jit.h"

int main(int argc, char** argv) try {
  constexpr int kLength = 230'400;
  constexpr int kCalls = 1000;
  const kiln::Device device = argc > 1 ? kiln::Device(argv[1]) : kiln::default_device();

  const kiln::Graph graph("device_check");
  graph.output("y", exp(graph.input("x", kiln::DType::F32, {kLength})));
  const kiln::Function function = kiln::compile(graph, {.device = device});

  std::vector<float> x(kLength);
  std::minstd_rand engine(22);
  for (float& value : x) value = std::generate_canonical<float, 24>(engine);
  const kiln::Array resident = kiln::Array(x).to(device);

  kiln::Array result;
  kiln::Array on_host;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) {
    result = function(resident)[0];
    on_host = result.to("cpu");
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  const std::vector<float> y = on_host.to_vector<float>();
  double error = 0;
  for (int i = 0; i < kLength; ++i) {
    const double relative = std::abs(y[i] / std::exp(double{x[i]}) - 1);
    if (relative > error || std::isnan(relative)) error = relative;
  }
  std::printf("%d calls took %.3f s, with a relative error of at most %.1e\n", kCalls, time.count(),
              error);
  // The result says where it was computed, whatever was asked for.
  for (const kiln::DeviceInfo& info : kiln::list_devices()) {
    if (info.device != result.device()) continue;
    std::printf("Used %s (%s)\n", info.device.name().c_str(), info.description.c_str());
  }
  return error < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "device_check: %s\n", error.what());
  return 1;
}
