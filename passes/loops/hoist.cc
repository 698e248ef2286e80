#include "passes/loops/hoist.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/bodies.h"
#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/scope.h"

namespace kiln::passes {
namespace {

using ir::is;
using ir::Node;
using ir::NodeId;
using ir::Op;

// An outer value for use in a body. Views, constants and ramps cost nothing, so they are made again
// there.
Value sunk(const Value& value, int budget = 4) {
  const Node& node = *ir::node_of(value);
  if (node.op == Op::Constant || node.op == Op::Iota || node.op == Op::Size)
    return ir::emit(value.graph(), node);
  if (const auto ramp = node.dtype == DType::I64 ? ir::ramp_of(value) : std::nullopt)
    return ir::from_ramp(value.graph(), *ramp, node.shape);
  if (!is_view(node.op) || budget == 0) return value;
  return ir::emit(value.graph(), node, {sunk(ir::operand_of(value), budget - 1)});
}

// For each node of a body, its results; none until they are known.
class Copies {
 public:
  explicit Copies(const ir::Graph& body) : body_(body), results_(body.size()) {}

  bool has(NodeId id) const { return !results_[id].empty(); }
  const Value& operator[](NodeId id) const { return results_[id][0]; }
  void set(NodeId id, const Value& value) { results_[id] = {value}; }

  void make(const kiln::Graph& builder, NodeId id) {
    const Node& node = body_[id];
    if (node.op == Op::Result) return set(id, results_[node.operands[0]][node.position()]);
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back((*this)[operand]);
    results_[id] = ir::emit_all(builder, node, operands);
  }

 private:
  const ir::Graph& body_;
  std::vector<Values> results_;
};

// Makes, outside the loop, each node that depends only on those that `outside` already has.
void make_invariants(const kiln::Graph& builder, const Node& loop, Copies& outside) {
  const ir::Graph& body = *loop.bodies[0];
  const Symbols& symbols = *body.symbols;
  const bool always_runs = !loop.extents.empty() && symbols.at_most(1, loop.extents[0]);
  std::set<int> measured;
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    if (node.op == Op::Measure) measured.insert(node.extents[0].symbol);
    bool is_invariant =
        node.op != Op::Input && (always_runs || !ir::may_fail(body, node)) &&
        std::ranges::all_of(node.operands, [&](NodeId operand) { return outside.has(operand); });
    ir::for_each_extent(node, [&](Extent extent) {
      for (const int variable : symbols.variables(extent))
        is_invariant = is_invariant && !measured.contains(variable);
    });
    if (is_invariant) outside.make(builder, id);
  }
}

// Builds what is left of a body, whose first parameters are `arguments`.
Values rebuild(const kiln::Graph& builder, const ir::Graph& body, const Copies& outside,
               const Values& arguments) {
  Copies inside(body);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!outside.has(body.inputs[i].node)) inside.set(body.inputs[i].node, arguments[i]);
  }
  const auto reach = [&](NodeId id) {
    if (!inside.has(id)) inside.set(id, sunk(outside[id]));
    return inside[id];
  };
  for (NodeId id = 0; id < body.size(); ++id) {
    if (outside.has(id) || inside.has(id)) continue;
    std::ranges::for_each(body[id].operands, reach);
    inside.make(builder, id);
  }
  Values results;
  for (const ir::Output& output : body.outputs) results.push_back(reach(output.node));
  return results;
}

// The row of a sequence whose rows are all the same.
Value repeated_row(const Value& sequence) {
  if (!is(sequence, Op::Broadcast) || ir::operand_of(sequence).rank() == sequence.rank()) return {};
  return broadcast_to(ir::operand_of(sequence),
                      Shape(sequence.shape().begin() + 1, sequence.shape().end()));
}

// In place of each result of a loop that is one of its operands, or an earlier result, that one.
Values without_copies(const Node& loop, const Values& operands, Values results) {
  const ir::Graph& body = *loop.bodies[0];
  const auto [carries, sequences, kind] = loop.loop();
  std::map<NodeId, Value> stacked;
  for (int64_t i = carries; i < carries + sequences; ++i)
    stacked[body.inputs[i].node] = operands[i];
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const NodeId output = body.outputs[i].node;
    if (i >= carries) {
      results[i] = stacked.try_emplace(output, results[i]).first->second;
    } else if (output == body.inputs[i].node) {
      results[i] = operands[i];
    }
  }
  return results;
}

// A carry that every trip sets to one value, as a gradient's mask often is, ends with that value.
Values with_settled_carries(const Node& loop, const Values& operands, const Copies& outside,
                            Values results) {
  const ir::Graph& body = *loop.bodies[0];
  for (int64_t i = 0; i < loop.loop().carries && !loop.extents.empty(); ++i) {
    const NodeId output = body.outputs[i].node;
    if (!outside.has(output) || output == body.inputs[i].node) continue;
    results[i] =
        body.symbols->at_most(1, loop.extents[0])
            ? outside[output]
            : where(ir::call(ir::Function::Less, {0, operands[i].graph().size(loop.extents[0])}),
                    outside[output], operands[i]);
  }
  return results;
}

Values hoist_from(const kiln::Graph& builder, const Node& node, Values operands) {
  const bool is_loop = node.op == Op::Loop;
  const size_t skipped = is_loop ? 0 : 1,
               varying = is_loop ? node.loop().carries + node.loop().sequences : 0;
  std::vector<Copies> outsides;
  std::vector<Body> functions;
  std::vector<ir::Type> parameters;
  for (const auto& body : node.bodies) {
    Copies& outside = outsides.emplace_back(*body);
    for (size_t i = 0; i < body->inputs.size(); ++i) {
      const NodeId input = body->inputs[i].node;
      Value same_each_step = operands[skipped + i];
      if (i < varying) {
        parameters.push_back({(*body)[input].dtype, (*body)[input].shape});
        if (i >= static_cast<size_t>(node.loop().carries)) {
          same_each_step = repeated_row(operands[i]);
        } else if (body->outputs[i].node != input) {
          continue;
        }
      }
      if (same_each_step.defined()) outside.set(input, same_each_step);
    }
    if (is_loop) make_invariants(builder, node, outside);
    functions.emplace_back([&, i = functions.size()](const Values& arguments) {
      return rebuild(builder, *body, outsides[i], arguments);
    });
  }
  const ir::Traced traced = ir::trace_bodies(builder, parameters, functions);
  operands.resize(skipped + varying);
  Values results = ir::emit_with_bodies(builder, node, operands, traced);
  if (!is_loop) return results;
  return with_settled_carries(node, operands, outsides[0], without_copies(node, operands, results));
}

}  // namespace

ir::Graph hoist(const ir::Graph& graph) {
  bool is_busy = false;
  return ir::rewrite(graph,
                     [&](const kiln::Graph& builder, const Node& node, const Values& operands) {
                       if (node.bodies.empty() || is_busy) return Values();
                       const ir::Override busy(is_busy, true);
                       return hoist_from(builder, node, operands);
                     });
}

}  // namespace kiln::passes
