// Every primitive on every dtype: it gives what the reference does, or refuses the dtype by name.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/text/parser.h"
#include "passes/pipeline.h"
#include "tests/numeric/harness.h"

namespace kiln::numeric {
namespace {

// The matrices are too large to be written out, and `heavy` is well conditioned.
constexpr const char* kUses[] = {
    "x + y * x",
    "x - y",
    "minimum(x, y[0])",
    "x & y",
    "x << y",
    "exp(x)",
    "x + arange(12)",
    "x.T.reshape(-1)[1::2]",
    "concatenate([x, y])",
    "x.max(axis=0)",
    "x.sum(axis=1)",
    "cummin(x, 1)",
    "x[i]",
    "x.at[i].add(y)",
    "x.at[i].max(y)",
    "x.at[i].set(y)",
    "x @ y",
    "argsort(x.ravel())",
    "sort(x.ravel())",
    "cholesky(heavy)",
    "solve(heavy, y)",
    "det(heavy)",
    "fft.irfft(fft.fft(x))",
    "fft.rfft(x)",
    "vjp(nn.conv, x.reshape(1, 4, 6, 6).astype(f32), y.reshape(4, 4, 3, 3).astype(f32))[1](1)",
    "nn.conv(x.reshape(1, 4, 6, 6), y.reshape(4, 4, 3, 3), stride=2, padding=1)",
    "check(x, i >= 0, 'negative')",
    "x[i > 2]",
    "x[i > 2].shape[0] * y",
    "transfer(x, 'cpu')",
    "scan(lambda c, row: (maximum(c, row), c), x[0], y)",
    "cond(i[0] > 2, lambda: x, lambda: y)",
    "vjp(checkpoint(lambda a: a * a), x.astype(f32))[1](1)[0]",
};

// The reference takes and gives only real arrays, so complex ones are put together in the graph.
ir::Graph graph_of(DType dtype, const std::vector<std::string>& uses) {
  const ir::Graph graph = text::parse(fmt::format(
      R"(graph f(u: {0}[12, 12], v: {0}[12, 12], i: i32[12]) {{
    x, y = {1}
    heavy = where(eye(12, dtype=bool), (x * 0 + 100).astype(x.dtype), x)
    return {2}
  }})",
      name_of(real_dtype(dtype)), is_complex(dtype) ? "complex(u, v), complex(v.T, -u)" : "u, v",
      fmt::join(uses, ", ")));
  const Graph builder =
      ir::Access::builder(*std::make_shared<ir::Scope>(ir::Graph("f", graph.symbols)));
  Values inputs;
  for (const ir::Input& input : graph.inputs)
    inputs.push_back(builder.input(input.name, graph[input.node].dtype, graph[input.node].shape));
  for (size_t i = 0; const Value& y : ir::inline_graph(builder, graph, inputs))
    builder.output(graph.outputs[i++].name, is_complex(y.dtype()) ? ir::to_pairs(y) : y);
  return ir::graph_of(builder).pruned();
}

// Booleans have no room for a heavy diagonal.
std::vector<std::string> accepted_uses(DType dtype) {
  std::vector<std::string> uses;
  for (const std::string use : kUses) {
    if (dtype == DType::Bool && use.find("heavy") != std::string::npos) continue;
    try {
      graph_of(dtype, {use});
      uses.push_back(use);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::Type) << use << ": " << error.what();
      EXPECT_NE(std::string(error.what()).find(fmt::format("for {}", name_of(dtype))),
                std::string::npos)
          << error.what();
    }
  }
  return uses;
}

TEST(DTypes, TheUsesHoldEveryPrimitive) {
  std::set<std::string_view> names;
  passes::run_pipeline(graph_of(DType::F32, accepted_uses(DType::F32)),
                       {.device = "cuda", .has_cudnn = true},
                       [&](std::string_view, const ir::Graph& graph) {
                         for (ir::NodeId id = 0; id < graph.size(); ++id) {
                           names.insert({name_of(graph[id].op), name_of(graph[id])});
                         }
                       });
  names.insert(name_of(ir::Op::Custom));  // It is the user's own code.
  for (size_t number = 0; number < ir::kOpCount; ++number) {
    const std::string_view name = name_of(static_cast<ir::Op>(number));
    EXPECT_TRUE(names.contains(name)) << name;
  }
  for (uint8_t number = 0; is_valid(Routine{number}); ++number) {
    if (info(Routine{number}).goes_to_host) continue;  // The reference has none of these.
    EXPECT_TRUE(names.contains(info(Routine{number}).name)) << info(Routine{number}).name;
  }
}

using EveryDType = OnEveryDevice;
KILN_ON_EVERY_DEVICE(EveryDType);

TEST_P(EveryDType, IsRightInEveryPrimitiveThatTakesIt) {
  for (const DType dtype : kDTypes) {
    const reference::Case subject = with_ordinary_arguments(graph_of(dtype, accepted_uses(dtype)));
    EXPECT_EQ(discrepancy(subject, request()), "") << name_of(dtype);
  }
}

}  // namespace
}  // namespace kiln::numeric
