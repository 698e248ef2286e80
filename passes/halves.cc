#include "passes/halves.h"

#include "ir/primitives.h"

namespace kiln::passes {

bool lacks_halves(const ir::Node& node) {
  return (node.op == ir::Op::Matmul || node.op == ir::Op::Routine) && is_half(node.dtype) &&
         node.device.backend != Backend::Cuda;
}

ir::Graph widen_products(const ir::Graph& graph) {
  return ir::rewrite(
      graph, [](const kiln::Graph& builder, const ir::Node& node, Values operands) -> Values {
        if (!lacks_halves(node)) return {};
        for (Value& operand : operands) operand = ir::widened_half(operand);
        return {ir::emit(builder, node, operands).astype(node.dtype)};
      });
}

}  // namespace kiln::passes
