// Kinds of fault that other tensor compilers have shipped: values, shapes, aliasing and size.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/builder.h"
#include "ir/hash.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "kiln/ops.h"
#include "tests/numeric/harness.h"
#include "tests/reference/interpreter.h"

namespace kiln::numeric {
namespace {

class Hazards : public OnEveryDevice {
 protected:
  struct Row {
    std::string expression;  // Of the arguments a, b, c and d.
    std::vector<std::string> arguments;
    std::string expected;
  };

  static Function compile(std::string_view source) {
    const Function function = compile_text(source, request());
    compile_for_listed_gpus(text::parse(source), request());
    return function;
  }

  // Each row is computed twice: from inputs, and from constants, which the passes may fold.
  static void expect_rows(const std::vector<Row>& rows) {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<Array> arguments;
    for (const Row& row : rows) {
      std::vector<std::string> parameters;
      std::vector<std::string> names;
      for (const std::string& argument : row.arguments) {
        const Array& value = arguments.emplace_back(array(argument));
        parameters.emplace_back(1, 'a' + parameters.size());
        names.push_back(fmt::format("x{}", inputs.size()));
        inputs.push_back(
            fmt::format("{}: {}{}", names.back(), name_of(value.dtype()), value.shape()));
      }
      const std::string function =
          fmt::format("(lambda {}: {})", fmt::join(parameters, ", "), row.expression);
      outputs.push_back(fmt::format("{}({})", function, fmt::join(names, ", ")));
      outputs.push_back(
          fmt::format("{}(asarray({}))", function, fmt::join(row.arguments, "), asarray(")));
    }
    const std::vector<Array> results =
        compile(fmt::format("graph f({}) {{\n return ({})\n}}", fmt::join(inputs, ", "),
                            fmt::join(outputs, ",\n")))
            .call(arguments);
    ASSERT_EQ(results.size(), outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_EQ(mismatch(results[i], rows[i / 2].expected), "") << outputs[i];
    }
  }

