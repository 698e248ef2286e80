// Random graphs, before and after each pass: the printed form parses back to an equal graph.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/hash.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/verify.h"
#include "passes/pipeline.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/seeds.h"

namespace kiln {
namespace {

constexpr int64_t kMaxElements = 300;

void expect_round_trip(const ir::Graph& graph) {
  const std::string text = text::to_text(graph);
  try {
    const ir::Graph parsed = text::parse(text);
    ir::verify(parsed);
    EXPECT_EQ(ir::fingerprint(parsed).hash, ir::fingerprint(graph).hash)
        << text << text::to_text(parsed);
  } catch (const Error& error) {
    ADD_FAILURE() << error.what() << "\n" << text;
  }
}

TEST(RandomGraphs, PrintAndParseBackAfterEveryPass) {
  for (const uint64_t seed : reference::seeds(150)) {
    SCOPED_TRACE(seed);
    const ir::Graph graph = reference::random_case(seed, kMaxElements).graph;
    expect_round_trip(graph);
    const passes::Options options{seed % 2 == 0 ? "cpu" : "cuda:1", true, seed % 3 == 0, true};
    passes::run_pipeline(graph, options, [](std::string_view pass, const ir::Graph& current) {
      SCOPED_TRACE(pass);
      expect_round_trip(current);
    });
    if (HasFailure()) return;
  }
}

// A test against ranges shows nothing where they allow anything, or on ops that never turn up.
TEST(RandomGraphs, HaveEveryOpAndMostlyNarrowRanges) {
  std::set<ir::Op> ops;
  double outputs = 0;
  double narrow = 0;
  for (const uint64_t seed : reference::seeds(400)) {
    const reference::Case subject = reference::random_case(seed, kMaxElements);
    for (ir::NodeId id = 0; id < subject.graph.size(); ++id) ops.insert(subject.graph[id].op);
    for (const reference::Tensor& output :
         reference::interpret(subject.graph, subject.inputs).outputs) {
      const auto is_narrow = [](const reference::Number& number) {
        return number.is_exact() || number.high - number.low < 1e-3 * (1 + std::abs(number.value));
      };
      if (output.size() == 0) continue;
      ++outputs;
      narrow += static_cast<double>(std::ranges::count_if(output.elements, is_narrow)) /
                static_cast<double>(output.size());
    }
  }
  EXPECT_GT(narrow / outputs, 0.95);
  for (int number = 0; number <= static_cast<int>(ir::Op::Result); ++number) {
    const auto op = static_cast<ir::Op>(number);
    // The passes make gathers and scatters, and a graph on one device has no transfer.
    if (op == ir::Op::Gather || op == ir::Op::Scatter || op == ir::Op::Transfer) continue;
    EXPECT_TRUE(ops.contains(op)) << name_of(op);
  }
}

}  // namespace
}  // namespace kiln
