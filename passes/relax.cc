#include "passes/relax.h"

#include <algorithm>
#include <cmath>

#include "base/dtypes.h"
#include "ir/functions/elementary.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "ir/scope.h"

namespace kiln::passes {
namespace {

using ir::Function;
using ir::is;
using ir::Node;
using ir::NodeId;
using ir::Op;

// The reciprocal is NaN for a divisor so far from 1 that the correction step could underflow.
Values use_reciprocal(const Value& x, const Value& divisor) {
  if (!is(divisor, Op::Broadcast)) return {};
  Value source = ir::operand_of(divisor);
  Symbols& symbols = ir::symbols_of(x);
  const double uses = symbols.estimate(symbols.product(x.shape())) /
                      symbols.estimate(symbols.product(source.shape()));
  if (uses < cost::kLeastUsesOfReciprocal) return {};
  if (const std::optional<ir::Scalar> constant = ir::uniform_value(source)) {
    source = ir::Access::literal(nullptr, *constant);
  }
  const double limit = by_precision(x.dtype(), 0x1p30, 0x1p400);
  const Value is_moderate = (1 / limit <= fabs(source)) & (fabs(source) <= limit);
  return {ir::call(Function::DivideByReciprocal,
                   {x, divisor, where(is_moderate, 1 / source, ir::kNaN)})};
}

// A factor that could be zero or infinite stays: inf * (1 - 2) is not inf - inf.
Values factor_sum(const Node& node, const Value& terms) {
  Value rest = terms;
  double factor = 1;
  for (int step = 0; step < 4; ++step) {
    if (is(rest, Function::Negative)) factor = -factor, rest = ir::operand_of(rest);
    for (size_t side = 0; side < 2 && is(rest, Function::Multiply); ++side) {
      const std::optional<ir::Scalar> constant = ir::uniform_value(ir::operand_of(rest, side));
      // A small one may be what keeps the sum from overflowing.
      if (!constant || !(std::abs(constant->real()) >= 0.25 && std::abs(constant->real()) <= 4))
        continue;
      factor *= constant->real();
      rest = ir::operand_of(rest, 1 - side);
    }
  }
  if (ir::same(rest, terms)) return {};
  // Adding zero keeps an empty sum positive.
  return {ir::reduce(rest, node.reduction, node.axes()) * factor + 0};
}

// Whether an error in the last place of this operand is an error of that order in the node's terms.
bool is_polynomial_in(const Node& node, size_t position) {
  using enum Function;
  if (node.op != Op::Pointwise) {
    return node.op == Op::Reshape || node.op == Op::Transpose || node.op == Op::Broadcast;
  }
  if (node.function == Divide || node.function == DivideByReciprocal) return position == 0;
  constexpr Function kPolynomials[] = {Add, Subtract, Multiply, Negative, MultiplyAdd, Where};
  return std::ranges::count(kPolynomials, node.function) > 0;
}

// A quotient that is seen only through sums, which round in any order, needs no test for its range.
ir::Graph mark_summed_quotients(const ir::Graph& graph) {
  std::vector<bool> is_seen(graph.size());
  for (const ir::Output& output : graph.outputs) is_seen[output.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool adds = node.op == Op::Matmul || node.reduction == ir::Reduction::Sum;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const bool is_term = adds && node.op != Op::Cumulative && (node.op != Op::Scatter || i == 1);
      if (!is_term && (is_seen[id] || !is_polynomial_in(node, i))) is_seen[node.operands[i]] = true;
    }
  }
  return graph.pruned([&](NodeId id, Node& node) {
    if (node.op == Op::Pointwise && node.function == Function::DivideByReciprocal && !is_seen[id]) {
      node.function = Function::QuotientForSum;
    }
    for (auto& body : node.bodies) body = std::make_shared<ir::Graph>(mark_summed_quotients(*body));
  });
}

// Only a product with no other use is fused, so every reader of a value sees one rounding of it.
ir::Graph fuse_products(const ir::Graph& graph) {
  std::vector<int> uses(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  for (const ir::Output& output : graph.outputs) ++uses[output.node];
  const auto is_call = [&](NodeId id, Function function) {
    return graph[id].op == Op::Pointwise && graph[id].function == function &&
           is_float(graph[id].dtype);
  };
  ir::Graph result(graph.name, graph.symbols);
  std::vector<NodeId> ids(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = ids[operand];
    for (auto& body : node.bodies) body = std::make_shared<ir::Graph>(fuse_products(*body));
    const bool subtracts = is_call(id, Function::Subtract);
    for (int side = 1; side >= 0 && (subtracts || is_call(id, Function::Add)); --side) {
      const NodeId product = graph[id].operands[side];
      if (!is_call(product, Function::Multiply) || uses[product] > 1) continue;
      std::vector<NodeId> operands = result[ids[product]].operands;
      operands.push_back(node.operands[1 - side]);
      if (subtracts) {
        NodeId& negated = operands[side == 1 ? 0 : 2];
        node.function = Function::Negative;
        node.operands = {negated};
        negated = result.add(node);
      }
      node.function = Function::MultiplyAdd;
      node.operands = operands;
      break;
    }
    ids[id] = result.add(std::move(node));
  }
  result.take_ports(graph, ids);
  return result.pruned();
}

}  // namespace

ir::Graph relax(const ir::Graph& graph) {
  return fuse_products(mark_summed_quotients(
      ir::rewrite(graph, [](const kiln::Graph&, const Node& node, const Values& operands) {
        if (node.op == Op::Pointwise && node.function == Function::Divide && node.device.is_host())
          return use_reciprocal(operands[0], operands[1]);
        const bool is_sum =
            node.op == Op::Reduce && node.reduction == ir::Reduction::Sum && is_float(node.dtype);
        return is_sum ? factor_sum(node, operands[0]) : Values();
      })));
}

}  // namespace kiln::passes
