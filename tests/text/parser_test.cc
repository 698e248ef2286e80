#include "ir/text/parser.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ir/builder.h"
#include "ir/hash.h"
#include "ir/text/printer.h"
#include "kiln/ops.h"

namespace kiln::text {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

auto hash_of(std::string_view text) { return ir::fingerprint(parse(text)).hash; }

std::string error_of(std::string_view text) {
  try {
    parse(Source("f.kiln", text));
  } catch (const Error& error) {
    EXPECT_NE(error.kind(), ErrorKind::Internal) << error.what();
    return error.what();
  }
  return "no error";
}

std::string with_body(std::string_view body) {
  return fmt::format("graph f(x: f32[n, 3], i: i32[2], state s: f64[]) {{\n{}\n}}\n", body);
}

std::string repeated(std::string_view piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece;
  return text;
}

TEST(Parser, PointsAtTheCause) {
  EXPECT_EQ(error_of(with_body("\ty = x  # größe\n\tσ = y + q\n\treturn σ")),
            "f.kiln:3:10: unknown name 'q'\n  \tσ = y + q\n  \t        ^");
}

TEST(Parser, NamesEachKindOfFault) {
  const std::tuple<const char*, const char*, const char*> rows[] = {
      {"return x +", "2:11", "expected an expression, but found the end of the line"},
      {"y = (x\nreturn y", "3:1", "expected ')'"},
      {"y = x", "3:1", "expected 'return'"},
      {"return x\ny = x", "3:1", "'}' after the return"},
      {"return x $ 1", "2:10", "unexpected character '$'"},
      {"return x − 1", "2:10", "must be ASCII"},
      {"return 'abc", "2:8", "not closed"},
      {"return 1.2.3", "2:8", "not a number"},
      {"return 18446744073709551616", "2:8", "64 bits"},
      {"return 0 < x < 1", "2:14", "do not chain"},
      {"return x and x", "2:10", "use &"},
      {"if x { }", "2:1", "cond(...)"},
      {"return z", "2:8", "unknown name 'z'"},
      {"return sofmax(x)", "2:8", "did you mean 'softmax'"},
      {"return x.sume()", "2:10", "no attribute"},
      {"return x(1)", "2:8", "expected a function"},
      {"return sum(x, axes=0)", "2:8", "unexpected keyword axes"},
      {"return sum(x, 0, axis=0)", "2:8", "two values for axis"},
      {"return sum()", "2:8", "needs a value for a"},
      {"return sum(x, 0, f32, True)", "2:8", "too many positional"},
      {"return sum(x, axis=0.5)", "2:8", "for 'axis', expected an integer"},
      {"return sum(axis=0, x)", "2:20", "follows a keyword"},
      {"return sum(x, axis=2)", "2:8", "axis"},
      {"return x[::n]", "2:10", "known when compiling"},
      {"return x[0.5]", "2:9", "integer"},
      {"return x + i", "2:10", "do not broadcast"},
      {"return x & 1", "2:10", "f32"},
      {"return [[1, 2], [3]]", "2:8", "differ in length"},
      {"return u8([300])", "2:8", "300 is out of range for u8"},
      {"return (1, 2) + (3,)", "2:15", "a tuple of 2"},
      {"a, b = x\nreturn a", "2:1", "2 values to unpack"},
      {"x[0] = 1\nreturn x", "2:1", "x.at[index].set"},
      {"x.value = x\nreturn x", "2:1", "state"},
      {"s.value = x\nreturn x", "2:1", "f32[n, 3]"},
      {"def g() { s.value = 1; return 1 }\nreturn g()", "2:11", "cannot assign to a state"},
      {"return (lambda a: a)(1, 2)", "2:9", "takes 1 arguments"},
      {"return scan(lambda c, r: c, s, x)", "2:8", "(carry, y)"},
      {"return cond(s > 0, lambda: s, lambda: (s, s))", "2:8", "same structure"},
      {"y: f64[n] = x + 1\nreturn y", "2:4", "the value is f32[n, 3]"},
      {"y: bool[1] = constant('\\x02')\nreturn y", "2:14", "a string"},
      {"y: i64[] = measure(s, sets=n)\nreturn y", "2:28", "a new name"},
      {"y: f128[n] = x\nreturn y", "2:4", "unknown dtype"},
      {"y: f32[m, 3] = x\nreturn y", "2:8", "no input has a dim"},
      {"y: f32[n] = reduce(x, axes=[1])\nreturn y", "2:13", "op="},
      {"y: f32[n, 3] @gpu = exp(x)\nreturn y", "2:15", "gpu"},
  };
  for (const auto& [body, position, cause] : rows) {
    const std::string error = error_of(with_body(body));
    EXPECT_THAT(error, StartsWith(fmt::format("f.kiln:{}: ", position))) << body;
    EXPECT_THAT(error.substr(0, error.find('\n')), HasSubstr(cause)) << body;
  }
  EXPECT_THAT(error_of(""), StartsWith("f.kiln:1:1: expected 'graph'"));
  EXPECT_THAT(error_of("graph f(x) { return x }"), HasSubstr("x: f64[n]"));
  EXPECT_THAT(error_of("graph f(x: f32[], x: f32[]) { return x }"), StartsWith("f.kiln:1:19"));
  EXPECT_THAT(error_of("graph f() { return 1 }\ngraph g() { return 1 }"), HasSubstr("one graph"));
}

TEST(Parser, TakesFilesAsEditorsSaveThem) {
  const auto expected = hash_of("graph f(x: f32[]) {\n  return x * 2\n}\n");
  for (const std::string text : {
           "\xEF\xBB\xBFgraph f(x: f32[]) {\r\n\treturn x * 2\r\n}",
           "graph f(x: f32[]) {\r  return x * 2\r}\r",
           "\n# Größe, 大小, 📈\ngraph f(\n  x : float32 [ ] ,  # caf\xE9\n)\n{\n\n return x \\\n "
           "* 2 ; }",
           "graph f(x: f32[]) {\n\xC2\xA0\xC2\xA0return (np.multiply(x,\n 2))\n}\n\n",
       }) {
    EXPECT_EQ(hash_of(text), expected) << text;
  }
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char16_t unit :
       std::u16string(u"# 📈\r\ngraph f(x: f32[]) { é = x * 2; return out0=é }")) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  EXPECT_EQ(hash_of(little), expected);
  EXPECT_EQ(hash_of(big), expected);
}

