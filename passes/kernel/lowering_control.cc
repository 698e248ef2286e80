// Loops and branches. A body reads what it captures where that lies, and writes its results
// straight into the buffers of its owner.
#include <algorithm>
#include <utility>

#include "ir/bodies.h"
#include "ir/kernel/cost.h"
#include "ir/specialize.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::BufferId;
using ir::Expr;
using ir::Node;

namespace {

// Whether a large carry must be copied in each trip, since the next value cannot overwrite it: it
// is passed on as another carry, or some rows of the next value read its other rows. With two trips
// in the body, two buffers take turns.
bool suits_two_trips(const Node& loop, const Node* counter, ir::Program& program) {
  const ir::Graph& body = *loop.bodies[0];
  const auto elements = [&](const Node& node) {
    return program.estimate(program.symbols.product(node.shape));
  };
  if (loop.loop().kind == ir::LoopKind::While || body.size() > cost::kLargestDoubledBody ||
      body.has([&](const Node& node) {
        return !node.bodies.empty() || (node.op == ir::Op::Measure && &node != counter);
      })) {
    return false;
  }
  std::vector<bool> is_carried(body.size());
  bool is_shifted = false;
  int64_t largest = 0;
  for (ir::NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    is_carried[id] =
        node.op == ir::Op::Input
            ? node.position() < loop.loop().carries &&
                  elements(node) >= cost::kSmallestAlternatingCarry
            : std::ranges::any_of(
                  node.operands, [&](ir::NodeId operand) { return is_carried[operand]; });
    if (!is_carried[id]) continue;
    if (node.op == ir::Op::Input) {
      largest = std::max(largest, elements(node));
      for (int64_t i = 0; i < loop.loop().carries; ++i)
        is_shifted |= body.outputs[i].node == id && i != node.position();
    }
    if (node.op == ir::Op::Gather && body[node.operands[0]].op == ir::Op::Input) {
      const int64_t carry = body[node.operands[0]].position();
      is_shifted |=
          is_carried[node.operands[0]] && body[body.outputs[carry].node].op == ir::Op::Pointwise;
    }
    is_shifted |= node.op == ir::Op::Slice && !node.shape.empty() &&
                  node.shape[0] != body[node.operands[0]].shape[0] && 2 * elements(node) >= largest;
  }
  return is_shifted && program.estimate(loop.extents[0]) >= 4;
}

// The position of the input of a body that a result is, perhaps with some updates.
std::optional<size_t> updated_input(const ir::Graph& body, size_t result) {
  const Node* source = &body[body.outputs[result].node];
  while (source->op != ir::Op::Input) {
    std::optional<size_t> operand;
    const Node* user = source->op == ir::Op::Result ? &body[source->operands[0]] : source;
    if (user->op == ir::Op::Scatter || user->op == ir::Op::Check) operand = 0;
    if (user->op == ir::Op::Loop && source->position() < user->loop().carries)
      operand = source->position();
    for (size_t side = 0; side < 2 && user->op == ir::Op::Branch && !operand; ++side) {
      if (const auto inner = updated_input(*user->bodies[side], source->position()))
        operand = *inner + 1;
    }
    if (!operand) return std::nullopt;
    source = &body[user->operands[*operand]];
  }
  return source->position();
}

}  // namespace

const Node* Lowering::counter_of(const Node& loop) const {
  return ir::counter_of(loop, [&](size_t i) -> const Node& { return graph_[loop.operands[i]]; });
}

// Whether any of the rows goes on.
void Lowering::note_if_any(Expr flags, const Shape& shape, const ir::Control& control) {
  Operation any{.kind = Operation::Kind::Reduce,
                .device_index = control.device_index,
                .domain = shape,
                .destination = whole(control.condition),
                .value = flags,
                .reduction = ir::Reduction::Maximum};
  for (const int axis : axes_of(any)) any.reduced |= ir::bit(axis);
  if (any.reduced == 0) any.kind = Operation::Kind::Map;
  emit(std::move(any));
}

// Of the body. Every new carry is computed before any old one is overwritten.
void Lowering::end_trip(ir::Control& control, std::span<const Expr> carries, BufferId first_inner) {
  std::vector<Expr> next(carries.size());
  for (size_t i = 0; i < carries.size(); ++i) {
    const Node& output = graph_[graph_.outputs[i].node];
    Expr value = elements_[graph_.outputs[i].node];
    if (value != carries[i] && control.row_conditions >= 0) {
      value =
          expressions_.apply(ir::Function::Where, output.dtype, {carries[0], value, carries[i]});
    }
    if (value != carries[i]) {
      const bool is_own = is_whole(value, output.shape) && value->buffer() >= first_inner;
      value = next[i] =
          is_own ? value : compute(output.dtype, output.shape, control.device_index, value);
    }
    if (i == 0 && control.row_conditions >= 0) note_if_any(value, output.shape, control);
  }
  blocks_.emplace_back();
  for (size_t i = 0; i < carries.size(); ++i) {
    if (next[i] == nullptr) continue;
    store(carries[i], graph_[graph_.outputs[i].node].shape, next[i]);
    control.carries.emplace_back(carries[i]->buffer(), next[i]->buffer());
  }
}

