#include "ir/builder.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/scope.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

NodeId capture(Scope& body, NodeId outer) {
  const auto [entry, is_new] = body.input_of_capture.try_emplace(outer);
  if (is_new) {
    const Node& node = body.parent->graph[outer];
    body.captures.push_back(outer);
    entry->second = Access::id(add_input(body, {}, {node.dtype, node.shape}, body.root->device));
  }
  return entry->second;
}

// The id in `scope` of a node of `owner`.
NodeId reach(Scope& scope, const Scope& owner, NodeId id) {
  if (&scope == &owner) return id;
  if (scope.root != owner.root) fail(ErrorKind::Value, "a value belongs to another graph");
  if (!scope.parent) {
    fail(ErrorKind::Value, "a value made in a loop or branch is used outside it: return it");
  }
  return capture(scope, reach(*scope.parent, owner, id));
}

NodeId add_or_merge(Scope& scope, Node node) {
  const NodeId next = scope.graph.size();
  const NodeId id = scope.graph.add(std::move(node));
  if (id < next) scope.merged_at.try_emplace(id, next);
  return id;
}

Values add_with_results(Scope& scope, Node node) {
  const size_t count = result_count(node);
  Node result{.op = Op::Result, .device = node.device, .origin = node.origin};
  const NodeId id = add_or_merge(scope, std::move(node));
  if (count == 0) return {Access::value(scope, id)};
  Values results;
  result.operands = {id};
  for (size_t position = 0; position < count; ++position) {
    result.attributes = PositionAttributes{static_cast<int64_t>(position)};
    infer(scope.graph, result);
    results.push_back(Access::value(scope, add_or_merge(scope, result)));
  }
  return results;
}

Values copy_nodes(const kiln::Graph& builder, const Graph& graph, const Values& arguments,
                  const Rule* rule_for_bodies) {
  return walk(graph, arguments, [&](NodeId id, const Values& operands) {
    Node node = graph[id];
    for (auto& body : node.bodies) {
      if (rule_for_bodies) body = std::make_shared<Graph>(rewrite(*body, *rule_for_bodies));
    }
    return emit_all(builder, std::move(node), operands);
  });
}

}  // namespace

const Graph& graph_of(const kiln::Graph& builder) { return Access::root(builder).graph; }

Symbols& symbols_of(const kiln::Graph& builder) { return *graph_of(builder).symbols; }

kiln::Graph builder_of(const Values& values) {
  for (const Value& value : values) {
    if (Scope* scope = Access::scope(value)) return Access::builder(*scope);
  }
  fail(ErrorKind::Value, "this needs a value of some graph: pass a number through Graph::number");
}

void set_origin(const kiln::Graph& builder, int32_t origin) {
  Access::root(builder).origin = origin;
}

void limit_ops(const kiln::Graph& builder, int64_t most) {
  Access::root(builder).most_ops = std::min(most, kMaxOps);
}

void expect_ops(const kiln::Graph& builder, int64_t count) {
  const Scope& root = Access::root(builder);
  if (count <= root.most_ops - root.ops) return;
  fail(ErrorKind::Value,
       "this graph may have at most {} ops: work on whole arrays, or loop with scan or while_loop",
       root.most_ops);
}

Value add_input(Scope& scope, Input input, const Type& type, Device device) {
  Node node{.op = Op::Input,
            .dtype = type.dtype,
            .shape = type.shape,
            .attributes = PositionAttributes{std::ssize(scope.graph.inputs)},
            .device = device,
            .origin = scope.root->origin};
  infer(scope.graph, node);
  input.node = scope.graph.add(std::move(node));
  scope.graph.inputs.push_back(std::move(input));
  return Access::value(scope, scope.graph.inputs.back().node);
}

Values emit_all(const kiln::Graph& builder, Node node, const Values& operands) {
  Scope& root = Access::root(builder);
  Scope& scope = *root.innermost;
  if (node.op == Op::Input) fail(ErrorKind::Value, "an input must be declared");
  expect_ops(builder, 1);
  ++root.ops;
  Values locals;
  node.operands.clear();
  for (const Value& operand : operands) {
    locals.push_back(materialize(builder, operand));
    node.operands.push_back(Access::id(locals.back()));
  }
  if (node.origin < 0) node.origin = root.origin;
  if (!node.device.specified()) node.device = root.device;
  infer(scope.graph, node);
  if (root.rule == nullptr) return add_with_results(scope, std::move(node));

  const Override origin(root.origin, node.origin);
  const Override device(root.device, node.device);
  Values results = (*root.rule)(builder, node, locals);
  if (results.empty()) return add_with_results(scope, std::move(node));
  for (Value& result : results) {
    if (result.defined()) result = materialize(builder, result);
  }
  const size_t count = result_count(node);
  ensure(count > 0 ? results.size() == count : type_of(results[0]) == Type{node.dtype, node.shape},
         "a rule changed the type of a node");
  return results;
}

Value emit(const kiln::Graph& builder, Node node, const Values& operands) {
  return emit_all(builder, std::move(node), operands).front();
}

