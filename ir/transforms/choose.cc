// Branches that do so little that both sides are computed, and a `where` picks between them.
#include "ir/bodies.h"
#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/transformations.h"

namespace kiln::ir {
namespace {

// Nodes of one side.
constexpr NodeId kLargestSpeculated = 64;

bool is_light(const Graph& body) {
  Symbols& symbols = *body.symbols;
  const auto is_scalar = [&](const Node& node) { return symbols.product(node.shape) == 1; };
  const auto is_heavy = [&](const Node& node) {
    if (node.op == Op::Input) return false;
    // An index that is not to count becomes 0, which the array must have.
    if (node.op == Op::Index && may_fail(body, node) &&
        !symbols.at_most(1, symbols.product(body[node.operands[0]].shape))) {
      return true;
    }
    const bool is_plain = node.op == Op::Constant || node.op == Op::Size || node.op == Op::Index ||
                          node.op == Op::Pointwise || node.op == Op::Check || is_view(node.op);
    return !is_plain || !is_scalar(node);
  };
  return body.size() <= kLargestSpeculated && !body.has(is_heavy) &&
         std::ranges::all_of(body.outputs,
                             [&](const Output& y) { return body[y.node].shape.empty(); });
}

// The body's results. It raises only if it `counts`.
Values speculate(const Graph& body, const Values& arguments, const Value& counts) {
  return walk(body, arguments, [&](NodeId id, Values operands) {
    const Node& node = body[id];
    if (node.op == Op::Check) operands[1] = operands[1] | ~counts;
    for (size_t i = 1; node.op == Op::Index && i < operands.size(); ++i) {
      if (!is_within(operands[i], operands[0].shape()[indexed_axes(node)[i - 1]]))
        operands[i] = where(counts, operands[i], 0);
    }
    return emit_all(counts.graph(), node, operands);
  });
}

}  // namespace

Values choose(const Value& predicate, const std::vector<Body>& functions) {
  const kiln::Graph builder = predicate.graph();
  const Value condition = predicate.astype(DType::Bool);
  const Traced traced = trace_bodies(builder, {}, functions, 2);
  const Graph &first = *traced.bodies[0], &second = *traced.bodies[1];
  if (first.outputs.empty()) return {};
  if (!is_light(first) || !is_light(second))
    return emit_with_bodies(builder, {.op = Op::Branch}, {condition}, traced);
  Values results = speculate(first, traced.captures, condition);
  const Values others = speculate(second, traced.captures, ~condition);
  for (size_t i = 0; i < results.size(); ++i) results[i] = where(condition, results[i], others[i]);
  return results;
}

}  // namespace kiln::ir
