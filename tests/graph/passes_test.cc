// What each pass makes of a graph, and that none changes a result.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "ir/hash.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "passes/pipeline.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/seeds.h"

namespace kiln {
namespace {

using ir::Op;

ir::Graph after(std::string_view wanted, std::string_view inputs, std::string_view body,
                passes::Options options = {}) {
  options.verify = true;
  ir::Graph result;
  passes::run_pipeline(text::parse(fmt::format("graph g({}) {{\n{}\n}}", inputs, body)), options,
                       [&](std::string_view pass, const ir::Graph& graph) {
                         if (pass == wanted) result = graph;
                       });
  return result;
}

// Each pair is two expressions: what goes in, and what comes out as it would be written.
void expect_rewrites(std::string_view pass, std::string_view inputs,
                     const std::vector<std::pair<std::string, std::string>>& cases,
                     const passes::Options& options = {}) {
  for (const auto& [from, to] : cases) {
    const ir::Graph actual = after(pass, inputs, "y = " + from + "\nreturn y", options);
    const ir::Graph expected = after("place", inputs, "y = " + to + "\nreturn y", options);
    EXPECT_EQ(ir::fingerprint(actual).hash, ir::fingerprint(expected).hash)
        << from << " gave\n"
        << text::to_text(actual) << "instead of\n"
        << text::to_text(expected);
  }
}

int count(const ir::Graph& graph, Op op, std::string_view function = "") {
  int total = 0;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    total += node.op == op && (function.empty() || name_of(node) == function) ? 1 : 0;
    for (const auto& body : node.bodies) total += count(*body, op, function);
  }
  return total;
}

const ir::Graph& only_body(const ir::Graph& graph) {
  EXPECT_EQ(count(graph, Op::Loop), 1) << text::to_text(graph);
  ir::NodeId id = 0;
  while (graph[id].op != Op::Loop) ++id;
  return *graph[id].bodies[0];
}

constexpr std::string_view kInputs =
    "x: f64[6], z: f64[6], s: f64[], m: f64[4, 6], k: i32[6], d: f64[n]";

TEST(Simplify, Rewrites) {
  expect_rewrites("simplify", kInputs,
                  {
                      {"x * 1 / 1 - 0", "x"},
                      {"-(-x) + -z", "x - z"},
                      {"x * z - z * x", "x * z - x * z"},
                      {"x / 4", "x * 0.25"},
                      {"x * (f64(2) + f64(3))", "x * 5"},
                      {"k * 0 + k", "k"},
                      {"k.astype(i64).astype(i32)", "k"},
                      {"where(asarray(True), x, z)", "x"},
                      {"cond(asarray(False), lambda: x[k], lambda: z)", "z"},
                      {"exp(broadcast_to(s, (4, 6))) * 2", "broadcast_to(exp(s) * 2, (4, 6))"},
                      {"m.T.T.reshape(3, 8).ravel()", "m.ravel()"},
                      {"x[1:][::2][1:]", "x[3::2]"},
                      {"d[1:][1:]", "d[2:]"},
                      {"concatenate([x, z, x])[7:9]", "z[1:3]"},
                      {"concatenate([x[:2], x[2:]])", "x"},
                      {"concatenate([d[:1], d[1:]])", "d"},
                      {"sum(broadcast_to(x, (4, 6)), 0)", "x * 4"},
                      {"max(broadcast_to(s, (4, 6)))", "s"},
                      {"sum(concatenate([m.T.ravel(), s[None]]))", "s + sum(m)"},
                      {"asarray([0, 1, 2])", "arange(3)"},
                      {"asarray([1.0, 5.0])[::-1] * 2", "asarray([10.0, 2.0])"},
                  });
}

TEST(Simplify, KeepsSignedZerosNanAndRounding) {
  for (const char* text : {"x + 0", "x * 0", "x - x", "x / x", "x / 3", "(x + 1) - 1", "x != x",
                           "x.astype(f32).astype(f64)", "k.astype(i8).astype(i32)"}) {
    expect_rewrites("simplify", kInputs, {{text, text}});
  }
}

TEST(Simplify, KeepsBothResultsOfAnEmptyFactorisation) {
  expect_rewrites("cleanup", "a: f64[0, 9, 9]", {{"solve(a, a)", "zeros((0, 9, 9))"}});
}

TEST(Expand, SmallPowersNeedNoPow) {
  expect_rewrites("cleanup", kInputs,
                  {{"x ** 2", "x * x"},
                   {"x ** 0.5", "sqrt(x)"},
                   {"k ** 3", "k * (k * k)"},
                   {"grad(sum(x ** 2), x)", "x * 2"}});
}

TEST(Expand, AValueAndItsGradientShareTranscendentals) {
  for (const char* term : {"softplus(x)", "expit(x)", "logaddexp(x, z)", "logsumexp(m * x, 1)"}) {
    const auto graph =
        after("relax", kInputs, fmt::format("y = sum({})\nreturn y, grad(y, x)", term));
    EXPECT_EQ(count(graph, Op::Pointwise, "exp"), 1) << term;
  }
}

TEST(Relax, Rewrites) {
  expect_rewrites("relax", kInputs,
                  {
                      {"x * z + x", "multiply_add(x, z, x)"},
                      {"x - x * z", "multiply_add(-x, z, x)"},
                      {"x * z - x * z", "x * z - x * z"},
                      {"x / z", "x / z"},
                      {"sum(-0.5 * x)", "multiply_add(sum(x), -0.5, 0)"},
                      {"sum(x * s)", "sum(x * s)"},
                  },
                  {.relaxed = true});
}

TEST(Indexing, AnAssignmentNeedsOneScatterOnlyIfItsIndicesAreDistinct) {
  for (const char* update :
       {"x.at[::2].set(s)", "d.at[1::3].set(s)", "x.at[[4, 0, -1]].set(z[:3])",
        "m.at[arange(4), k[:4]].set(z[:4])", "x.at[k[0]].set(s)", "x.at[k].add(z)"}) {
    const ir::Graph graph = after("cleanup", kInputs, fmt::format("return {}", update));
    EXPECT_EQ(count(graph, Op::Scatter), 1) << update;
    EXPECT_EQ(count(graph, Op::Gather), 0) << update;
  }
  for (const char* update :
       {"x.at[k].set(z)", "x.at[[5, -1]].set(z[:2])", "x.at[arange(-6, 6)].set(s)"}) {
    EXPECT_EQ(count(after("cleanup", kInputs, fmt::format("return {}", update)), Op::Gather), 1)
        << update;
  }
}

TEST(Masks, AReductionNeedsNoPositions) {
  const auto scatters = [](std::string_view result) {
    return count(after("masks", kInputs, fmt::format("return {}", result)), Op::Scatter);
  };
  EXPECT_EQ(scatters("mean(exp(x[x > 0]) * s)"), 0);
  EXPECT_EQ(scatters("sum(x[x > 0][1:])"), 1);
  EXPECT_EQ(scatters("sum(x[k[k > 0]])"), 1);
}

TEST(ForLoop, OnlyTripsThatNeedEachOtherStayALoop) {
  const auto loops = [](std::string_view trip) {
    const std::string body = fmt::format("return fori_loop(1, 20, lambda i, v: {}, x)", trip);
    return count(after("place", "x: f64[40]", body), Op::Loop);
  };
  EXPECT_EQ(loops("v.at[i].set(v[i] + sum(x[:i]))"), 0);
  EXPECT_EQ(loops("v.at[i].set(v[i + 20])"), 0);
  EXPECT_EQ(loops("v + x[i]"), 0);
  EXPECT_EQ(loops("v.at[i].set(v[i - 1])"), 1);
  EXPECT_EQ(loops("v.at[i].set(sum(v[:i]))"), 1);
  EXPECT_EQ(loops("v * x[i]"), 1);
}

TEST(Gradients, SlicesOfOneVectorGiveOneConcatenation) {
  const ir::Graph graph =
      after("cleanup", kInputs, "return grad(exp(x[0]) + sum(sin(x[4:])) + sum(cos(x[1:3])), x)");
  EXPECT_EQ(count(graph, Op::Concatenate), 1);
  EXPECT_EQ(count(graph, Op::Pointwise, "add"), 0);
}

TEST(Transfers, Rewrites) {
  expect_rewrites(
      "transfers", "g: f32[1000] @cuda, h: f32[1000] @cpu, s: f32[] @cpu, o: f32[1000] @opencl",
      {
          {"transfer(transfer(g, cpu), cuda)", "g"},
          {"transfer(transfer(g, cpu), opencl)", "transfer(g, opencl)"},
          {"transfer(exp(transfer(g, cpu)) * 2, cuda)", "exp(g) * 2"},
          {"transfer(sum(transfer(g, cpu)), cpu)", "transfer(sum(g), cpu)"},
          {"g * transfer(h, cuda) + h", "transfer(h, cuda) + g * transfer(h, cuda)"},
          {"g * s", "g * transfer(s, cuda)"},
          {"transfer(transfer(arange(3) * 2, opencl), cuda)", "transfer(arange(3) * 2, cuda)"},
          // Moving these would send more, or go against what was written.
          {"g * sum(h)", "g * transfer(sum(h), cuda)"},
          {"transfer(exp(transfer(h, cuda)), cpu)", "transfer(exp(transfer(h, cuda)), cpu)"},
          {"transfer(exp(transfer(g, opencl)), cuda)", "transfer(exp(transfer(g, opencl)), cuda)"},
      });
}

TEST(Placement, AGradientIsOnItsValuesDevice) {
  const ir::Graph graph =
      after("cleanup", "h: f64[3] @cpu, g: f64[3] @cuda, u: f64[3] @opencl, x: f64[3]",
            "a, b, c, d = grad(sum(h * g * transfer(x, cuda)), [h, g, u, x])\nreturn a, b, c, d",
            {.device = "cuda:1"});
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    EXPECT_EQ(graph[graph.outputs[i].node].device, graph[graph.inputs[i].node].device) << i;
  }
}

