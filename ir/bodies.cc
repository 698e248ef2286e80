#include "ir/bodies.h"

#include "base/fail.h"
#include "ir/scope.h"

namespace kiln::ir {

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(type_of(value));
  return types;
}

Values materialized(const kiln::Graph& builder, Values values) {
  for (Value& value : values) value = materialize(builder, value);
  return values;
}

Values next_carries(Values next, const Values& carries) {
  if (next.size() != carries.size()) {
    fail(ErrorKind::Value, "a loop has {} carries, but its body returns {}", carries.size(),
         next.size());
  }
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i].is_weak() && result_type({next[i], carries[i]}) == carries[i].dtype()) {
      next[i] = full_like(carries[i], next[i]);
    }
  }
  return next;
}

Values emit_with_bodies(const kiln::Graph& builder, Node node, const Values& operands,
                        const Traced& traced) {
  node.bodies = traced.bodies;
  return emit_all(builder, std::move(node), joined(operands, traced.captures));
}

Values emit_loop(const kiln::Graph& builder, LoopKind kind, const Shape& count,
                 const Values& carries, const Values& sequences, const Body& step) {
  std::vector<Type> parameters = types_of(carries);
  for (const Value& sequence : sequences) {
    parameters.push_back({sequence.dtype(), part_of(sequence.shape(), 1)});
  }
  const LoopAttributes loop{std::ssize(carries), std::ssize(sequences), kind};
  return emit_with_bodies(builder, {.op = Op::Loop, .attributes = loop, .extents = count},
                          joined(carries, sequences), trace_bodies(builder, parameters, {step}));
}

const Node* counter_of(const Node& loop, const std::function<const Node&(size_t)>& operand) {
  const Graph& body = *loop.bodies[0];
  for (NodeId id = 0; id < body.size(); ++id) {
    if (body[id].op != Op::Measure || body[body[id].operands[0]].op != Op::Input) continue;
    const int64_t position = body[body[id].operands[0]].position();
    const int64_t sequence = position - loop.loop().carries;
    if (sequence >= 0 && sequence < loop.loop().sequences && operand(position).op == Op::Iota)
      return &body[id];
  }
  return nullptr;
}

const Node* counter_of(const Node& loop, const Values& operands) {
  return counter_of(loop, [&](size_t i) -> const Node& { return *node_of(operands[i]); });
}

Values emit_if(const Value& condition, const kiln::Graph& builder, const Node& node,
               const Values& operands) {
  Values results;
  const auto compute = [&] { return results = emit_all(builder, node, operands); };
  const auto skip = [&] {
    for (Value& result : results) result = builder.zeros(result.shape(), result.dtype());
    return results;
  };
  return condition.defined() ? cond(condition, compute, skip) : compute();
}

Values isolated(const kiln::Graph& builder, const Body& function, const Values& arguments) {
  const Traced traced = trace_bodies(builder, types_of(arguments), {function});
  return inline_graph(builder, *traced.bodies[0],
                      joined(materialized(builder, arguments), traced.captures));
}

Recorded record(const kiln::Graph& builder, const Values& results) {
  const Values locals = materialized(builder, results);
  Scope& scope = *Access::root(builder).innermost;
  Recorded recorded{scope.graph};
  for (const Value& local : locals) recorded.graph.outputs.push_back({.node = Access::id(local)});
  for (const Input& input : scope.graph.inputs) {
    recorded.inputs.push_back(Access::value(scope, input.node));
  }
  return recorded;
}

Values measures(const kiln::Graph& builder) {
  Scope& scope = *Access::root(builder).innermost;
  Values found;
  for (NodeId id = 0; id < scope.graph.size(); ++id) {
    if (scope.graph[id].op == Op::Measure) found.push_back(Access::value(scope, id));
  }
  return found;
}

Value where_rows(const Value& condition, const Value& chosen, const Value& otherwise) {
  Shape shape = condition.shape();
  shape.resize(std::max(chosen.rank(), otherwise.rank()), 1);
  return where(reshape(condition, shape), chosen, otherwise);
}

}  // namespace kiln::ir
