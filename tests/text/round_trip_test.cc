// Random graphs, before and after each pass: the printed form parses back to an equal graph.
#include <gtest/gtest.h>

#include "ir/custom.h"
#include "ir/hash.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/verify.h"
#include "passes/pipeline.h"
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
    EXPECT_EQ(ir::fingerprint(parsed).hash, ir::fingerprint(ir::without_derivatives(graph)).hash)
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

}  // namespace
}  // namespace kiln
