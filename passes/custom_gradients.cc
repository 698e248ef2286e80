#include "passes/custom_gradients.h"

#include "ir/builder.h"
#include "ir/custom.h"

namespace kiln::passes {

ir::Graph drop_custom_gradients(ir::Graph graph) {
  const auto is_gradient = [](const ir::Node& node) {
    return node.custom && node.custom->pullback;
  };
  if (!graph.has(is_gradient)) return graph;
  return ir::rewrite(graph, [&](const Graph&, const ir::Node& node, const Values& operands) {
    const auto count = is_gradient(node) ? std::ssize(node.custom->results) : 0;
    return Values(operands.begin(), operands.begin() + count);
  });
}

}  // namespace kiln::passes