TEST(Placement, RefusesAnOpOnTwoAccelerators) {
  EXPECT_THROW(after("place", "a: f32[2] @cuda, b: f32[2] @opencl", "return a + b"), Error);
}

TEST(Loops, AGradientRunsTheForwardLoopOnce) {
  const ir::Graph graph =
      after("cleanup", kInputs,
            "y = scan(lambda c, r: (sin(c * s + r), None), s, x)[0]\nreturn y, grad(y, s)");
  EXPECT_EQ(count(graph, Op::Loop), 2);
}

TEST(Loops, LoseWhatNothingNeeds) {
  const ir::Graph graph = after("prune", kInputs,
                                "return scan(lambda c, r: ((c[0] + r[0], c[1] * r[1] * z[0]), "
                                "exp(c[0])), (s, s), (x, z))[0][0]");
  EXPECT_EQ(only_body(graph).inputs.size(), 2);
  EXPECT_EQ(only_body(graph).outputs.size(), 1);
}

TEST(Loops, HoistOnlyWhatCannotRaiseAnErrorOfItsOwn) {
  const auto body_over = [](const char* rows) {
    return only_body(after(
        "hoist", kInputs,
        fmt::format("return scan(lambda c, r: (c * exp(s) + r * x[k[0]], None), s, {})[0]", rows)));
  };
  EXPECT_EQ(count(body_over("d"), Op::Pointwise, "exp"), 0);
  EXPECT_EQ(count(body_over("d"), Op::Gather), 1);
  EXPECT_EQ(count(body_over("z"), Op::Gather), 0);
}