TEST(Parser, GivesEqualGraphsForEqualSpellings) {
  const std::pair<const char*, const char*> rows[] = {
      {"y = x; y += 1; y *= y; return y", "y = (x + 1) * (x + 1); return y"},
      {"sum = sum(x); return y=sum(x) + sum", "return y=x.sum() + x.sum()"},
      {"return 1_000 * x, 0x10 * x, .5 * x, 5e-1 * x", "return 1000 * x, 16 * x, 0.5 * x, 0.5 * x"},
      {"s.value = s + 1; return s.value + 0, s + 0", "s.value = s + 1; return s + 1 + 0, s + 0"},
      {"def g(a) { b = a * 2; return b, -b }\n(p, q) = g(x); return p, q",
       "return p=x * 2, q=-(x * 2)"},
      {"return transfer(x, cuda:1), transfer(i, opencl:0:1)",
       "return transfer(x, 'cuda1'), transfer(i, 'opencl0:1')"},
      {"return zeros((len(x), 2 * n))", "return zeros([x.shape[0], n + n])"},
  };
  for (const auto& [left, right] : rows) {
    EXPECT_EQ(hash_of(with_body(left)), hash_of(with_body(right))) << left;
  }
}

TEST(Parser, NamesOutputsByPosition) {
  std::vector<std::string> names;
  for (const ir::Output& output : parse(with_body("return x, -x, x, z=i, nonzero(x)")).outputs) {
    names.push_back(output.name);
  }
  EXPECT_THAT(names, ::testing::ElementsAre("x", "out1", "out2", "z", "out4", "out5"));
}

TEST(Parser, BindsDimsBeforeTheBodyNeedsThem) {
  const Source source("f.kiln", "graph f(x: f32[n], y: f32[3]) { return x + y }");
  EXPECT_EQ(parse_inputs(source).inputs.size(), 2);
  EXPECT_THROW(parse(source), Error);
  EXPECT_EQ(ir::fingerprint(parse(source, {{"n", 3}})).hash,
            hash_of("graph f(x: f32[3], y: f32[3]) { return x + y }"));
  EXPECT_THROW(parse(source, {{"n", 3}, {"m", 1}}), Error);
}

