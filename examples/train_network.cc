// Trains a 1-100-100-1 ReLU network on y = x^2 with Adam. The weights and the optimiser's moments
// are states, so they stay on the device, and only each batch and its loss cross the bus:
//
//   train_network [DEVICE]
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "kiln/jit.h"

namespace {

constexpr int64_t kBatch = 256;
constexpr int kSteps = 1000;
constexpr int64_t kWidths[] = {1, 100, 100, 1};
constexpr kiln::DType kFloat = kiln::DType::F32;

// In [-limit, limit). The same on every platform, unlike the standard distributions.
std::vector<float> uniform(std::minstd_rand& engine, int64_t count, double limit) {
  std::vector<float> values(count);
  for (float& value : values) {
    value = static_cast<float>(
        limit * (2.0 * static_cast<double>(engine()) / std::minstd_rand::modulus - 1));
  }
  return values;
}

// A graph of one training step, and an argument for each of its inputs.
class Trainer {
 public:
  Trainer(kiln::Device device, std::minstd_rand& engine) : device_(device) {
    const kiln::Value x = graph_.input("x", kFloat, {kBatch, 1});
    arguments_.emplace_back();
    kiln::Values parameters;
    kiln::Value layer = x;
    for (size_t i = 1; i < std::size(kWidths); ++i) {
      const int64_t in = kWidths[i - 1];
      const int64_t out = kWidths[i];
      const double limit = 1 / std::sqrt(static_cast<double>(in));
      const kiln::Value weights = state({uniform(engine, in * out, limit), {in, out}});
      const kiln::Value biases = state(uniform(engine, out, limit));
      layer = matmul(i == 1 ? layer : maximum(layer, 0), weights) + biases;
      parameters.insert(parameters.end(), {weights, biases});
    }
    const kiln::Value loss = mean(square(layer - x * x));
    graph_.output("loss", loss);
    adam(parameters, grad(loss, parameters));
  }

  kiln::Function compile() const { return kiln::compile(graph_, {.device = device_}); }

  float step(const kiln::Function& function, const std::vector<float>& batch) {
    arguments_[0] = {batch, {kBatch, 1}};
    return function.call(arguments_)[0].item<float>();
  }

 private:
  kiln::Value state(const kiln::Array& initial) {
    arguments_.push_back(initial.to(device_));
    const kiln::Shape shape(initial.shape().begin(), initial.shape().end());
    return graph_.state("state" + std::to_string(arguments_.size()), kFloat, shape);
  }

  kiln::Value zeros_like(const kiln::Value& x) {
    std::vector<int64_t> shape;
    for (const kiln::Extent extent : x.shape()) shape.push_back(extent.factor);
    return state({std::vector<float>(x.size().as_extent().value_or(0).factor), shape});
  }

  // Every update reads the old values.
  void adam(const kiln::Values& parameters, const kiln::Values& gradients) {
    const kiln::Value count = state(0.0F);
    const kiln::Value t = count + 1;
    graph_.update(count, t);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const kiln::Value old_mean = zeros_like(parameters[i]);
      const kiln::Value old_square = zeros_like(parameters[i]);
      const kiln::Value m = 0.9 * old_mean + 0.1 * gradients[i];
      const kiln::Value v = 0.999 * old_square + 0.001 * square(gradients[i]);
      const kiln::Value direction =
          m / (1 - power(0.9, t)) / (sqrt(v / (1 - power(0.999, t))) + 1e-8);
      graph_.update(old_mean, m);
      graph_.update(old_square, v);
      graph_.update(parameters[i], parameters[i] - 0.001 * direction);
    }
  }

  kiln::Device device_;
  kiln::Graph graph_{"train_step"};
  std::vector<kiln::Array> arguments_;
};

}  // namespace

int main(int argc, char** argv) try {
  const kiln::Device device = argc > 1 ? kiln::Device(argv[1]) : kiln::default_device();
  std::minstd_rand engine(1);
  Trainer trainer(device, engine);
  const kiln::Function function = trainer.compile();

  const kiln::Stats before = kiln::stats();
  for (int step = 1; step <= kSteps; ++step) {
    const float loss = trainer.step(function, uniform(engine, kBatch, 1));
    if (step <= 3 || step == 10 || step == 30 || step % 100 == 0)
      std::printf("step %d loss %.6g\n", step, loss);
  }
  const kiln::Stats after = kiln::stats();
  std::printf("transfers %ld bytes %ld\n", after.transfers - before.transfers,
              after.transfer_bytes - before.transfer_bytes);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train_network: %s\n", error.what());
  return 1;
}
