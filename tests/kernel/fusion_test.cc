// Graph text in, kernels out.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/text/parser.h"
#include "passes/kernel/to_kernels.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

ir::Program fuse(const std::string& text) {
  const Target gpu = {.device = Backend::Cuda, .architecture = "sm_90", .multiprocessors = 132};
  return passes::to_kernels(passes::run_pipeline(text::parse(text), {.device = gpu.device}),
                            {&gpu, 1}, true);
}

int count(const std::string& text, const std::string& part) {
  int found = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

TEST(Fusion, MakesAsFewKernelsAsTheDataFlowAllows) {
  const std::string head =
      "graph f(x: f32[2000, 600], y: f32[600, 2000], w: f32[600], i: i32[2000]) { return ";
  const std::pair<const char*, size_t> cases[] = {
      {"exp(x) + 1, x * w", 1},
      {"softmax(x, axis=1)", 1},
      {"sum(x, axis=0), sum(x, axis=1), sum(x)", 1},
      {"tanh(x @ w) @ x", 1},
      {"exp(y).T + x", 1},
      {"x[arange(2000), i] - logsumexp(x, axis=1)", 1},
      {"zeros(9, f32).at[i].add(max(x, axis=1))", 1},
      {"sum(where(all(w[i] > 0), exp(w[i]), -inf))", 2},
      {"tanh(w @ y + 1)", 1},
      {"softmax(reshape(x, [20, 100, 600]) @ w, axis=1)", 2},
      {"x - mean(x)", 2},
      {"x - max(x, axis=0)", 2},
      {"sum(x, axis=1)[i]", 2},
  };
  for (const auto& [results, kernels] : cases) {
    const ir::Program program = fuse(head + results + " }");
    EXPECT_EQ(program.steps.size(), kernels) << ir::to_string(program);
  }
}

TEST(Fusion, KeepsCostlyValuesAndRecomputesCheapOnes) {
  const std::string costly =
      ir::to_string(fuse("graph f(x: f32[900, 70]) { return softmax(x, axis=1) }"));
  EXPECT_EQ(count(costly, "exp("), 1) << costly;
  const std::string cheap =
      ir::to_string(fuse("graph f(x: f32[90000]) { c = x - mean(x)\n return c / max(c) }"));
  EXPECT_EQ(count(cheap, "subtract("), 2) << cheap;
}

TEST(Fusion, SharesWorkBetweenAValueAndItsNegative) {
  const std::string kernels = ir::to_string(
      fuse("graph f(x: f32[9000], y: f32[9000]) { return softplus(x * y) + expit(-y * x) }"));
  EXPECT_EQ(count(kernels, "exp("), 1) << kernels;
}

TEST(Fusion, SaysWhyAKernelIsSeparate) {
  EXPECT_THAT(ir::to_string(fuse("graph f(x: f32[90000]) { return x / sum(x) }")),
              HasSubstr("it needs a reduction over all rows"));
}

TEST(Fusion, CutsFewLongRowsIntoSegments) {
  const ir::Program program = fuse("graph f(x: f32[3, 9000000]) { return sum(x, axis=1) }");
  EXPECT_GT(std::get<ir::Kernel>(program.steps[0].action).rows.factor, 1000);
}

TEST(Fusion, ASmallUpdateDoesNotGiveItsFewRowsToALargeCopy) {
  const ir::Program program = fuse(
      "graph f(x: f32[24, 256, 64], i: i32[1], v: f32[24, 1, 64]) { return x.at[:, i].set(v) }");
  EXPECT_GT(std::get<ir::Kernel>(program.steps[0].action).rows.factor, 1000);
}

TEST(Fusion, OverwritesADonatedInputOnlyIfEachElementIsReadFirst) {
  const auto is_in_place = [](const std::string& result) {
    const ir::Program program = fuse("graph f(donated x: f32[64, 64]) { return " + result + " }");
    return program.outputs[0].buffer == program.inputs[0].buffer;
  };
  EXPECT_TRUE(is_in_place("x * x + 1"));
  EXPECT_TRUE(is_in_place("x - mean(x)"));
  EXPECT_FALSE(is_in_place("x + x.T"));
  EXPECT_FALSE(is_in_place("x + x[::-1]"));
}

}  // namespace
}  // namespace kiln
