// Splitting off the work on fixed data changes no result, and happens where it should.
#include "passes/prepare/prepare.h"

#include <gmock/gmock.h>

#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/verify.h"
#include "tests/numeric/harness.h"
#include "tests/reference/interpreter.h"

namespace kiln {
namespace {

using reference::Tensor;
using ::testing::HasSubstr;
using ::testing::Not;

std::vector<Tensor> results_of(const ir::Graph& graph, const std::vector<Tensor>& inputs) {
  ir::verify(graph);
  return numeric::run(api::compile_function(graph, {{.device = Backend::Cpu, .cache = "off"}}),
                      {graph, inputs});
}

// Compiles both halves, and holds their results against the interpreter's for the whole.
void expect_same_results(const reference::Case& subject, const std::vector<bool>& is_fixed,
                         const passes::Prepared& prepared) {
  std::vector<Tensor> fixed, arguments;
  for (size_t i = 0; i < is_fixed.size(); ++i)
    (is_fixed[i] ? fixed : arguments).push_back(subject.inputs[i]);
  std::ranges::copy(results_of(prepared.once, fixed), std::back_inserter(fixed));
  for (const int source : prepared.sources) arguments.push_back(fixed[source]);
  const std::vector<Tensor> actual = results_of(prepared.each_call, arguments);
  const std::vector<Tensor> expected = reference::interpret(subject.graph, subject.inputs).outputs;
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_EQ(compare(expected[i], actual[i]), "") << "output " << i;
}

class Model {
 public:
  explicit Model(const std::string& body)
      : subject(numeric::with_ordinary_arguments(
            text::parse("graph f(a: f64[7], w: f64[5], free: f64[600], group: i32[600], y: "
                        "f64[600], x: f64[600, 5]) {\n"
                        "r = y - a[group] - x @ w\n d_a = zeros(7).at[group].add(r)\n" +
                        body + "\n}"))),
        prepared(passes::prepare(subject.graph, kFixed, Backend::Cpu, 0).value()) {}

  void check() const { expect_same_results(subject, kFixed, prepared); }
  bool sorts() const {
    return prepared.once.has([](const ir::Node& node) { return node.is(Routine::ArgSort); });
  }

  inline static const std::vector<bool> kFixed = {false, false, false, true, true, true};
  reference::Case subject;
  passes::Prepared prepared;
};

TEST(Prepare, LeavesNoConstantTermOrIndexCheckInTheCall) {
  const Model model("return d_a, r @ x, sum(r * gammaln(y + 3))");
  model.check();
  const ir::Program call = api::to_program(model.prepared.each_call, {{.device = Backend::Cpu}});
  EXPECT_FALSE(ir::can_fail(call));
  EXPECT_THAT(ir::to_string(call), Not(HasSubstr("log(")));
  EXPECT_THAT(text::to_text(model.prepared.each_call), HasSubstr("f64[5, 600]"));
}

TEST(Prepare, StoresNarrowMasksAndStacksOfMatricesByColumns) {
  const Model model(
      "return d_a, sum(where(x > 0, w, r[:, None])), "
      "sum(gammaln(reshape(x, (200, 5, 3)) + 9) * w[:, None], axis=(0, 2))");
  model.check();
  const std::string text = text::to_text(model.prepared.each_call);
  EXPECT_THAT(text, HasSubstr("bool[5, 600]"));
  EXPECT_THAT(text, HasSubstr("f64[3, 200, 5]"));
}

TEST(Prepare, SortsTheRowsOnlyIfNothingSeesTheirOrder) {
  const std::pair<const char*, bool> cases[] = {
      {"sum(r * r)", true},
      {"r @ x, max(x * r[:, None], axis=0)", true},
      {"sum((x * r[:, None])[arange(600), minimum(group, 4)])", true},
      {"sum(cumsum(x * r[:, None], axis=1)), sum(r * y[::-1])", false},
      {"r", false},
      {"sum(r * free)", false},
      {"sum(r * arange(600))", false},
      {"sum(cumsum(r))", false},
      {"sum(r[1:] * r[:-1])", false},
      {"sum(r[group])", false},
      {"sum(reshape(r, (2, 300)), axis=1)", false},
  };
  for (const auto& [results, sorts] : cases) {
    SCOPED_TRACE(results);
    const Model model(std::string("return d_a, ") + results);
    EXPECT_EQ(model.sorts(), sorts);
    model.check();
  }
}

TEST(Prepare, WrapsNegativeIndicesAndReportsBadOnes) {
  Model model("return d_a");
  model.subject.inputs[3] = numeric::literal("i32(arange(600) % 14 - 7)");
  model.check();
  model.subject.inputs[3] = numeric::literal("i32(arange(600) % 8)");
  EXPECT_THAT([&] { model.check(); },
              ::testing::ThrowsMessage<Error>(HasSubstr("index 7 is out of bounds for axis 0")));
}

TEST(Prepare, KeepsTheResultsOfRandomGraphs) {
  const std::vector<uint64_t> seeds = reference::seeds(100);
  size_t split = 0;
  for (const uint64_t seed : seeds) {
    SCOPED_TRACE(seed);
    const reference::Case subject = reference::random_case(seed, 3000);
    std::vector<bool> is_fixed;
    for (const ir::Input& input : subject.graph.inputs) {
      const ir::Node& node = subject.graph[input.node];
      is_fixed.push_back((seed + is_fixed.size()) % 3 != 0 && !node.device.specified() &&
                         std::ranges::all_of(node.shape, &Extent::is_static));
    }
    const auto prepared = passes::prepare(subject.graph, is_fixed, Backend::Cpu, 1);
    const auto is_beyond_tensors = [&](const ir::Output& output) {
      return is_complex(prepared->once[output.node].dtype);
    };
    if (!prepared || std::ranges::any_of(prepared->once.outputs, is_beyond_tensors)) continue;
    try {
      if (!reference::interpret(subject.graph, subject.inputs).is_decided) continue;
    } catch (const Error&) {
      continue;  // A few graphs index a mask's empty result.
    }
    expect_same_results(subject, is_fixed, *prepared);
    ++split;
  }
  EXPECT_GE(split, seeds.size() / 10);
}

}  // namespace
}  // namespace kiln
