#include "tests/reference/shrink.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/verify.h"
#include "tests/reference/interpreter.h"

namespace kiln::reference {
namespace {

using ir::NodeId;

bool is_value(const ir::Node& node) { return ir::result_count(node) == 0; }

// Without dead nodes, and without the inputs that nothing needs.
Case tidy(const Case& before) {
  const ir::Graph graph = before.graph.pruned();
  std::vector<bool> is_used(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) is_used[operand] = true;
  }
  for (const ir::Output& output : graph.outputs) {
    is_used[output.node] = true;
    if (output.updates >= 0) is_used[graph.inputs[output.updates].node] = true;
  }
  Case after{ir::Graph(graph.name, graph.symbols)};
  std::vector<NodeId> copies(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    if (node.op != ir::Op::Input) {
      copies[id] = after.graph.add(std::move(node));
    } else if (is_used[id] || !std::ranges::all_of(node.shape, &Extent::is_static)) {
      const int64_t position = node.position();
      node.attributes = ir::PositionAttributes{std::ssize(after.inputs)};
      copies[id] = after.graph.add(std::move(node));
      after.graph.inputs.push_back(
          {graph.inputs[position].name, copies[id], graph.inputs[position].role});
      after.inputs.push_back(before.inputs[position]);
    }
  }
  for (ir::Output output : graph.outputs) {
    output.node = copies[output.node];
    if (output.updates >= 0) {
      output.updates =
          static_cast<int>(after.graph[copies[graph.inputs[output.updates].node]].position());
    }
    after.graph.outputs.push_back(std::move(output));
  }
  return after;
}

Case with_only_output(Case whole, NodeId id) {
  whole.graph.outputs = {{"y", id}};
  return whole;
}

// The node becomes an input that holds its value.
Case cut_at(const Case& whole, NodeId cut) {
  Case result{ir::Graph(whole.graph.name, whole.graph.symbols), whole.inputs};
  result.graph.inputs = whole.graph.inputs;
  result.graph.outputs = whole.graph.outputs;
  const Tensor value = interpret(with_only_output(whole, cut).graph, whole.inputs).outputs[0];
  result.inputs.emplace_back(value.dtype, value.shape, value.bytes());
  std::string name = "cut";
  while (std::ranges::count(whole.graph.inputs, name, &ir::Input::name) > 0) name += '_';
  result.graph.inputs.push_back({name, cut});
  const ir::Node input{.dtype = value.dtype,
                       .shape = whole.graph[cut].shape,
                       .attributes = ir::PositionAttributes{std::ssize(whole.inputs)}};
  for (NodeId id = 0; id < whole.graph.size(); ++id)
    result.graph.add(id == cut ? input : whole.graph[id]);
  return result;
}

bool can_be_input(const ir::Graph& graph, const ir::Node& node) {
  return is_value(node) && !node.operands.empty() &&
         std::ranges::all_of(node.shape, [&](Extent extent) {
           return extent.is_static() ||
                  graph.symbols->all()[extent.symbol].kind == Symbol::Kind::Dim;
         });
}

// The first smaller case that fails.
std::optional<Case> smaller(const Case& current, const std::function<bool(const Case&)>& fails) {
  const ir::Graph& graph = current.graph;
  std::vector<std::function<Case()>> candidates;
  for (size_t i = 0; graph.outputs.size() > 1 && i < graph.outputs.size(); ++i) {
    candidates.emplace_back([&, i] {
      Case fewer = current;
      fewer.graph.outputs.erase(fewer.graph.outputs.begin() + static_cast<int>(i));
      return fewer;
    });
  }
  for (NodeId id = 0; id + 1 < graph.size(); ++id) {
    if (!is_value(graph[id]) || graph[id].operands.empty() || graph.outputs[0].node == id) continue;
    candidates.emplace_back([&, id] { return with_only_output(current, id); });
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (can_be_input(graph, graph[id]))
      candidates.emplace_back([&, id] { return cut_at(current, id); });
  }
  for (const auto& candidate : candidates) {
    Case next;
    try {
      next = tidy(candidate());
    } catch (const Error&) {
      continue;  // A node that raises has no value to stand in for it.
    }
    if (fails(next)) return next;
  }
  return std::nullopt;
}

}  // namespace

Case shrink(Case failing, const std::function<bool(const Case&)>& fails) {
  while (std::optional<Case> next = smaller(failing, fails)) failing = *std::move(next);
  return failing;
}

}  // namespace kiln::reference
