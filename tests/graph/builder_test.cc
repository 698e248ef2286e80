// Sizes, hashes, refusals and very large graphs. The values that ops give are tested from Python.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "ir/builder.h"
#include "ir/hash.h"
#include "ir/specialize.h"
#include "ir/text/parser.h"
#include "ir/verify.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

int64_t evaluate(const Symbols& symbols, Extent extent, int64_t n, int64_t m) {
  if (extent.is_static()) return extent.factor;
  const Symbol& symbol = symbols.all()[extent.symbol];
  if (!symbol.is_derived()) return extent.factor * (symbol.name == "n" ? n : m);
  return extent.factor * apply(symbol.kind, evaluate(symbols, symbol.left, n, m),
                               evaluate(symbols, symbol.right, n, m));
}

TEST(Symbols, CanonicalFormsAndProofsAgreeWithArithmetic) {
  using enum Symbol::Kind;
  const std::pair<Symbol::Kind, Extent (Symbols::*)(Extent, Extent)> operations[] = {
      {Sum, &Symbols::add},
      {Product, &Symbols::multiply},
      {Quotient, &Symbols::divide},
      {Minimum, &Symbols::minimum},
      {Maximum, &Symbols::maximum}};
  for (int seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    Symbols symbols;
    std::vector<Extent> pool{symbols.dim("n"), symbols.dim("m"), -3, -1, 0, 1, 2, 3};
    for (int step = 0; step < 10; ++step) {
      const Extent left = pool[pool.size() - 1 - random() % 3],
                   right = pool[random() % pool.size()];
      const auto [kind, operation] = operations[random() % 5];
      const Extent result =
          pool.emplace_back((symbols.*operation)(step < 2 ? pool[step] : left, right));
      const bool is_proved = symbols.at_most(result, right);
      for (int64_t point = 0; point < 25; ++point) {
        const auto value = [&](Extent extent) {
          return evaluate(symbols, extent, point / 5, point % 5);
        };
        ASSERT_EQ(value(result), apply(kind, value(step < 2 ? pool[step] : left), value(right)))
            << seed;
        ASSERT_TRUE(!is_proved || value(result) <= value(right)) << seed;
      }
    }
  }
}

TEST(Symbols, EqualLengthsCompareEqual) {
  const Graph graph;
  const Value x = graph.input("x", DType::F32, {graph.dim("n")}), n = x.size();
  EXPECT_EQ(x[Slice{1}].shape(), (x[Slice{{}, -1}].shape()));
  EXPECT_EQ(x[Slice{1}].shape(), (x[Slice{{}, n - 1}].shape()));
  EXPECT_EQ(x[Slice{1}].shape(), graph.arange(1, n).shape());
  EXPECT_EQ(x[Slice{2}].shape(), (x[Slice{1, -1}].shape()));
  EXPECT_EQ(x[Slice{2}].shape(), diff(x, 2).shape());
  EXPECT_EQ(x.shape(), flip(x).shape());
  EXPECT_EQ(x.shape(), (pad(x, {{2, 3}})[Slice{2, -3}].shape()));
  EXPECT_EQ(x.shape(), concatenate(split_at(x, {3, 7})).shape());
  const Value grid = outer(pad(x, {{1, 2}}), x[Slice{1}]);
  EXPECT_EQ(grid.shape(), reshape(ravel(grid), {grid.shape()[0], -1}).shape());
  EXPECT_EQ(x[x > 0].shape(), (2 * x)[x > 0].shape());
}

auto hash_of(const std::string& inputs, const std::string& body) {
  return ir::fingerprint(text::parse("graph g(" + inputs + ") {\n" + body + "\n}")).hash;
}

TEST(Hash, TellsApartAllThatAffectsAModule) {
  const std::string inputs = "a: f64[n], b: f64[n]";
  std::vector hashes{hash_of("a: f32[n], b: f32[n]", "return a"),
                     hash_of("a: f64[3], b: f64[3]", "return a"),
                     hash_of("a: f64[n], b: f64[m]", "return a"),
                     hash_of("a: f64[n], c: f64[n]", "return a"),
                     hash_of("a: f64[n] @cuda, b: f64[n]", "return a"),
                     hash_of(inputs, "c = a\nreturn c")};
  for (const char* result :
       {"a", "(a - b) * a", "(a - b) * b", "(b - a) * a", "a + 0.0", "a + -0.0", "a[1:]", "a[:-1]",
        "sum(a)", "prod(a)", "check(a, b > 0, 'one')", "check(a, b > 0, 'two')",
        "scan(lambda c, r: (c + r, None), 0.0, a)[0]",
        "scan(lambda c, r: (c - r, None), 0.0, a)[0]"}) {
    hashes.push_back(hash_of(inputs, std::string("return ") + result));
  }
  EXPECT_EQ(std::set(hashes.begin(), hashes.end()).size(), hashes.size());
}

