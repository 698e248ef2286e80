#include "ir/verify.h"

#include <fmt/format.h>

#include <set>

#include "base/fail.h"

namespace kiln::ir {
namespace {

bool have_one_type(const Node& left, const Node& right) {
  return left.dtype == right.dtype && left.shape == right.shape;
}

void verify_outputs(const Graph& graph, bool placed) {
  for (const Output& output : graph.outputs) {
    ensure(output.node >= 0 && output.node < graph.size() && result_count(graph[output.node]) == 0,
           "an output is not a value");
    if (output.updates < 0) continue;
    const Input& state = graph.inputs.at(output.updates);
    const Node &before = graph[state.node], &after = graph[output.node];
    ensure(state.role == Input::Role::State && have_one_type(before, after) &&
               (!placed || before.device == after.device),
           "an update does not match its state");
  }
}

// `known` holds the variables that have been measured. `owner` is a placed body's device.
void verify_graph(const Graph& graph, bool placed, std::set<int> known, Device owner) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto require = [&](bool holds, std::string_view what) {
      if (!holds) internal_error(fmt::format("node {} ({}): {}", id, name_of(node.op), what));
    };
    Node inferred = node;
    try {
      infer(graph, inferred);
    } catch (const Error& error) {
      require(false, error.what());
    }
    require(have_one_type(inferred, node), "its type is wrong");
    for (const NodeId operand : node.operands) {
      require(operand < id, "it comes before an operand");
      require(!placed || graph[operand].device == node.device || node.op == Op::Transfer,
              "an operand is on another device");
    }
    require(!placed || node.device.specified(), "it has no device");
    require(!placed || !owner.specified() || node.device == owner, "it is off its loop's device");
    if (node.op == Op::Input) {
      const auto position = static_cast<size_t>(node.position());
      require(position < graph.inputs.size() && graph.inputs[position].node == id, "not listed");
    }
    if (node.op == Op::Measure) known.insert(node.extents[0].symbol);
    for (const Shape* extents : {&node.shape, &node.extents}) {
      for (const Extent extent : *extents) {
        for (const int variable : graph.symbols->variables(extent)) {
          require(known.contains(variable), "it uses a size before that is measured");
        }
      }
    }
    for (const auto& body : node.bodies) {
      require(body->symbols == graph.symbols, "a body has other symbols");
      verify_graph(*body, placed, known, node.device);
    }
  }
  verify_outputs(graph, placed);
}

}  // namespace

void verify(const Graph& graph, bool placed) { verify_graph(graph, placed, {}, {}); }

}  // namespace kiln::ir
