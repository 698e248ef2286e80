// vmap and jvp of random graphs, in the reference interpreter, and the C++ forms of the others.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/bodies.h"
#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/verify.h"
#include "kiln/custom.h"
#include "passes/pipeline.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/seeds.h"

namespace kiln {
namespace {

using reference::Case;
using reference::Number;
using reference::Tensor;
using Tensors = std::vector<Tensor>;

constexpr int kRows = 3;

Graph builder_beside(const ir::Graph& graph) {
  return ir::Access::builder(*std::make_shared<ir::Scope>(ir::Graph("main", graph.symbols)));
}

Value input_like(const Graph& builder, const ir::Graph& graph, size_t i, const Shape& leading) {
  const ir::Node& node = graph[graph.inputs[i].node];
  return builder.input("x" + std::to_string(i), node.dtype, ir::joined(leading, node.shape));
}

// Other arguments that are as valid.
Tensor rotated(Tensor tensor, int by) {
  if (tensor.size() > 0) {
    std::ranges::rotate(tensor.elements, tensor.elements.begin() + by % tensor.size());
  }
  return tensor;
}

std::optional<reference::Interpretation> unless_raising(const ir::Graph& graph,
                                                        const Tensors& inputs) {
  try {
    return reference::interpret(graph, inputs);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return std::nullopt;
  }
}

// Odd seeds go through the passes too, which puts gathers and scatters in the graph.
Case subject_of(uint64_t seed) {
  Case subject = reference::random_case(seed, 300);
  if (seed % 2 == 1) subject.graph = passes::run_pipeline(subject.graph, {.device = "cpu"});
  return subject;
}

// A graph on one device has no transfer; tests/python has that. The reference lacks the routines
// that go to the host.
std::set<std::string_view> primitives() {
  std::set<std::string_view> names;
  for (size_t number = 0; number < ir::kOpCount; ++number)
    names.insert(name_of(static_cast<ir::Op>(number)));
  names.erase(name_of(ir::Op::Transfer));
  for (uint8_t number = 0; is_valid(Routine{number}); ++number) {
    if (!info(Routine{number}).goes_to_host) names.insert(info(Routine{number}).name);
  }
  return names;
}

// `check` returns whether its case showed anything. A seed's graph differs between processors, with
// the order in which arguments are evaluated, so more seeds are searched for any primitive that the
// first `count` have missed.
void check_every_primitive(int count, const std::function<bool(const Case&, uint64_t)>& check) {
  std::set<std::string_view> missing = primitives();
  const auto run = [&](const Case& subject, uint64_t seed) {
    SCOPED_TRACE(seed);
    if (!check(subject, seed)) return;
    subject.graph.has([&](const ir::Node& node) {
      missing.erase(name_of(node.op));
      missing.erase(name_of(node));
      return false;
    });
  };
  for (const uint64_t seed : reference::seeds(count)) run(subject_of(seed), seed);
  if (!reference::environment("KILN_TEST_SEEDS").empty()) return;
  const auto is_missing = [&](const ir::Node& node) {
    return missing.contains(name_of(node.op)) || missing.contains(name_of(node));
  };
  for (int seed = count; seed < 5 * count && !missing.empty(); ++seed) {
    if (const Case subject = subject_of(seed); subject.graph.has(is_missing)) run(subject, seed);
  }
  EXPECT_EQ(missing, std::set<std::string_view>());
}

// Nothing if its sizes would differ from row to row.
std::optional<Case> mapped(const Case& subject, const std::vector<Axis>& axes) {
  const Graph builder = builder_beside(subject.graph);
  Values arguments;
  Tensors inputs = subject.inputs;
  for (size_t i = 0; i < axes.size(); ++i) {
    arguments.push_back(input_like(builder, subject.graph, i, axes[i] ? Shape{kRows} : Shape()));
    if (!axes[i]) continue;
    inputs[i].shape.insert(inputs[i].shape.begin(), kRows);
    for (int row = 1; row < kRows; ++row) {
      inputs[i].elements = ir::joined(inputs[i].elements, rotated(subject.inputs[i], row).elements);
    }
  }
  try {
    const auto function = [&](const Values& row) {
      return ir::inline_graph(builder, subject.graph, row);
    };
    for (int i = 0; const Value& y : vmap(function, arguments, axes)) {
      builder.output("y" + std::to_string(i++), y);
    }
  } catch (const Error& error) {
    if (std::string(error.what()).find("differ from row to row") == std::string::npos) throw;
    return std::nullopt;
  }
  return Case{ir::graph_of(builder).pruned(), inputs};
}

// Whether the case showed anything.
bool check_rows(const Case& subject, uint64_t seed) {
  if (subject.inputs.empty()) return false;
  std::vector<Axis> axes(subject.inputs.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    if (i == seed % axes.size() || (seed / 2 + i * i) % 3 != 0) axes[i] = 0;
  }
  const std::optional<Case> wide = mapped(subject, axes);
  if (!wide) return false;
  const auto actual = unless_raising(wide->graph, wide->inputs);
  std::vector<Tensors> rows;
  for (int row = 0; row < kRows; ++row) {
    Tensors inputs = subject.inputs;
    for (size_t i = 0; i < axes.size(); ++i) inputs[i] = rotated(inputs[i], axes[i] ? row : 0);
    const auto expected = unless_raising(subject.graph, inputs);
    if (!expected) {
      EXPECT_FALSE(actual) << "a row raises";
      return true;
    }
    if (!expected->is_decided) return false;
    rows.push_back(expected->outputs);
  }
  EXPECT_TRUE(actual) << "no row raises";
  for (size_t i = 0; actual && i < rows[0].size(); ++i) {
    Tensor expected = rows[0][i];
    expected.shape.insert(expected.shape.begin(), kRows);
    for (int row = 1; row < kRows; ++row) {
      expected.elements = ir::joined(expected.elements, rows[row][i].elements);
    }
    const Tensor& output = actual->outputs[i];
    EXPECT_EQ(compare(expected, {output.dtype, output.shape, output.bytes()}), "")
        << "output " << i;
  }
  return true;
}

TEST(Vmap, GivesWhatEachRowGivesAlone) {
  reference::UndecidedCount undecided;
  check_every_primitive(600, [&](const Case& subject, uint64_t seed) {
    const bool is_decided = check_rows(subject, seed);
    undecided.add(is_decided);
    return is_decided;
  });
  EXPECT_LE(undecided.count, undecided.ceiling(12));
}

// Exact in every float dtype, and of both signs.
Value weights_for(const Value& x) {
  Value position = x.graph().zeros(x.shape(), DType::I64);
  for (int axis = 0; axis < x.rank(); ++axis)
    position = 3 * position + ir::iota(x.graph(), x.shape(), axis);
  return ((position % 7 - 2.5) / 4).astype(x.dtype());
}

Value weighted_sum(const Values& values) {
  Value total = values[0].graph().zeros({}, DType::F64);
  for (const Value& x : values) {
    if (is_float(x.dtype())) total = total + sum((x * weights_for(x)).astype(DType::F64));
  }
  return total;
}

// w . (J v), by jvp and by the gradient, which other tests hold to finite differences.
ir::Graph both_ways(const ir::Graph& graph) {
  const Graph builder = builder_beside(graph);
  Values all, floats, tangents;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    all.push_back(input_like(builder, graph, i, {}));
    if (is_float(all[i].dtype())) floats.push_back(all[i]), tangents.push_back(weights_for(all[i]));
  }
  if (floats.empty() || graph.outputs.empty()) return ir::graph_of(builder);
  const auto function = [&](const Values& fresh) -> Values {
    Values arguments = all;
    auto next = fresh.begin();
    for (Value& argument : arguments) argument = is_float(argument.dtype()) ? *next++ : argument;
    return {weighted_sum(ir::inline_graph(builder, graph, arguments))};
  };
  builder.output("forward", jvp(function, floats, tangents).second[0]);
  builder.output("reverse", weighted_sum(value_and_grad(function, floats).second));
  return ir::graph_of(builder).pruned();
}

TEST(Jvp, IsTheTransposeOfTheGradient) {
  reference::UndecidedCount undecided;
  check_every_primitive(1000, [&](const Case& subject, uint64_t /*seed*/) {
    const ir::Graph graph = both_ways(subject.graph);
    // The two sweeps round a half in different places.
    if (graph.outputs.empty() || graph.has([](const ir::Node& x) { return is_half(x.dtype); }))
      return false;
    ir::verify(graph, false);
    const auto results = unless_raising(graph, subject.inputs);
    const Number forward = results ? results->outputs[0].elements[0] : Number::unknown(0);
    const Number reverse = results ? results->outputs[1].elements[0] : Number::unknown(0);
    const auto is_narrow = [](const Number& x) {
      return x.high - x.low < 1e-2 * (1 + std::abs(x.value));
    };
    undecided.add(is_narrow(forward) && is_narrow(reverse));
    if (!is_narrow(forward) || !is_narrow(reverse)) return false;
    // The ranges leave out that the two ways round in different places, perhaps to f32.
    const reference::Real allowed = (forward.high - forward.low) + (reverse.high - reverse.low) +
                                    1e-5 * (1 + std::abs(reverse.value));
    EXPECT_LE(std::abs(forward.value - reverse.value), allowed)
        << forward.value << " and " << reverse.value;
    return true;
  });
  EXPECT_LE(undecided.count, undecided.ceiling(35));
}

std::vector<double> at_two_and_three(const std::function<Value(const Values&)>& derive) {
  const Graph builder;
  builder.output("y", derive({builder.input("x", DType::F64, {2})}));
  Tensor x(DType::F64, {2});
  x.elements = {2, 3};
  std::vector<double> values;
  const reference::Interpretation result = reference::interpret(ir::graph_of(builder), {x});
  for (const Number& y : result.outputs[0].elements) values.push_back(static_cast<double>(y.value));
  return values;
}

TEST(Derivatives, HaveTheAxesOfTheResultFirst) {
  const Body f = [](const Values& x) -> Values { return {x[0] * x[0][0]}; };
  const Body cubes = [](const Values& x) -> Values { return {sum(x[0] * x[0] * x[0][0])}; };
  using List = std::vector<double>;
  EXPECT_EQ(at_two_and_three([&](const Values& x) { return jacfwd(f, x)[0]; }), (List{4, 0, 3, 2}));
  EXPECT_EQ(at_two_and_three([&](const Values& x) { return jacrev(f, x)[0]; }), (List{4, 0, 3, 2}));
  EXPECT_EQ(at_two_and_three([&](const Values& x) { return vjp(f, x).second(x)[0]; }),
            (List{17, 6}));
  EXPECT_EQ(at_two_and_three([&](const Values& x) { return hessian(cubes, x)[0]; }),
            (List{12, 6, 6, 4}));
  const Body custom = [&](const Values& x) {
    return custom_jvp(
        x[0].graph(), f,
        [](const Values& at, const Values& t) -> Values { return {at[0] * flip(t[0])}; }, x);
  };
  EXPECT_EQ(at_two_and_three([&](const Values& x) { return jacrev(custom, x)[0]; }),
            (List{0, 2, 3, 0}));
}

}  // namespace
}  // namespace kiln