TEST(Hash, LeadsFromOneSourceToTheSameOpInAnother) {
  const std::string first =
      "graph f(x: f64[n], i: i32[]) {\na = x[i]\nb = x[1:][i + 1]\nreturn a + b\n}";
  const std::string second =
      "graph g(x: f64[n], i: i32[]) {\nq = x[1:][i + 1]\nunused = x[::3]\np = x[i]\nreturn p + "
      "q\n}";
  const ir::Graph one = text::parse(first), other = text::parse(second);
  ASSERT_EQ(ir::fingerprint(one).hash, ir::fingerprint(other).hash);
  const ir::Graph compiled = passes::run_pipeline(ir::with_portable_origins(one), {});
  std::string names;
  for (ir::NodeId id = 0; id < compiled.size(); ++id) {
    if (compiled[id].op != ir::Op::Gather) continue;
    names += second[second.rfind('\n', ir::fingerprint(other).origins.at(compiled[id].origin)) + 1];
  }
  EXPECT_EQ(names, "pq");
}

TEST(Specialize, GivesTheGraphThatNumbersWouldHave) {
  const std::string source = "graph g(x: f64[n, m]) {\nreturn x[1:].ravel()[::2]\n}";
  const ir::Graph graph = ir::specialize(text::parse(source), {{"n", 4}, {"m", 3}});
  EXPECT_EQ(
      ir::fingerprint(graph).hash,
      ir::fingerprint(text::parse(text::Source("g.kiln", source), {{"n", 4}, {"m", 3}})).hash);
  EXPECT_THROW(ir::specialize(graph, {{"n", 4}}), Error);
}

TEST(Builder, NamesTheCauseOfBadInput) {
  using enum ErrorKind;
  const std::tuple<const char*, ErrorKind, const char*> cases[] = {
      {"x + m.T", Value, "[3] and [3, 2] do not broadcast"},
      {"x + d", Value, "a dim matches only itself"},
      {"k + 300", Value, "300 does not fit in i8"},
      {"2 ** 64", Value, "does not fit in 64 bits"},
      {"x & x", Type, "bitwise_and is not defined for f64"},
      {"-(x > 0)", Type, "negative is not defined for bool"},
      {"m[0, 3]", Index, "index 3 is out of range for axis 1 of size 3"},
      {"x[[0, -4]]", Index, "index -4 is out of range"},
      {"x[:0][k]", Index, "size 0"},
      {"x[0, 0]", Index, "too few axes"},
      {"x[x]", Index, "integer or bool"},
      {"m[x > 0]", Index, "the mask bool[3] does not match"},
      {"x[::0]", Value, "step"},
      {"m.reshape(4, -1)", Value, "is not a multiple of 4"},
      {"m.reshape(4, 2)", Value, "it has 6 elements, not 8"},
      {"d.reshape(2, -1)", Value, "n need not be a multiple of 2"},
      {"m.reshape(-1, -1)", Value, "-1"},
      {"zeros((2 ** 30, 2 ** 30))", Value, "2^48"},
      {"zeros(-2)", Value, "negative"},
      {"sum(m, 2)", Value, "axis 2 is out of range"},
      {"sum(m, (0, -2))", Value, "repeated"},
      {"max(x[:0])", Value, "empty"},
      {"concatenate([m, m.T])", Value, "the other axes differ"},
      {"m @ m", Value, "inner sizes"},
      {"einsum('ij,i', m, x)", Value, "different lengths"},
      {"cholesky(m)", Value, "square"},
      {"grad(x, x)", Type, "float scalar"},
      {"(lambda a, b: grad(sum(a * b), a))(2 * x, 2 * x)", Value, "is computed twice"},
      {"grad(sum(x), k)", Type, "with respect to i8[3]: make it a float"},
      {"vmap(lambda a: a[a > 0])(m)", Value, "cannot differ from row to row"},
      {"vmap(add, (0, 0, 0))(x, x)", Value, "in_axes is a tuple of 3"},
      {"jvp(sin, (x,), (m,))", Value, "the shapes differ"},
      {"scan(lambda c, r: (c + r, None), 0, x)", Type,
       "starts as i64[], but its body returns f64[]"},
      {"cond(x[0] > 0, lambda: x, lambda: m)", Type, "one branch returns"},
      {"cond(x[0] > 0, lambda: transfer(x, cpu), lambda: x)", Value, "one device"},
      {"scan(lambda c, r: (c, r[r > 0]), 0, m)", Value, "depends on data"},
  };
  for (const auto& [expression, kind, cause] : cases) {
    try {
      text::parse(fmt::format(
          "graph g(x: f64[3], m: f64[2, 3], k: i8[3], d: f64[n]) {{\nreturn {}\n}}", expression));
      ADD_FAILURE() << expression << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), kind) << error.what();
      EXPECT_THAT(error.what(), testing::HasSubstr(cause));
    }
  }
}

