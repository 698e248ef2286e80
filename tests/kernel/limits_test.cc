// Code for OpenCL devices that have less than the one at hand, run on the one at hand.
#include <gmock/gmock.h>

#include "codegen/generate.h"
#include "ir/text/parser.h"
#include "passes/kernel/to_kernels.h"
#include "runtime/compile/compile.h"
#include "runtime/executable.h"
#include "tests/numeric/harness.h"

namespace kiln::numeric {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class SmallDevice : public ::testing::Test {
 protected:
  void SetUp() override { require_device(Backend::OpenCl); }

  static format::Module generate(const std::string& text,
                                 const std::function<void(Target&)>& limit) {
    const api::Request request = variations_for(Backend::OpenCl)[0].request;
    const ir::Graph graph = text::parse(text);
    Target target = api::to_program(graph, request).targets.at(0);
    limit(target);
    return codegen::generate(
        passes::to_kernels(api::to_placed_graph(graph, request), {&target, 1}, true));
  }

  static std::vector<Array> call(format::Module module) {
    runtime::compile_units(module);
    return runtime::instantiate(std::move(module))();
  }
};

TEST_F(SmallDevice, RefusesWhatItLacksByName) {
  EXPECT_THAT(
      [] { generate("graph f(x: f64[9]) { return x * x }", [](Target& t) { t.has_f64 = false; }); },
      ThrowsMessage<Error>(HasSubstr("cl_khr_fp64")));
  EXPECT_THAT(
      [] {
        generate("graph f(x: f64[9], i: i32[9]) { return x.at[i].add(1) }",
                 [](Target& t) { t.has_atomics64 = false; });
      },
      ThrowsMessage<Error>(HasSubstr("cl_khr_int64_base_atomics")));
}

// One float32 accumulator for each thread would be out by several parts in a million.
TEST_F(SmallDevice, SumsWithoutDoublesAndWithoutDrift) {
  const format::Module module = generate(
      "graph f() { return sum(where(arange(8000000) < 0, 0, float32(1) / 255)) }", [](Target& t) {
        t.has_f64 = false;
        t.multiprocessors = 1;
      });
  EXPECT_THAT(module.units[0].source, Not(HasSubstr("cl_khr_fp64")));
  const double exact = 8000000 * static_cast<double>(1.0F / 255);
  EXPECT_NEAR(call(module)[0].to_vector<float>()[0], exact, exact * 2e-7);
}

TEST_F(SmallDevice, KeepsToItsWorkGroupAndLocalMemory) {
  const format::Module module = generate(
      "graph f() { return zeros((3, 3000), i32).at[arange(3)[:, None], arange(9000) % "
      "3000].add(1).min(axis=1) }",
      [](Target& t) {
        t.max_block = 64;
        t.shared_bytes = 16 << 10;
      });
  for (const format::Step& step : module.steps)
    EXPECT_LE(std::get<format::Launch>(step.action).block, 64);
  EXPECT_THAT(module.units[0].source, HasSubstr("global_sum_i32"));
  EXPECT_EQ(mismatch(call(module)[0], "int32([3, 3, 3])"), "");
}

}  // namespace
}  // namespace kiln::numeric
