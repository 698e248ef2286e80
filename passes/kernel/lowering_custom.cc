// A user's kernel or callback: its operands are put in memory, and its results get buffers.
#include "ir/custom.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

std::vector<ir::Expr> Lowering::custom_call(const ir::Node& node) {
  const ir::Custom& custom = *node.custom;
  ir::Call call{.kind = ir::Call::Kind::Custom, .device_index = device_index_of(node)};
  auto described = std::make_shared<ir::CustomCall>(node);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ir::Node& operand = graph_[node.operands[i]];
    ir::CustomCall::Operand& each = described->operands.emplace_back(operand.dtype, operand.shape);
    const bool is_value = i < custom.by_value.size() && custom.by_value[i];
    if (is_value && operand.op == ir::Op::Constant) {
      int64_t bits = 0;
      operand.bytes->copy(reinterpret_cast<char*>(&bits), sizeof bits);
      each.bits = bits;
    } else if (is_value && operand.op == ir::Op::Size) {
      each.bits = operand.extents[0];
    } else {
      call.reads.push_back(in_memory(node.operands[i]));
    }
  }
  std::vector<ir::Expr> results;
  for (size_t i = 0; i < custom.results.size(); ++i) {
    const ArrayType type = ir::custom_result(node, i);
    call.writes.push_back(temporary(type.dtype, type.shape, call.device_index));
    results.push_back(foreign(call.writes.back()));
  }
  call.custom = std::move(described);
  emit(std::move(call));
  return results;
}

}  // namespace kiln::passes