TEST(Decompose, LeavesOnlyWhatTheDeviceHasARoutineFor) {
  const auto left = [](Device device, int n) {
    const ir::Graph graph = after("decompose", fmt::format("a: f64[{0}, {0}]", n),
                                  "return solve(a, cholesky(a)), argsort(a)", {.device = device});
    return std::vector{count(graph, Op::Routine, "cholesky"), count(graph, Op::Routine, "lu"),
                       count(graph, Op::Routine, "triangular_solve"),
                       count(graph, Op::Routine, "argsort")};
  };
  EXPECT_EQ(left("cpu", 3), (std::vector{0, 0, 0, 0}));
  EXPECT_EQ(left("cpu", 200), (std::vector{1, 1, 2, 1}));
  EXPECT_EQ(left("cuda", 200), (std::vector{1, 1, 2, 1}));
  EXPECT_EQ(left("opencl", 200), (std::vector{0, 0, 0, 1}));
}

TEST(Pipeline, KeepsTheResultsOfRandomGraphs) {
  reference::UndecidedCount undecided;
  for (const uint64_t seed : reference::seeds(200)) {
    const reference::Case subject = reference::random_case(seed, 600);
    const bool relaxed = seed % 3 == 0;
    reference::Interpretation expected;
    try {
      expected = reference::interpret(subject.graph, subject.inputs, relaxed);
    } catch (const Error& error) {
      // A few graphs fail a check, or reduce a mask's empty result, and so have no results to keep.
      ASSERT_NE(error.kind(), ErrorKind::Internal) << "seed " << seed << ": " << error.what();
      expected.is_decided = false;
    }
    undecided.add(expected.is_decided);
    if (!expected.is_decided) continue;
    const passes::Options options{.device = seed % 2 == 0 ? "cpu" : "opencl",
                                  .optimize = seed % 5 != 0,
                                  .relaxed = relaxed,
                                  .verify = true};
    try {
      const ir::Graph graph = passes::run_pipeline(subject.graph, options);
      EXPECT_FALSE(graph.has([](const ir::Node& node) {
        return node.op == Op::Index || node.op == Op::IndexUpdate ||
               (node.op == Op::Pointwise && is_composite(node.function));
      }));
      const reference::Interpretation actual = reference::interpret(graph, subject.inputs);
      for (size_t i = 0; i < expected.outputs.size(); ++i) {
        const reference::Tensor& output = actual.outputs[i];
        EXPECT_EQ(compare(expected.outputs[i], {output.dtype, output.shape, output.bytes()}), "")
            << "seed " << seed << ", output " << i;
      }
    } catch (const Error& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
  EXPECT_LE(undecided.count, undecided.ceiling(8));
}

}  // namespace
}  // namespace kiln