  template <typename Action>
  static std::string index_error(const Action& action) {
    try {
      action()[0].wait();
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::Index) << error.what();
      return error.what();
    }
    return "";
  }
};
KILN_ON_EVERY_DEVICE(Hazards);

TEST_P(Hazards, Indexing) {
  expect_rows({
      {"a[:, b, :]", {"arange(6).reshape(1, 3, 2)", "[-1]"}, "[[[4, 5]]]"},
      {"a[:, [-1], :]", {"arange(6).reshape(1, 3, 2)"}, "[[[4, 5]]]"},
      {"a[a == 42]", {"[1, 42, 6]"}, "[42]"},
      {"a[..., b]", {"[[0, 1], [2, 3]]", "[True, False]"}, "[[0], [2]]"},
      {"a.at[b].add(c)", {"zeros(1)", "[0, 0]", "[1.0, 1.0]"}, "[2.0]"},
      {"a.at[b].set(c)", {"zeros(2)", "[1, -1, 1]", "[1.0, 2.0, 3.0]"}, "[0.0, 3.0]"},
      {"grad(lambda x: x[b].sum())(a)", {"[5.0]", "[0, 0]"}, "[2.0]"},
  });
}

TEST_P(Hazards, EmptyArrays) {
  expect_rows({
      {"a[b]", {"zeros((2, 0))", "[0, 0]"}, "zeros((2, 0))"},
      {"nonzero(a)[0]", {"ones((0, 2))"}, "zeros(0, i64)"},
      {"nonzero(a)[1]", {"ones((0, 2))"}, "zeros(0, i64)"},
      {"a[[]]", {"zeros((4, 3, 2))"}, "zeros((0, 3, 2))"},
      {"sum(a, axis=0)", {"zeros((0, 2))"}, "[0.0, 0.0]"},
  });
}

TEST_P(Hazards, Integers) {
  expect_rows({
      {"power(a, b)", {"2", "7"}, "128"},
      {"a ** 2", {"i8([50])"}, "i8([-60])"},
      {"a * 2.0", {"f32([1.5])"}, "f32([3])"},
      {"a * b", {"f32([1.5])", "i32([2])"}, "f64([3])"},
      {"a // b", {"[1, -1]", "2"}, "[0, -1]"},
      {"a % b", {"[-2, -1]", "3"}, "[1, 2]"},
      {"a // b", {"[1]", "0"}, "[0]"},
      {"a % b", {"[1]", "0"}, "[0]"},
      {"a // b", {"i32([-2147483648])", "i32(-1)"}, "i32([-2147483648])"},
      {"a % b", {"i32([-2147483648])", "i32(-1)"}, "i32([0])"},
  });
}

TEST_P(Hazards, NanInfinityAndRounding) {
  expect_rows({
      {"grad(lambda x: where(x > 0.5, sqrt(x), 1))(a)", {"0.0"}, "0.0"},
      {"max(a)", {"[1, nan]"}, "nan"},
      {"max(a)", {"[nan, 1]"}, "nan"},
      {"maximum(a, b)", {"f32([1, nan])", "f32([nan, 1])"}, "f32([nan, nan])"},
      {"isnan(a)", {"[nan, 1]"}, "[True, False]"},
      {"exp(a)", {"f32(100)"}, "f32(inf)"},
      {"a * b - c * d", {"f32(2396747)", "f32(7)", "f32(2396747)", "f32(7)"}, "f32(0)"},
  });
}

TEST_P(Hazards, ABadIndexRaisesAndTheNextCallWorks) {
  const Function add = compile("graph f(x: f64[n], i: i64[1]) { return x.at[i].add(1.0) }");
  EXPECT_NE(index_error([&] { return add(array("zeros(0)"), array("[0]")); }), "");
  EXPECT_EQ(mismatch(add(array("zeros(1)"), array("[0]"))[0], "[1.0]"), "");

  const Function read = compile("graph f(x: i64[3], i: i64[1]) { return x[i] }");
  const std::string message = index_error([&] { return read(array("arange(3)"), array("[3]")); });
  EXPECT_NE(message.find("axis 0"), std::string::npos) << message;
  EXPECT_NE(message.find("size 3"), std::string::npos) << message;
  EXPECT_NE(index_error([&] { return read(array("arange(3)"), array("[-4]")); }), "");
  EXPECT_EQ(mismatch(read(array("arange(3)"), array("[-3]"))[0], "[0]"), "");

  EXPECT_NE(index_error([] { return compile("graph f() { return arange(3)[[3]] }")(); }), "");
  EXPECT_NE(index_error([] { return compile("graph f() { return zeros(0).at[[0]].add(1.0) }")(); }),
            "");
}

TEST_P(Hazards, ADimIsNeverBroadcast) {
  constexpr std::string_view kText =
      "graph f(x: f64[n]) { return grad(broadcast_to(x, (3, 5)).sum(), x) }";
  EXPECT_THROW(compile(kText), Error);
  api::Request one = request();
  one.dims = {{"n", 1}};
  EXPECT_EQ(mismatch(compile_text(kText, one)(array("[2.0]"))[0], "[15.0]"), "");
}

TEST_P(Hazards, Float32SumsDoNotDrift) {
  const Function total = compile("graph f(x: f32[1000000]) { return (x / 255).sum() }");
  const double exact = 1e6 * static_cast<double>(1.0F / 255);
  EXPECT_NEAR(total(std::vector<float>(1'000'000, 1))[0].item<float>(), exact, 1e-6 * exact);

  constexpr int64_t kRows = (1 << 24) + 8;
  const Function columns =
      compile(fmt::format("graph f(x: f32[{}, 2]) {{ return x.sum(0) }}", kRows));
  for (const float sum :
       columns(Array(std::vector<float>(2 * kRows, 1), {kRows, 2}))[0].to_vector<float>()) {
    EXPECT_EQ(sum, static_cast<float>(kRows));
  }
}

TEST_P(Hazards, AnUpdateReadsOnlyOldValues) {
  const auto updated = [](std::string_view type, std::string_view next,
                          const std::string& initial) {
    Array x = array(initial).to(device());
    compile(fmt::format("graph f(state x: {}) {{ x.value = {}; return }}", type, next))(x);
    return x;
  };
  EXPECT_EQ(mismatch(updated("i64[4]", "x + x[::-1]", "arange(4)"), "[3, 3, 3, 3]"), "");
  EXPECT_EQ(
      mismatch(updated("i64[1000000]", "x + x[::-1]", "arange(1000000)"), "full(1000000, 999999)"),
      "");
  const std::string square = "arange(1000000).reshape(1000, 1000)";
  EXPECT_EQ(mismatch(updated("i64[1000, 1000]", "x.T", square), square + ".T"), "");
  EXPECT_EQ(mismatch(updated("i64[1000, 1000]", "x - x.min(axis=1, keepdims=True)", square),
                     square + " % 1000"),
            "");
}

TEST_P(Hazards, AMagnitudeIsComparedWithZeroWhateverItsSign) {
  expect_rows({{"maximum(abs(a), 0)", {"[-2.0, 3.0]"}, "[2.0, 3.0]"},
               {"minimum(-abs(a), 0)", {"[-2.0, 3.0]"}, "[-2.0, -3.0]"},
               {"where(isnan(a), abs(a), where(abs(a) > 0, abs(a), 0))",
                {"[-2.0, 3.0, 0.0]"},
                "[2.0, 3.0, 0.0]"},
               {"stack([abs(a) < 0, abs(a) <= 0, -abs(a) < 0, -abs(a) <= 0])",
                {"[-2.0, 0.0, nan]"},
                "[[False, False, False], [False, True, False], [True, False, False], [True, True, "
                "False]]"}});
}

TEST_P(Hazards, ARunningSumReadsTheOldState) {
  Array w = array("[1, 2]").to(device());
  const Function f = compile(
      "graph f(state w: i64[2], m: i64[2, 3]) { c = cumsum(w[:, None] * m, axis=1); w.value = w * "
      "10; return c }");
  EXPECT_EQ(mismatch(f(w, array("full((2, 3), 1)"))[0], "[[1, 2, 3], [2, 4, 6]]"), "");
  const Function g = compile(
      "graph f(state w: i64[2], x: i64[2], m: i64[2, 3]) { old = w.value; w.value = x * 2; return "
      "cumsum(old[:, None] * m, axis=1) }");
  EXPECT_EQ(
      mismatch(g(w, array("[0, 0]"), array("full((2, 3), 1)"))[0], "[[10, 20, 30], [20, 40, 60]]"),
      "");
}

TEST_P(Hazards, AFailedCheckEndsTheLoopThatItSteers) {
  const Function past_the_end =
      compile("graph f(x: f64[2]) { return while_loop(lambda i: x[i] > 0, lambda i: i + 1, 0) }");
  EXPECT_THROW(past_the_end(array("[1.0, 1.0]"))[0].wait(), Error);
  const Function guarded = compile(R"(graph f(x: f64[n]) {
    step = check(x[0], x > 0, "steps must be positive")
    return while_loop(lambda t: t < 1, lambda t: t + step, 0.0)
  })");
  EXPECT_THROW(guarded(array("[0.0, 1.0]"))[0].wait(), Error);
  EXPECT_EQ(mismatch(guarded(array("[0.75, 1.0]"))[0], "1.5"), "");
}