// Of the body. Each is the whole of a buffer.
std::vector<Expr> Lowering::stored_outputs(size_t count) {
  std::vector<Expr> values;
  for (const ir::Output& output : std::span(graph_.outputs).first(count)) {
    const Node& node = graph_[output.node];
    const Expr value = elements_[output.node];
    values.push_back(is_whole(value, node.shape)
                         ? value
                         : compute(node.dtype, node.shape, device_index_of(node), value));
  }
  return values;
}

void Lowering::emit_trips(const Node& node, ir::Control control, Stretch stretch,
                          std::span<const Expr> operands, std::span<const Expr> results) {
  Symbols& symbols = program_.symbols;
  const size_t carries = node.loop().carries;
  const Node* counter = counter_of(node);
  Extent trip = 0;
  if (node.loop().kind != ir::LoopKind::While) {
    if (stretch.count == 0) return;
    control.count = stretch.count;
    const Extent own = symbols.variable(symbols.last_of(stretch.count));
    control.counter = own.symbol;
    trip = symbols.add(stretch.first, symbols.multiply(own, stretch.at_once));
  }
  const auto row = [&] {
    const bool is_reverse = node.loop().kind == ir::LoopKind::Reverse;
    return is_reverse ? symbols.subtract(symbols.last_of(node.extents[0]), trip) : trip;
  };
  const auto row_index = [&](const Shape& shape) {
    return ir::joined({index_of(row())}, expressions_.axes(shape));
  };
  const auto first_inner = static_cast<BufferId>(program_.buffers.size());
  std::vector<Expr> inputs(operands.begin(), operands.end());
  std::vector<Block> blocks;
  for (int left = stretch.at_once - 1; left >= 0; --left) {
    const ir::Graph body =
        counter == nullptr ? *node.bodies[0]
                           : ir::with_variable(*node.bodies[0], counter->extents[0].symbol, row());
    for (size_t i = carries; i < carries + node.loop().sequences; ++i) {
      inputs[i] = at(operands[i], row_index(body[body.inputs[i].node].shape));
    }
    Lowering inner(body, program_, shared_);
    // A row that has ended needs its old values.
    for (size_t i = 0; i < carries && control.row_conditions < 0; ++i) {
      if (inputs[i] == operands[i]) inner.own(inputs[i]);
    }
    inner.run(inputs);
    for (size_t i = carries; i < body.outputs.size(); ++i) {
      const Shape& shape = body[body.outputs[i].node].shape;
      inner.store(program_.load(results[i]->buffer(), row_index(shape)), shape,
                  inner.elements_[body.outputs[i].node]);
    }
    if (left == 0) {
      inner.end_trip(control, operands.first(carries), first_inner);
    } else {
      std::ranges::copy(inner.stored_outputs(carries), inputs.begin());
      trip = symbols.add(trip, 1);
    }
    std::ranges::move(inner.take_blocks(), std::back_inserter(blocks));
  }
  emit_control(std::move(control), {std::move(blocks)}, first_inner);
}

// A GPU's threads share the columns of a product, so a matrix that the body only multiplies by,
// transposed, is stored that way before the loop.
Expr Lowering::capture_for(const Node& loop, size_t position) {
  const ir::Graph& body = *loop.bodies[0];
  const ir::NodeId input = body.inputs[position].node;
  const Expr element = elements_[loop.operands[position]];
  const Shape& shape = body[input].shape;
  bool is_factor = false;
  for (ir::NodeId id = 0; id < body.size() && shape.size() == 2 && !loop.device.is_host(); ++id) {
    const Node& node = body[id];
    if (node.op != ir::Op::Transpose && std::ranges::count(node.operands, input) > 0)
      return element;
    const Node* right = node.op == ir::Op::Matmul ? &body[node.operands[1]] : nullptr;
    is_factor |= right != nullptr && right->op == ir::Op::Transpose && right->operands[0] == input;
  }
  if (!is_factor || program_.estimate(shape[1]) <= cost::kShortLoop) return element;
  const auto swapped = [&](Expr of, const Shape& to) {
    const std::vector<Expr> axes = expressions_.axes(to);
    return at(of, std::array{axes[1], axes[0]});
  };
  const Shape turned = {shape[1], shape[0]};
  return swapped(compute(element->dtype, turned, device_index_of(loop), swapped(element, turned)),
                 shape);
}

