// Loops and branches. A body reads what it captures where that lies, and writes its results
// straight into the buffers of its owner.
#include <algorithm>

#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::BufferId;
using ir::Expr;
using ir::Node;

std::vector<Expr> Lowering::loop(const Node& node) {
  const ir::Graph& body = *node.bodies[0];
  const size_t carries = node.loop().carries;
  const size_t sequences = node.loop().sequences;
  const bool is_while = node.loop().kind == ir::LoopKind::While;
  ir::Control control{.op = ir::Op::Loop, .device_index = device_index_of(node)};
  Expr row = nullptr;
  if (!is_while) {
    control.count = node.extents[0];
    control.counter = program_.symbols.variable().symbol;
    const Expr last = expressions_.add(expressions_.size(control.count), expressions_.number(-1));
    row = expressions_.symbol(control.counter, 0, std::max<int64_t>(last->high, 0));
    if (node.loop().kind == ir::LoopKind::Reverse) {
      row = expressions_.add(last, expressions_.scale(row, -1));
    }
  }
  const auto row_index = [&](const Shape& shape) {
    std::vector<Expr> index = expressions_.axes(shape);
    index.insert(index.begin(), row);
    return index;
  };

  std::vector<Expr> inputs;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Node& input = body[body.inputs[i].node];
    Expr element = elements_[node.operands[i]];
    if (i < carries) {
      element = compute(input.dtype, input.shape, control.device_index, element);
    } else if (i < carries + sequences) {
      element = at(element, row_index(input.shape));
    }
    inputs.push_back(element);
  }
  std::vector<Expr> results(inputs.begin(), inputs.begin() + node.loop().carries);
  for (size_t i = carries; i < body.outputs.size(); ++i) {
    const Node& output = body[body.outputs[i].node];
    Shape stacked = output.shape;
    stacked.insert(stacked.begin(), control.count);
    results.push_back(whole(temporary(output.dtype, stacked, control.device_index)));
  }
  if (is_while) control.condition = results[0]->buffer();
  if (!is_while && control.count == 0) return results;

  const auto first_inner = static_cast<BufferId>(program_.buffers.size());
  Lowering inner(body, program_, checks_);
  inner.run(inputs);
  // Every new carry is computed before any old one is overwritten.
  std::vector<Expr> next;
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    const Node& output = body[body.outputs[i].node];
    const Expr value = inner.elements_[body.outputs[i].node];
    if (i >= carries) {
      inner.store(program_.load(results[i]->buffer(), row_index(output.shape)), output.shape,
                  value);
    } else if (value == inputs[i]) {
      next.push_back(nullptr);
    } else if (value->kind == ir::Expression::Kind::Load && value->buffer() >= first_inner &&
               value == whole(value->buffer()) &&
               program_.buffers[value->buffer()].shape == output.shape) {
      next.push_back(value);
    } else {
      next.push_back(inner.compute(output.dtype, output.shape, control.device_index, value));
    }
  }
  inner.blocks_.emplace_back();
  for (size_t i = 0; i < carries; ++i) {
    if (next[i] == nullptr) continue;
    inner.store(results[i], body[body.outputs[i].node].shape, next[i]);
    control.carries.emplace_back(results[i]->buffer(), next[i]->buffer());
  }
  emit_control(std::move(control), {inner.take_blocks()}, first_inner);
  // A GPU goes on after an interrupted loop, and the rows of the missing trips hold any bytes.
  for (size_t i = carries; i < results.size(); ++i) results[i] = foreign(results[i]->buffer());
  return results;
}

std::vector<Expr> Lowering::branch(const Node& node) {
  const ir::Control control{.op = ir::Op::Branch,
                            .device_index = device_index_of(node),
                            .condition = in_memory(node.operands[0])};
  std::vector<Expr> inputs;
  for (size_t i = 1; i < node.operands.size(); ++i) inputs.push_back(elements_[node.operands[i]]);
  std::vector<Expr> results;
  for (const ir::Output& output : node.bodies[0]->outputs) {
    const Node& result = (*node.bodies[0])[output.node];
    results.push_back(whole(temporary(result.dtype, result.shape, control.device_index)));
  }
  const auto first_inner = static_cast<BufferId>(program_.buffers.size());
  std::vector<std::vector<Block>> bodies;
  for (const auto& body : node.bodies) {
    Lowering inner(*body, program_, checks_);
    inner.run(inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const ir::NodeId output = body->outputs[i].node;
      inner.store(results[i], (*body)[output].shape, inner.elements_[output]);
    }
    bodies.push_back(inner.take_blocks());
  }
  emit_control(control, std::move(bodies), first_inner);
  return results;
}

// Buffers from `first_inner` on belong to the bodies alone.
void Lowering::emit_control(ir::Control control, std::vector<std::vector<Block>> bodies,
                            BufferId first_inner) {
  Opaque opaque;
  if (control.condition >= 0) opaque.reads = {control.condition};
  const auto touch = [&](const Item& item) {
    if (const auto* nested = std::get_if<Opaque>(&item)) {
      opaque.reads.insert(opaque.reads.end(), nested->reads.begin(), nested->reads.end());
      opaque.writes.insert(opaque.writes.end(), nested->writes.begin(), nested->writes.end());
      return;
    }
    const auto& operation = std::get<Operation>(item);
    for (const Expr load : operation.loads()) opaque.reads.push_back(load->buffer());
    if (operation.destination != nullptr) opaque.writes.push_back(operation.destination->buffer());
  };
  for (const auto& body : bodies) {
    for (const Block& block : body) std::ranges::for_each(block.items, touch);
  }
  for (auto* list : {&opaque.reads, &opaque.writes}) {
    std::erase_if(*list, [&](BufferId buffer) { return buffer >= first_inner; });
  }
  opaque.step.action = std::move(control);
  opaque.bodies = std::move(bodies);
  blocks_.back().items.emplace_back(std::move(opaque));
}

}  // namespace kiln::passes
