// Compiling through the cache: what is in a key, and what is not.
#include "kiln/jit.h"

#include <cmath>
#include <set>

#include "api/stages.h"
#include "base/file.h"
#include "ir/text/parser.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

std::string graph_of(const std::string& expression) {
  return "graph f(a: f64[], b: f64[]) {\n  y = " + expression + "\n  return y\n}\n";
}

class Compiling : public OnDevice {
 protected:
  double evaluate(const std::string& expression) const {
    return compile_text(graph_of(expression), options)(3.0, 1.0)[0].item<double>();
  }

  Folder folder;
  CompileOptions options{.device = device(), .cache = folder / "cache.db"};
};
KILN_TEST_ON(Compiling, "cpu", "cuda", "opencl");

TEST_P(Compiling, GraphsThatDifferInAnEdgeOrInTheSignOfZeroDoNotMeet) {
  const Stats before = stats();
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(evaluate("(a - b) * a"), 6);
    EXPECT_EQ(evaluate("(a - b) * b"), 2);
    EXPECT_EQ(evaluate("a / (b * 0.0)"), INFINITY);
    EXPECT_EQ(evaluate("a / (b * -0.0)"), -INFINITY);
  }
  EXPECT_EQ(stats().compiles - before.compiles, 4);
  EXPECT_EQ(stats().cache_hits - before.cache_hits, 4);
}

TEST_P(Compiling, AHitReportsErrorsAtItsOwnSourcePositions) {
  write_file(folder / "one.kiln", "graph one(x: f64[3], i: i64[]) {\n  y = x[i]\n  return y\n}\n");
  write_file(
      folder / "two.kiln",
      "# Moved.\ngraph two(x: f64[3], i: i64[]) {\n  unused = i + 1\n  y = x[i]\n  return y\n}\n");
  const Stats before = stats();
  const Function one = compile_file(folder / "one.kiln", options);
  const Function two = compile_file(folder / "two.kiln", options);
  EXPECT_EQ(stats().cache_hits - before.cache_hits, 1);
  EXPECT_EQ(two.name(), "two");
  const auto overrun = [](const Function& f) {
    f(std::vector{1.0, 2.0, 3.0}, int64_t{3})[0].wait();
  };
  expect_error(ErrorKind::Index, "one.kiln:2:", [&] { overrun(one); });
  expect_error(ErrorKind::Index, "two.kiln:4:", [&] { overrun(two); });
  expect_error(ErrorKind::Index, "two.kiln:4:", [&] { overrun(load_bytes(save_bytes(two))); });
}

TEST_P(Compiling, ThreadsCompileAndCallAtOnce) {
  on_threads(device().is_host() ? 32 : 4, [&](int thread) {
    EXPECT_EQ(evaluate("a * b + " + std::to_string(thread / 2)), 3 + thread / 2);
  });
}

TEST_P(Compiling, ABuildersDimsCanBeBoundOrLeftDynamic) {
  const Graph graph;
  graph.output("total", sum(graph.input("x", DType::I32, {graph.dim("n")})));
  EXPECT_EQ(compile(graph, options).inputs()[0].type, "i32[n]");
  options.dims = {{"n", 2}};
  const Function bound = compile(graph, options);
  EXPECT_EQ(bound.inputs()[0].type, "i32[2]");
  EXPECT_EQ(bound(std::vector{3, 4})[0].item<int64_t>(), 7);
}

TEST(Keys, EachOptionAndTargetIsInTheKey) {
  const Folder folder;
  const ir::Graph graph = text::parse("graph f(x: f32[n]) {\n  y = x + 1\n  return y\n}\n");
  using Change = void (*)(api::Request&);
  std::set<std::string> keys;
  for (const Change change :
       std::vector<Change>{[](auto&) {}, [](auto& request) { request.relaxed = true; },
                           [](auto& request) { request.optimize = false; },
                           [](auto& request) { request.dims["n"] = 1; },
                           [](auto& request) { request.dims["n"] = 2; },
                           [](auto& request) { request.overrides.width = 1; },
                           [](auto& request) { request.arch = "x86-64"; },
                           [](auto& request) { request.arch = "sm_80"; },
                           [](auto& request) { request.arch = "sm_90"; },
                           [](auto& request) { request.arch = "compute_90"; }}) {
    api::Request request{{.arch = "x86-64-v3", .cache = folder / "cache.db"}};
    change(request);
    const api::Compiled first = api::compile_module(graph, request);
    EXPECT_FALSE(first.hit);
    EXPECT_TRUE(keys.insert(first.key).second);
    EXPECT_TRUE(api::compile_module(graph, request).hit);
  }
}

TEST(Keys, AnArchitectureThatNoDeviceWouldUseIsRefused) {
  expect_error(ErrorKind::Value, "sm_90 is for no device of this graph", [] {
    compile_text(graph_of("a + b"), {.device = "cpu", .arch = "sm_90", .cache = "off"});
  });
}

}  // namespace
}  // namespace kiln::test
