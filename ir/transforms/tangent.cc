// The forward sweep, and its rules for all but loops, branches and the user's own code.
#include "ir/transforms/tangent.h"

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/custom.h"
#include "ir/functions/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/transforms/dependence.h"
#include "ir/transforms/rules.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

bool has_slope(const Node& node, size_t position) {
  if (node.op == Op::Pointwise) return row_of(node.function).derivatives.at(position) != nullptr;
  return !is_derivative(node) || position >= node.custom->results.size();
}

// The nodes whose tangents reach the first outputs. The others need not have a derivative.
Flags needed_nodes(const Graph& graph, size_t count) {
  Flags is_needed(graph.size());
  for (const Output& output : part_of(graph.outputs, 0, count)) is_needed[output.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    is_needed[id] = is_needed[id] && (result_count(node) > 0 || is_inexact(node.dtype));
    for (size_t i = 0; is_needed[id] && i < node.operands.size(); ++i) {
      if (has_slope(node, i)) is_needed[node.operands[i]] = true;
    }
  }
  return is_needed;
}

Duals unmoved(const kiln::Graph& builder, const Node& node, const Duals& operands) {
  Duals results;
  for (const Value& y : emit_all(builder, node, primals_of(operands))) results.push_back({y});
  return results;
}

kiln::Graph builder_of(const Duals& operands) { return ir::builder_of(primals_of(operands)); }

Value dense_mask(const Dual& dual) {
  const Value& mask = dual.tangent.mask;
  return dual.primal.graph().full(dual.primal.shape(), mask.defined() ? mask : dual.moves());
}

}  // namespace

Values primals_of(const Duals& duals) {
  Values primals;
  for (const Dual& dual : duals) primals.push_back(dual.primal);
  return primals;
}

Duals push_forward(const kiln::Graph& builder, const Graph& graph, const Duals& arguments,
                   size_t count) {
  const Flags is_needed = needed_nodes(graph, count);
  Scope& root = Access::root(builder);
  std::vector<Tangent> of_first_operand(graph.size());
  return walk(graph, arguments, [&](NodeId id, const Duals& operands) {
    const Node& node = graph[id];
    const Override origin(root.origin, node.origin < 0 ? root.origin : node.origin);
    if (!operands.empty()) of_first_operand[id] = operands[0].tangent;
    if (!is_needed[id] || std::ranges::none_of(operands, &Dual::moves)) {
      return unmoved(builder, node, operands);
    }
    JvpRule* const rule = rules_of(node).jvp;
    ensure(rule != nullptr, "a tangent has reached an op that takes or gives no float");
    Duals results = rule(node, operands);
    if (node.op != Op::Pointwise) return results;
    const Value magnitude = squared_magnitude(results[0].primal);
    if (const Tangent& inner = of_first_operand[node.operands[0]];
        magnitude.defined() && graph[node.operands[0]].op == Op::Pointwise &&
        inner.value.defined()) {
      results[0].tangent = pull_back_past(magnitude, inner);
    }
    return results;
  });
}

// A derivative that acts on each element alone is its own transpose, so most rules are those of
// the gradient.
Duals push_pointwise(const Node& node, const Duals& operands) {
  Dual result = unmoved(builder_of(operands), node, operands)[0];
  if (node.function == Function::Cast) {
    result.tangent = operands[0].tangent;
    result.tangent.value = result.tangent.value.astype(node.dtype);
  } else if (const Typing typing = row_of(node.function).typing; typing == Typing::Component) {
    result.tangent = operands[0].tangent;
    result.tangent.value = call(node.function, {result.tangent.value});
  } else if (typing == Typing::Pair) {
    result.tangent.value = complex(operands[0].dense_tangent(), operands[1].dense_tangent());
  } else if (node.function == Function::Where) {
    const Dual &first = operands[1], &second = operands[2];
    result.tangent.value = where(operands[0].primal, first.dense_tangent(), second.dense_tangent());
    if (!first.moves() || !second.moves() || first.tangent.mask.defined() ||
        second.tangent.mask.defined()) {
      result.tangent.mask = where(operands[0].primal, dense_mask(first), dense_mask(second));
    }
  } else {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].moves()) continue;
      result.tangent = result.tangent + pull_back_pointwise(result.primal, i, operands[i].tangent);
    }
  }
  return {result};
}