Extent measure(const Value& size, std::optional<Extent> most) {
  if (const auto known = size.as_extent()) return *known;
  const kiln::Graph builder = size.graph();
  const Value local = materialize(builder, size);
  const auto [entry, is_new] = Access::scope(local)->measured.try_emplace(Access::id(local));
  if (is_new) {
    entry->second = symbols_of(builder).variable(most);
    Node node{.op = Op::Measure, .extents = {entry->second}};
    if (most) node.extents.push_back(*most);
    emit(builder, std::move(node), {local});
  }
  return entry->second;
}

const Node* node_of(const Value& value) {
  return Access::id(value) < 0 ? nullptr : &Access::scope(value)->graph[Access::id(value)];
}

Value operand_of(const Value& value, size_t position) {
  return Access::value(*Access::scope(value), node_of(value)->operands.at(position));
}

Value materialize(const kiln::Graph& builder, const Value& value) {
  Scope& scope = *Access::root(builder).innermost;
  if (node_of(value)) {
    return Access::value(scope, reach(scope, *Access::scope(value), Access::id(value)));
  }
  const Extent number = Access::number(value);
  if (number.is_static()) {
    return constant(builder, {value.dtype(), static_cast<uint64_t>(number.factor)});
  }
  if (Access::scope(value) != scope.root) fail(ErrorKind::Value, "a size belongs to another graph");
  return emit(builder, {.op = Op::Size, .extents = {number}});
}

bool same(const Value& left, const Value& right) {
  return node_of(left) != nullptr && node_of(left) == node_of(right);
}

std::optional<Scalar> uniform_value(const Value& value) {
  const Node* node = node_of(value);
  if (node == nullptr) {
    const Extent number = Access::number(value);
    if (!number.is_static()) return std::nullopt;
    return Scalar{value.dtype(), static_cast<uint64_t>(number.factor)};
  }
  if (node->op == Op::Broadcast) node = node_of(operand_of(value));
  if (node->op != Op::Constant || !node->shape.empty()) return std::nullopt;
  return Scalar::load(node->dtype, *node->bytes);
}

Value constant(const kiln::Graph& builder, Scalar scalar) {
  return emit(builder, {.op = Op::Constant,
                        .dtype = scalar.dtype,
                        .bytes = std::make_shared<std::string>(scalar.bytes())});
}

Traced trace_bodies(const kiln::Graph& builder, const std::vector<Type>& parameters,
                    const std::vector<Body>& functions, size_t count) {
  Scope& root = Access::root(builder);
  Scope& outer = *root.innermost;
  if (outer.depth >= kMaxNesting) {
    fail(ErrorKind::Value, "loops and branches may be nested at most {} deep", kMaxNesting);
  }
  std::vector<std::shared_ptr<Scope>> scopes(count > 0 ? count : functions.size());
  std::vector<Values> arguments(scopes.size());
  for (size_t i = 0; i < scopes.size(); ++i) {
    Scope& body = *(scopes[i] = std::make_shared<Scope>(Graph("body", root.graph.symbols)));
    body.parent = outer.shared_from_this();
    body.root = &root;
    body.depth = outer.depth + 1;
    for (const Type& type : parameters)
      arguments[i].push_back(add_input(body, {}, type, root.device));
  }
  std::vector<NodeId> captures;
  for (size_t turn = 0; turn < functions.size(); ++turn) {
    Scope& body = *scopes[turn % scopes.size()];
    const Override innermost(root.innermost, &body);
    for (const NodeId earlier : captures) capture(body, earlier);
    body.graph.outputs.clear();
    for (const Value& result : functions[turn](arguments[turn % scopes.size()])) {
      body.graph.outputs.push_back({.node = Access::id(materialize(builder, result))});
    }
    captures = body.captures;
  }
  Traced traced;
  for (const auto& body : scopes) {
    for (const NodeId later : captures) capture(*body, later);
    traced.bodies.push_back(std::make_shared<Graph>(body->graph.pruned()));
  }
  for (const NodeId id : captures) traced.captures.push_back(Access::value(outer, id));
  return traced;
}

Values inline_graph(const kiln::Graph& builder, const Graph& graph, const Values& arguments) {
  return copy_nodes(builder, graph, arguments, nullptr);
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  const auto scope = std::make_shared<Scope>(Graph(graph.name, graph.symbols));
  Values arguments;
  for (const Input& input : graph.inputs) {
    const Node& node = graph[input.node];
    const Override origin(scope->origin, node.origin);
    arguments.push_back(add_input(*scope, input, {node.dtype, node.shape}, node.device));
  }
  scope->rule = &rule;
  const Values results = copy_nodes(Access::builder(*scope), graph, arguments, &rule);
  Graph& result = scope->graph;
  result.outputs = graph.outputs;
  for (size_t i = 0; i < results.size(); ++i) result.outputs[i].node = Access::id(results[i]);
  const std::vector<bool> is_live = result.live();
  if (std::ranges::count(is_live, false) > 0) return result.pruned();
  return std::move(result);
}

}  // namespace kiln::ir