TEST_P(Hazards, UpdatesDoNotSeeEachOther) {
  const auto after = [](std::string_view next) {
    Array a = Array(0).to(device());
    Array b = Array(1).to(device());
    compile(fmt::format(
        "graph f(state a: i32[], state b: i32[]) {{ a.value, b.value = {}; return }}", next))(a, b);
    return std::pair(a.item<int>(), b.item<int>());
  };
  EXPECT_EQ(after("b, b + 1"), std::pair(1, 2));
  EXPECT_EQ(after("b, a"), std::pair(1, 0));
  EXPECT_EQ(after("a, b + 1"), std::pair(0, 2));
}

TEST_P(Hazards, AResultSharesNoMemory) {
  const Function count = compile("graph f(state s: i32[]) { s.value = s + 1; return s, s }");
  Array state = Array(0).to(device());
  const std::vector<Array> first = count(state);
  const std::vector<Array> second = count(state);
  EXPECT_EQ(first[0].item<int>(), 0);
  EXPECT_EQ(second[0].item<int>(), 1);
  *static_cast<int*>(second[0].to("cpu").data()) = 100;
  EXPECT_EQ(second[1].item<int>(), 1);
  EXPECT_EQ(state.item<int>(), 2);
}

TEST_P(Hazards, ADonatedViewOfAnotherArgumentLeavesThatIntact) {
  const Array y = array("ones((2, 5))").to(device());
  std::vector<Array> arguments = {Array::view(DType::F64, {5}, y.data(), device()), y};
  const std::vector<Array> results =
      compile("graph f(donated x: f64[5], y: f64[2, 5]) { return 2 * x, 2 * y }").call(arguments);
  EXPECT_EQ(mismatch(results[0], "full(5, 2.0)"), "");
  EXPECT_EQ(mismatch(results[1], "full((2, 5), 2.0)"), "");
}