// The op itself on the tangents of its floats. On their masks, it tells what they reach.
Duals push_linear(const Node& node, const Duals& operands) {
  const kiln::Graph builder = builder_of(operands);
  const auto apply = [&](DType dtype, const std::function<Value(const Dual&)>& replacement) {
    Node own = node;
    own.reduction = for_dtype(node.reduction, dtype);
    Values values;
    for (const Dual& operand : operands) {
      values.push_back(is_inexact(operand.primal.dtype()) ? replacement(operand) : operand.primal);
    }
    return emit(builder, own, values);
  };
  Dual result = unmoved(builder, node, operands)[0];
  result.tangent.value = apply(node.dtype, &Dual::dense_tangent);
  const auto has_gaps = [](const Dual& operand) {
    return is_inexact(operand.primal.dtype()) &&
           (!operand.moves() || operand.tangent.mask.defined());
  };
  if (std::ranges::any_of(operands, has_gaps)) result.tangent.mask = apply(DType::Bool, dense_mask);
  return {result};
}

Duals push_transform(const Node& node, const Duals& operands) {
  const kiln::Graph builder = builder_of(operands);
  return {{unmoved(builder, node, operands)[0].primal,
           {emit(builder, node, {operands[0].dense_tangent()})}}};
}

Duals push_reduction(const Node& node, const Duals& operands) {
  const bool is_linear = node.reduction == Reduction::Sum || node.reduction == Reduction::Assign;
  return is_linear ? push_linear(node, operands) : push_transposed(node, operands);
}

std::optional<Values> transposed(const Body& linear, const Values& likes, const Values& seeds) {
  const kiln::Graph builder = ir::builder_of(likes);
  const auto transpose = [&](const Values& fresh) {
    Values ys, weights;
    const Values images = linear(fresh);
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (!images[i].defined() || !seeds[i].defined()) continue;
      ys.push_back(images[i]);
      weights.push_back(seeds[i]);
    }
    return dense_gradients(ys, weights, fresh);
  };
  const Traced traced = trace_bodies(builder, types_of(likes), {transpose});
  const Graph& graph = *traced.bodies[0];
  Flags is_fresh(likes.size(), true);
  is_fresh.resize(graph.inputs.size());
  if (has_any(Dependents(Dependents::Through::Everything).of(graph, is_fresh))) return std::nullopt;
  Values anywhere;
  for (const Value& like : likes) anywhere.push_back(materialize(builder, zeros_like(like)));
  return inline_graph(builder, graph, joined(anywhere, traced.captures));
}

Duals push_transposed(const Node& node, const Duals& operands) {
  const kiln::Graph builder = builder_of(operands);
  const Values primals = materialized(builder, primals_of(operands));
  const Values ys = emit_all(builder, node, primals);
  Flags wanted;
  Values seeds;
  for (size_t i = 0; i < operands.size(); ++i) {
    wanted.push_back(operands[i].moves() && has_slope(node, i));
    seeds.push_back(wanted[i] ? operands[i].tangent.clean() : Value());
  }
  const auto gradient = [&](const Values& weights) {
    std::vector<Cotangent> cotangents, pulled(operands.size());
    for (const Value& weight : weights) cotangents.push_back({weight});
    const Vjp rule = rules_of(node).vjp;
    if (const auto* of_all = std::get_if<ResultsVjp*>(&rule)) {
      pulled = (*of_all)(node, primals, wanted, cotangents);
    }
    Values values;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (const auto* of_one = std::get_if<OperandVjp*>(&rule); of_one != nullptr && wanted[i]) {
        pulled[i] = (*of_one)(ys[0], i, cotangents[0]);
      }
      values.push_back(pulled[i].value.defined() ? pulled[i].clean() : Value());
    }
    return values;
  };
  const std::optional<Values> tangents = transposed(gradient, ys, seeds);
  if (!tangents) {
    fail(ErrorKind::Value,
         "a forward derivative cannot follow from a custom gradient that is not plainly linear in "
         "its cotangent: give the function a custom_jvp in its place");
  }
  Duals results;
  for (size_t i = 0; i < ys.size(); ++i) {
    results.push_back({ys[i], {is_inexact(ys[i].dtype()) ? (*tangents)[i] : Value()}});
  }
  return results;
}

}  // namespace kiln::ir
