// A user's kernels, callbacks and gradients, from C++. tests/python/test_custom.py has the rest.
#include "kiln/jit.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

class CustomOps : public OnDevice {
 protected:
  std::vector<Array> run(const std::vector<double>& argument) const {
    return compile(graph, {.device = device(), .cache = "off"})(argument);
  }

  Graph graph;
  Value x = graph.input("x", DType::F64, {graph.dim("n")});
  std::vector<ArrayType> like_x = {{x.dtype(), x.shape()}};
};
KILN_TEST_ON(CustomOps, "cpu", "cuda");

TEST_P(CustomOps, AKernelTakesACustomGradient) {
  const KernelSource source{
      .name = "minus_square",
      .cuda = R"(__global__ void minus_square(const double* x, int n, double* y) {
                   if (blockIdx.x < n) y[blockIdx.x] = -x[blockIdx.x] * x[blockIdx.x];
                 })",
      .cpu = R"(void minus_square(const double* x, int n, double* y) {
                  for (int i = 0; i < n; ++i) y[i] = -x[i] * x[i];
                })"};
  const auto forward = [&](const Values& in) {
    return kernel(graph, source, {in[0], in[0].size()}, {.outputs = like_x, .grid = x.shape()});
  };
  const auto backward = [](const Values& in, const Values& g) { return Values{-2 * in[0] * g[0]}; };
  const Value y = custom_vjp(graph, forward, backward, {x})[0];
  graph.output("y", y);
  graph.output("slope", grad(sum(y), {x})[0]);
  const std::vector<Array> results = run({1, 3});
  EXPECT_EQ(results[0].to_vector<double>(), std::vector({-1.0, -9.0}));
  EXPECT_EQ(results[1].to_vector<double>(), std::vector({-2.0, -6.0}));
}

TEST_P(CustomOps, ACallbackGetsItsArgumentsWhereItAsks) {
  const auto reverse = [&](const std::vector<Array>& arguments) {
    EXPECT_EQ(arguments[0].device(), device());
    std::vector<double> elements = arguments[0].to_vector<double>();
    std::ranges::reverse(elements);
    return std::vector<Array>{elements};
  };
  graph.output("y", callback(graph, reverse, {2 * x}, like_x, true)[0] + 1);
  EXPECT_EQ(run({1, 2, 3})[0].to_vector<double>(), std::vector({7.0, 5.0, 3.0}));
}

}  // namespace
}  // namespace kiln::test