TEST(Builder, MeasuresNoSizeThatNeedsNoData) {
  for (const char* expression :
       {"diagonal(m, 1)", "slogdet(m.T @ m)", "x[:maximum(1, 2)]", "x[i32(2) + i64(-1):]",
        "roll(x, 2)", "zeros(i64(len(x)) * 2 // 3)", "convolve(x, m[0], 'same')",
        "pad(x, 2, 'reflect')", "repeat(m, [2, 0, 1], 1)", "m[:, [True, False, True]]",
        "x.at[x > 0].add(1)", "arange(0.5, 3)", "tril(m)", "searchsorted(x, m)"}) {
    for (const char* rows : {"4", "n"}) {
      const ir::Graph graph = text::parse(
          fmt::format("graph g(x: f64[{0}], m: f64[{0}, 3]) {{\nreturn {1}\n}}", rows, expression));
      EXPECT_FALSE(graph.has([](const ir::Node& node) { return node.op == ir::Op::Measure; }))
          << expression << " on " << rows;
    }
  }
}

TEST(Builder, KeepsValuesInTheirGraphAndBody) {
  const Graph graph, other;
  const Value x = graph.input("x", DType::F64, {});
  Value escaped;
  cond(x > 0, [&] { return Values{escaped = x + 1}; }, [&] { return Values{x}; });
  EXPECT_THROW(escaped + x, Error);
  EXPECT_THROW(x + other.input("x", DType::F64, {}), Error);
  EXPECT_THROW(x + Value(), Error);
  // An error inside a body leaves the builder outside it.
  EXPECT_THROW(cond(x > 0, [&] { return Values{x[0]}; }, [&] { return Values{x}; }), Error);
  graph.output("y", x * 2);
  ir::verify(ir::graph_of(graph));
}

TEST(Verifier, FindsAWrongTypeAndAWrongDevice) {
  const ir::Graph placed =
      passes::run_pipeline(text::parse("graph g(x: f64[3]) {\nreturn exp(x)\n}"), {});
  ir::verify(placed, true);
  EXPECT_THROW(
      ir::verify(placed.pruned([](ir::NodeId id, ir::Node& node) { node.shape = {3 + id}; })),
      Error);
  EXPECT_THROW(
      ir::verify(placed.pruned([](ir::NodeId id, ir::Node& node) { node.device.index = id; }),
                 true),
      Error);
}

// A pass that was quadratic or recursive would not finish these.
TEST(LargeGraphs, ThousandsOfSlicesUpdatesAndOutputs) {
  constexpr int kCount = 5000;
  const Graph graph;
  const Value x = graph.input("x", DType::F64, {kCount});
  Value total = 0, updated = x, joined = x;
  Values inputs;
  for (int i = 0; i < kCount; ++i) {
    const Value& input =
        inputs.emplace_back(graph.input(fmt::format("a{}", i), DType::F64, {1}, "cpu"));
    total = total + sum(x[Slice{i, i + 3}] * input);
    updated = updated.at(i).set(input);
    joined = concatenate({joined, input});
  }
  graph.output("slope", grad(total + sum(updated * updated) + sum(exp(joined)), {x})[0]);
  for (int i = 0; const Value& slope : grad(total, inputs))
    graph.output(fmt::format("d{}", i++), slope);
  const ir::Graph result =
      passes::run_pipeline(ir::graph_of(graph), {.device = "cuda", .relaxed = true});
  ir::verify(result, true);
  EXPECT_LT(result.size(), 40 * kCount);
}

}  // namespace
}  // namespace kiln
