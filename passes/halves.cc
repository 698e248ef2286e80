#include "passes/halves.h"

#include "ir/primitives.h"

namespace kiln::passes {

bool multiplies_halves(const ir::Node& node) {
  return (node.op == ir::Op::Matmul || node.op == ir::Op::Routine) && is_half(node.dtype);
}

ir::Graph widen_products(const ir::Graph& graph, bool has_bfloat16) {
  const auto widens = [&](const ir::Node& node) {
    return multiplies_halves(node) &&
           (node.device.backend != Backend::Cuda || (node.dtype == DType::BF16 && !has_bfloat16));
  };
  if (!graph.has(widens)) return graph;
  return ir::rewrite(
      graph, [&](const kiln::Graph& builder, const ir::Node& node, Values operands) -> Values {
        if (!widens(node)) return {};
        for (Value& operand : operands) operand = ir::widened_half(operand);
        return {ir::emit(builder, node, operands).astype(node.dtype)};
      });
}

}  // namespace kiln::passes
