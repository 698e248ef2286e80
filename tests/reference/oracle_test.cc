// A comparison with ranges shows nothing where they allow anything, or on ops that never turn up.
// The interpreter's values are held against NumPy's in tests/numeric/test_numpy.py.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "ir/text/parser.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/shrink.h"

namespace kiln::reference {
namespace {

constexpr int64_t kMaxElements = 300;

Number range_of(const std::string& expression, float x) {
  Tensor input(DType::F32, {});
  input.elements[0] = x;
  const ir::Graph graph = text::parse("graph f(x: f32[]) { return " + expression + " }");
  return interpret(graph, {input}).outputs[0].elements[0];
}

float ulps_above(float x, int count) {
  for (int i = 0; i < count; ++i) x = std::nextafter(x, HUGE_VALF);
  return x;
}

TEST(Ranges, AreExactForArithmetic) {
  const Number third = range_of("sqrt(x * x + x) / 3", 0.7F);
  const float expected = std::sqrt(0.7F * 0.7F + 0.7F) / 3;
  EXPECT_TRUE(third.allows(expected));
  EXPECT_FALSE(third.allows(ulps_above(expected, 1)));
  EXPECT_FALSE(third.allows(NAN));
  EXPECT_FALSE(range_of("-x", 0).allows(0.0));
  EXPECT_FALSE(range_of("x / x", 0).allows(1));
}

TEST(Ranges, AllowFourUlpsOfALibraryFunction) {
  const auto nearest = static_cast<float>(std::exp(0.0625));
  EXPECT_TRUE(range_of("exp(x)", 0.0625).allows(ulps_above(nearest, 4)));
  EXPECT_FALSE(range_of("exp(x)", 0.0625).allows(ulps_above(nearest, 6)));
}

TEST(Ranges, AllowAnyOrderOfASumButNoLostTerm) {
  const Number cancelled = range_of("sum([x, f32(1), -x])", 1e8);
  EXPECT_TRUE(cancelled.allows(0) && cancelled.allows(1));
  EXPECT_TRUE(range_of("sum(full(100000, x))", 3).is_exact());
  EXPECT_FALSE(range_of("sum(full(1000, x))", 0.1F).allows(99.9));
}

TEST(Ranges, GiveUpOnlyWhereRoundingDecides) {
  EXPECT_TRUE(range_of("exp(x) > 1", 0).is_unknown());
  EXPECT_TRUE(range_of("exp(x) > 1", 0.001).is_exact());
  EXPECT_TRUE(range_of("1 / (exp(x) - 1)", 0).is_unknown());
}

TEST(RandomGraphs, HaveEveryOpAndMostlyNarrowRanges) {
  std::set<std::string_view> ops;
  double outputs = 0;
  double narrow = 0;
  uint64_t seed = 0;
  const auto next_case = [&] {
    Case subject = random_case(seed++, kMaxElements);
    for (ir::NodeId id = 0; id < subject.graph.size(); ++id) {
      ops.insert({name_of(subject.graph[id].op), name_of(subject.graph[id])});
    }
    return subject;
  };
  while (seed < 400) {
    const Case subject = next_case();
    std::vector<Tensor> results;
    try {
      results = interpret(subject.graph, subject.inputs).outputs;
    } catch (const Error& error) {  // Such as the maximum of nothing.
      ASSERT_EQ(error.kind(), ErrorKind::Value) << error.what();
      ++outputs;
    }
    for (const Tensor& output : results) {
      const double width = is_half(output.dtype) ? 3e-2 : 1e-3;  // A half has two or three digits.
      const auto is_narrow = [&](const Number& number) {
        return number.is_exact() || number.high - number.low < width * (1 + std::abs(number.value));
      };
      if (output.size() == 0) continue;
      ++outputs;
      narrow += static_cast<double>(std::ranges::count_if(output.elements, is_narrow)) /
                static_cast<double>(output.size());
    }
  }
  EXPECT_GT(narrow / outputs, 0.95);
  for (size_t number = 0; number < ir::kOpCount; ++number) {
    const auto op = static_cast<ir::Op>(number);
    // The passes make gathers and scatters, and a graph on one device has no transfer.
    if (op == ir::Op::Gather || op == ir::Op::Scatter || op == ir::Op::Transfer) continue;
    // A seed's graph depends on the order in which this build evaluates arguments, so a rare op
    // may come later.
    while (!ops.contains(name_of(op)) && seed < 2000) next_case();
    EXPECT_TRUE(ops.contains(name_of(op))) << name_of(op);
  }
  for (uint8_t number = 0; is_valid(Routine{number}); ++number) {
    if (info(Routine{number}).goes_to_host) continue;  // The reference has none of these.
    EXPECT_TRUE(ops.contains(info(Routine{number}).name)) << info(Routine{number}).name;
  }
}

bool is_subtraction(const ir::Node& node) {
  return node.op == ir::Op::Pointwise && node.function == ir::Function::Subtract;
}

// Stands for a compiler that reverses each subtraction.
bool shows_a_fault(const Case& subject) {
  const ir::Graph wrong = subject.graph.pruned([](ir::NodeId, ir::Node& node) {
    if (is_subtraction(node)) std::ranges::reverse(node.operands);
  });
  try {
    return !std::ranges::equal(interpret(subject.graph, subject.inputs).outputs,
                               interpret(wrong, subject.inputs).outputs,
                               [](const Tensor& expected, const Tensor& actual) {
                                 return compare(expected, actual).empty();
                               });
  } catch (const Error&) {
    return false;
  }
}

TEST(RandomGraphs, ShowAFaultAndShrinkToIt) {
  int present = 0;
  int shown = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Case subject = random_case(seed, kMaxElements);
    const auto subtracts = [&](ir::NodeId id) { return is_subtraction(subject.graph[id]); };
    present += std::ranges::any_of(std::views::iota(0, subject.graph.size()), subtracts) ? 1 : 0;
    if (!shows_a_fault(subject)) continue;
    ++shown;
    if (!subject.graph.symbols->all().empty()) continue;  // Run-time sizes keep their sources.
    // The subtraction, its operands, and perhaps a state.
    EXPECT_LE(shrink(subject, shows_a_fault).graph.size(), 4) << "seed " << seed;
  }
  EXPECT_GT(shown, present / 3);  // The rest are squared, or on empty arrays.
}

}  // namespace
}  // namespace kiln::reference