TEST_P(Hazards, TheLastOfManyBlocksIsReached) {
  std::vector<bool> flags((1 << 23) + 1);
  flags.back() = true;
  const Function find = compile("graph f(x: bool[8388609]) { return nonzero(x) }");
  EXPECT_EQ(mismatch(find(flags)[0], "[8388608]"), "");
}

TEST_P(Hazards, ThousandsOfOperands) {
  constexpr int kCount = 5000;
  const Graph graph;
  Values inputs;
  Value total = 0;
  for (int i = 0; i < kCount; ++i) {
    inputs.push_back(graph.input(fmt::format("x{}", i), DType::F32, {4}));
    total = total + inputs.back();
    graph.output(fmt::format("y{}", i), inputs.back() + i);
  }
  graph.output("total", total);
  graph.output("joined", concatenate(inputs));
  std::vector<Array> arguments(kCount, array("ones(4, f32)").to(device()));
  compile_for_listed_gpus(ir::graph_of(graph), request());
  const std::vector<Array> results = kiln::compile(graph, request()).call(arguments);
  for (int i = 0; i < kCount; ++i)
    ASSERT_EQ(results[i].to_vector<float>(), std::vector<float>(4, i + 1));
  EXPECT_EQ(mismatch(results[kCount], "full(4, 5000, f32)"), "");
  EXPECT_EQ(mismatch(results[kCount + 1], "ones(20000, f32)"), "");
}

TEST_P(Hazards, AChainOfAHundredThousandOps) {
  std::string text = "graph f(x: f64[]) {\n y = x\n";
  for (int i = 0; i < 100'000; ++i) text += " y = y + 1\n";
  const ir::Graph graph = text::parse(text + " return y, grad(y, x)\n}");
  EXPECT_EQ(ir::fingerprint(text::parse(text::to_text(graph))).hash, ir::fingerprint(graph).hash);
  EXPECT_NE(text::to_tree(graph), text::to_dot(graph));
  compile_for_listed_gpus(graph, request());
  const std::vector<Array> results = api::compile_function(graph, request())(0.5);
  EXPECT_EQ(results[0].item<double>(), 100'000.5);
  EXPECT_EQ(results[1].item<double>(), 1);
}

TEST_P(Hazards, OneModuleServesEveryBatchSize) {
  constexpr std::string_view kText = R"(
    graph f(x: f32[batch, 5], w: f32[5], label: i32[batch]) {
      p = softmax(x * w, axis=1)
      loss = -sum(log(p[arange(batch), label % 5]))
      return p, loss, grad(loss, w), x[x[:, 0] > 0], x[1:] - x[:-1]
    })";
  const text::Source source("batches", kText);
  compile_for_listed_gpus(text::parse(source), request());
  const Function function = api::compile_function(text::parse(source), request());
  const int64_t compiles = stats().compiles;
  for (const int64_t batch : {0, 1, 7, 100'003}) {
    const reference::Case subject =
        with_ordinary_arguments(text::parse(source, {{"batch", batch}}));
    const auto expected = reference::interpret(subject.graph, subject.inputs).outputs;
    const std::vector<reference::Tensor> actual = run(function, subject);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(reference::compare(expected[i], actual[i]), "")
          << "batch " << batch << ", output " << i;
    }
  }
  EXPECT_EQ(stats().compiles, compiles);
}

}  // namespace
}  // namespace kiln::numeric
