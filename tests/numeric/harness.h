// Running a case on a device and holding it against the reference interpreter.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "api/stages.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/seeds.h"

namespace kiln::numeric {

using reference::environment;
using reference::seeds;
using reference::UndecidedCount;

// Skips the current test if the device is absent, or fails it under KILN_REQUIRE_GPU=1. The caller
// goes on only if this returns true.
bool require_device(Device device);

// A test that runs once for each back end, as Suite.Test/cpu, /opencl and /cuda.
class OnEveryDevice : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;
  static Device device() { return GetParam(); }
  static api::Request request();  // For this device, with no cache.
};

#define KILN_ON_EVERY_DEVICE(Suite)                                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("cpu", "opencl", "cuda"), \
                           [](const auto& test) { return std::string(test.param); })

// One way to compile: the optional passes on or off, or one forced schedule.
struct Variation {
  std::string name;
  api::Request request;
};
std::vector<Variation> variations_for(Device device);

// Compiles a graph for each CUDA architecture in KILN_TEST_ARCHS, and fails the test if one is
// refused. While that is set, judge() does only this for CUDA, and so needs no GPU.
void compile_for_listed_gpus(const ir::Graph& graph, api::Request request);

// Floats in [-1, 1] and integers in [0, 7), for a graph with no dims.
reference::Case with_ordinary_arguments(ir::Graph graph);

// The value of a constant expression in the graph language, by the reference interpreter.
reference::Tensor literal(std::string_view expression);
Array array(std::string_view expression);
// Empty if the two are equal, in the signs of their zeros too.
std::string mismatch(const Array& actual, std::string_view expected);

// Calls a function, and gives a tensor for each of the graph's outputs, updates included.
std::vector<reference::Tensor> run(const Function& function, const reference::Case& subject);

struct Verdict {
  // Empty if the compiled graph gives what the reference allows, or raises the error that it does.
  std::string wrong;
  // False if the case shows nothing: rounding could have changed its control flow or a check, or
  // the passes found that no result needs a check that fails. Tests bound the number of such cases.
  bool is_decided = true;
};
Verdict judge(const reference::Case& subject, const api::Request& request);
// The same for a case that must be decided.
std::string discrepancy(const reference::Case& subject, const api::Request& request);

// The graph as text. It, its arguments, its kernels and its source also go to a folder.
std::string describe_failure(const reference::Case& subject, const api::Request& request,
                             const std::string& label);

}  // namespace kiln::numeric