std::vector<Expr> Lowering::loop(const Node& node, ir::NodeId id) {
  const ir::Graph& body = *node.bodies[0];
  const size_t carries = node.loop().carries;
  const bool is_while = node.loop().kind == ir::LoopKind::While;
  const Extent count = is_while ? 1 : node.extents[0];
  const Shape rows = is_while ? graph_[node.operands[0]].shape : Shape();
  ir::Control control{.op = ir::Op::Loop, .device_index = device_index_of(node)};
  // Taking a buffer may give other operands new elements, so that comes first.
  std::vector<Expr> operands(node.operands.size());
  for (size_t i = 0; i < carries; ++i) operands[i] = take_operand(id, i);
  for (size_t i = 0; i < operands.size(); ++i) {
    const Node& operand = graph_[node.operands[i]];
    const Expr element = elements_[node.operands[i]];
    if (i >= carries) {
      operands[i] = i < carries + node.loop().sequences ? element : capture_for(node, i);
    } else if (operands[i] == nullptr) {
      operands[i] = compute(operand.dtype, operand.shape, control.device_index, element);
    }
  }
  std::vector<Expr> results(operands.begin(), operands.begin() + node.loop().carries);
  for (size_t i = carries; i < body.outputs.size(); ++i) {
    const Node& output = body[body.outputs[i].node];
    Shape stacked = output.shape;
    stacked.insert(stacked.begin(), count);
    results.push_back(whole(temporary(output.dtype, stacked, control.device_index)));
  }
  if (is_empty(rows) || count == 0) return results;
  if (is_while) control.condition = results[0]->buffer();
  if (!rows.empty()) {
    control.row_conditions =
        std::exchange(control.condition, temporary(DType::Bool, {}, control.device_index));
    note_if_any(results[0], rows, control);
  }
  for (const ir::NodeId result : users_[id])
    control.results.push_back(results[graph_[result].position()]->buffer());
  Extent done = 0;
  if (suits_two_trips(node, counter_of(node), program_)) {
    const Extent pairs = program_.symbols.divide(count, 2);
    done = program_.symbols.multiply(pairs, 2);
    ir::Control earlier = control;
    for (size_t i = 0; i < carries && done != count; ++i)
      earlier.results.push_back(results[i]->buffer());
    emit_trips(node, earlier, {0, pairs, 2}, operands, results);
    begin_block();
  }
  emit_trips(node, control, {done, program_.symbols.subtract(count, done)}, operands, results);
  for (size_t i = 0; i < carries; ++i) own(results[i]);
  // A GPU goes on after an interrupted loop, and the rows of the missing trips hold any bytes.
  for (size_t i = carries; i < results.size(); ++i) results[i] = foreign(results[i]->buffer());
  return results;
}

// The operand that one side passes on as that result, perhaps with some updates, if the branch can
// have its buffer. Otherwise null.
Expr Lowering::overwritten_operand(const Node& node, ir::NodeId id, size_t result) {
  for (const auto& body : node.bodies) {
    const std::optional<size_t> input = updated_input(*body, result);
    if (!input) continue;
    const size_t position = *input + 1;
    if (std::ranges::count(results_[id], elements_[node.operands[position]]) > 0) continue;
    if (const Expr element = take_operand(id, position)) return element;
  }
  return nullptr;
}

std::vector<Expr> Lowering::branch(const Node& node, ir::NodeId id) {
  const int device_index = device_index_of(node);
  const size_t count = node.bodies[0]->outputs.size();
  for (size_t i = 0; i < count; ++i) {
    const Expr taken = overwritten_operand(node, id, i);
    results_[id].push_back(taken);
  }
  const std::vector<Expr> taken = results_[id];
  const ir::Control control{
      .op = ir::Op::Branch, .device_index = device_index, .condition = in_memory(node.operands[0])};
  std::vector<Expr> inputs, results = taken;
  for (size_t i = 1; i < node.operands.size(); ++i) inputs.push_back(elements_[node.operands[i]]);
  for (size_t i = 0; i < count; ++i) {
    const Node& result = (*node.bodies[0])[node.bodies[0]->outputs[i].node];
    if (taken[i] == nullptr)
      results[i] = whole(temporary(result.dtype, result.shape, device_index));
  }
  const auto first_inner = static_cast<BufferId>(program_.buffers.size());
  std::vector<std::vector<Block>> bodies;
  for (const auto& body : node.bodies) {
    Lowering inner(*body, program_, shared_);
    for (const Expr element : taken) {
      if (element != nullptr) inner.own(element);
    }
    inner.run(inputs);
    std::vector<std::pair<size_t, Expr>> last;  // These overwrite what the others may read.
    for (size_t i = 0; i < count; ++i) {
      const Node& output = (*body)[body->outputs[i].node];
      const Expr value = inner.elements_[body->outputs[i].node];
      if (taken[i] == nullptr) {
        inner.store(results[i], output.shape, value);
      } else if (value != taken[i]) {
        last.emplace_back(i, inner.compute(output.dtype, output.shape, device_index, value));
      }
    }
    if (!last.empty()) inner.begin_block();
    for (const auto& [i, value] : last)
      inner.store(results[i], (*body)[body->outputs[i].node].shape, value);
    bodies.push_back(inner.take_blocks());
  }
  emit_control(control, std::move(bodies), first_inner);
  for (const Expr result : results) own(result);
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