TEST(Parser, RefusesWhatIsPastALimit) {
  const std::pair<std::string, const char*> rows[] = {
      {"return " + repeated("(", 100'000), "nested more than 100"},
      {"return " + repeated("-", 100'000) + "x", "nested more than 100"},
      {"return " + repeated("x ** ", 100'000) + "x", "nested more than 100"},
      {repeated("def g() {", 100'000), "nested more than 100"},
      {"def g(a) { return g(a) }\nreturn g(x)", "too deeply"},
      {"t = lambda g: lambda a: g(g(a))\nreturn t(t)(t)(t)(t)(lambda a: a)(x)",
       "too deeply or too often"},
      {repeated("x = [x]\n", 100'000) + "return x", "nested 64 deep"},
      {repeated("x = [x, x]\n", 60) + "return x", "items in all"},
      {"g = lambda a: a\n" + repeated("g = grad(g)\n", 100'000) + "return x", "nested 64 deep"},
      {"return x[" + repeated("None, ", 40) + "]", "at most 32 axes"},
      {"return zeros((2 ** 40, 2 ** 40))", "2^48"},
      {repeated(" ", kMaxSourceBytes) + "return x", "at most 32 MiB"},
  };
  for (const auto& [body, cause] : rows) {
    EXPECT_THAT(error_of(with_body(body)), HasSubstr(cause)) << body.substr(0, 60);
  }
  EXPECT_GT(parse(with_body("return x" + repeated(" + x", 20'000))).size(), 20'000);
}

TEST(Printer, WritesOneOpALine) {
  EXPECT_EQ(to_text(parse("graph f(x: f32[n, 2] @cuda, state t: f32[]) {\n"
                          "  t.value = sum(x[:-1]); return x, y=exp(x).T }")),
            "graph f(x: f32[n, 2] @cuda:0, state t: f32[]) {\n"
            "  v0: f32[max(n - 1, 0), 2] = slice(x, start=[0, 0], step=[1, 1])\n"
            "  v1: f32[] = reduce(v0, op=\"sum\", axes=[0, 1])\n"
            "  v2: f32[n, 2] = exp(x)\n"
            "  v3: f32[2, n] = transpose(v2, axes=[1, 0])\n"
            "  t.value = v1\n"
            "  return x, y=v3\n"
            "}\n");
}

TEST(Printer, KeepsEveryBitOfAConstantAndAnyName) {
  const Graph graph("a \"graph\"");
  const std::vector<uint32_t> bits = {0x7FC00000, 0xFFC00000, 0x80000000,
                                      1,          0x15AE43FD, 0x7F7FFFFF};
  graph.output("floats", graph.constant(DType::F32, {2, 3}, bits.data()));
  graph.output("payload", graph.constant(DType::F32, {}, std::vector<uint32_t>{0x7F800123}.data()));
  graph.output("signed", graph.constant<int64_t>({INT64_MIN, INT64_MAX}));
  graph.output("unsigned", graph.constant<uint64_t>({UINT64_MAX}));
  graph.output("doubles", graph.constant<double>({0.1, 1e300, 5e-324, 1e22, -HUGE_VAL}));
  for (const std::string name :
       {"v0", "v_1", "nan", "return", "x[0]", "a`b\\\n", "größe", "state", "max"}) {
    const Value x = graph.input(name, DType::F64, {graph.dim("max")});
    graph.output(name, check(x[Slice{1}], x > 0, name + "\" {value}"));
  }
  const Value state =
      graph.state("s", DType::F64,
                  {graph.dim("size" + std::to_string(ir::symbols_of(graph).all().size() + 1))});
  graph.update(state, -state);
  graph.output("after_an_update", state[state > 0]);
  const std::string text = to_text(ir::graph_of(graph));
  EXPECT_EQ(hash_of(text), ir::fingerprint(ir::graph_of(graph)).hash) << text;
}

TEST(Printer, ShowsSharedValuesOnceInATree) {
  EXPECT_EQ(to_tree(parse("graph f(x: f32[]) { y = exp(x); return y * y }")),
            "output out0\n"
            "  v1: f32[] = multiply(v0, v0)\n"
            "    v0: f32[] = exp(x)\n"
            "      x: f32[]\n"
            "    v0 (above)\n");
}

TEST(Printer, EscapesNamesForGraphviz) {
  const std::string dot = to_dot(parse(R"(graph f(`"]; evil [a="&lt;\\N`: f32[]) { return 1 })"));
  EXPECT_THAT(dot, HasSubstr(R"(label="`\"]; evil [a=\"&amp;lt;\\\\N`: f32[]"];)"));
}

}  // namespace
}  // namespace kiln::text
