#include "passes/expand.h"

#include "ir/builder.h"
#include "ir/functions/table.h"

namespace kiln::passes {

ir::Graph expand(const ir::Graph& graph) {
  return ir::rewrite(
      graph, [](const kiln::Graph&, const ir::Node& node, const Values& operands) -> Values {
        if (node.op != ir::Op::Pointwise || !is_composite(node.function)) return {};
        return {row_of(node.function).expansion(ir::call_of(operands))};
      });
}

}  // namespace kiln::passes
