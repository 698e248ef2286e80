// Overwriting a large array where it lies, so that a small update of it costs little.
#include <algorithm>

#include "ir/kernel/cost.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::BufferId;
using ir::Expr;
using ir::NodeId;

void Lowering::own(Expr element) {
  const BufferId buffer = element->buffer();
  if (program_.estimate(program_.elements(buffer)) >= cost::kSmallestUpdatedInPlace) {
    holders_.try_emplace(buffer);
  }
}

void Lowering::own_state(Expr element) {
  if (element->kind != ir::Expression::Kind::Load) return;
  const Device device = program_.targets[program_.buffers[element->buffer()].device_index].device;
  if (program_.estimate(program_.elements(element->buffer())) >=
      cost::kSmallestCommittedState.on(device))
    own(element);
}

void Lowering::finish_states() {
  std::vector<std::pair<BufferId, Expr>> last;
  for (const ir::Output& output : graph_.outputs) {
    const BufferId state = output.updates < 0 ? -1 : program_.inputs[output.updates].buffer;
    if (!has_overwritten(state) || elements_[output.node] == whole(state)) continue;
    const ir::Node& node = graph_[output.node];
    last.emplace_back(
        state, compute(node.dtype, node.shape, device_index_of(node), elements_[output.node]));
  }
  if (!last.empty()) begin_block();
  for (const auto& [state, next] : last)
    store(whole(state), Shape(program_.buffers[state].shape), next);
}

void Lowering::begin_update(BufferId buffer) {
  begin_block();
  if (program_.buffers[buffer].kind != ir::Buffer::Kind::Input) return;
  if (overwritten_states_.empty() && !program_.checks.empty()) {
    emit(ir::Call{.kind = ir::Call::Kind::Commit,
                  .device_index = program_.buffers[buffer].device_index});
    begin_block();
  }
  overwritten_states_.insert(buffer);
}

void Lowering::note_holder(NodeId id) {
  if (holders_.empty() || elements_[id] == nullptr) return;
  for (const Expr load : ir::loads_of({&elements_[id], 1})) {
    const auto found = holders_.find(load->buffer());
    if (found != holders_.end()) found->second.push_back(id);
  }
}

bool Lowering::is_small_part(const Shape& part, BufferId buffer) {
  const Symbols& symbols = program_.symbols;
  return symbols.estimate(program_.symbols.product(part)) * cost::kInPlaceShare <=
         symbols.estimate(program_.elements(buffer));
}

bool Lowering::is_whole(Expr element, const Shape& shape) {
  return element->kind == ir::Expression::Kind::Load &&
         program_.buffers[element->buffer()].shape == shape && element == whole(element->buffer());
}

BufferId Lowering::owned_buffer(Expr element, const Shape& shape) {
  return is_whole(element, shape) && holders_.contains(element->buffer()) ? element->buffer() : -1;
}

// Lowers a later node now, with all that it needs, unless that includes one which is under way.
bool Lowering::lower_early(NodeId id) {
  std::set<NodeId> needed = {id};
  std::vector<NodeId> pending = {id};
  while (!pending.empty()) {
    const NodeId current = pending.back();
    pending.pop_back();
    if (progress_[current] == Progress::Begun || std::ssize(needed) > cost::kMostReorderedNodes)
      return false;
    for (const NodeId operand : graph_[current].operands) {
      if (progress_[operand] != Progress::Done && needed.insert(operand).second)
        pending.push_back(operand);
    }
  }
  std::ranges::for_each(needed, [&](NodeId node) { lower(node); });
  return true;
}

bool Lowering::take(BufferId buffer, NodeId user, const std::set<size_t>& kept) {
  if (buffer < 0 || !taking_.insert(buffer).second) return false;
  // Nothing may move ahead of a node that orders the work.
  const auto fence =
      std::ranges::find_if(fences_, [&](NodeId id) { return progress_[id] != Progress::Done; });
  const std::vector<NodeId>& operands = graph_[user].operands;
  std::vector<NodeId>& holders = holders_.at(buffer);
  std::vector<NodeId> needed;                    // Whose values outlast the old contents.
  for (size_t i = 0; i < holders.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    const NodeId holder = holders[i];
    bool is_needed = std::ranges::count(graph_.outputs, holder, &ir::Output::node) > 0;
    for (size_t position = 0; position < operands.size(); ++position) {
      is_needed |= operands[position] == holder && !kept.contains(position);
    }
    for (const NodeId other : users_[holder]) {
      if (other == user || progress_[other] == Progress::Done) continue;
      is_needed |= (fence != fences_.end() && other >= *fence) || !lower_early(other);
    }
    if (is_needed) needed.push_back(holder);
  }
  taking_.erase(buffer);
  if (!std::ranges::all_of(needed,
                           [&](NodeId id) { return is_small_part(graph_[id].shape, buffer); })) {
    return false;
  }
  for (const NodeId id : needed) {
    const ir::Node& node = graph_[id];
    elements_[id] = compute(node.dtype, node.shape, device_index_of(node), elements_[id]);
  }
  holders.clear();
  return true;
}

Expr Lowering::take_operand(NodeId user, size_t position) {
  const NodeId operand = graph_[user].operands[position];
  const Expr element = elements_[operand];
  const BufferId buffer = owned_buffer(element, graph_[operand].shape);
  if (buffer < 0 || program_.buffers[buffer].kind == ir::Buffer::Kind::Input ||
      !take(buffer, user, {position})) {
    return nullptr;
  }
  begin_block();
  return element;
}

void Lowering::begin_block() {
  if (!blocks_.back().items.empty()) blocks_.emplace_back();
}

// The pieces that are not where they were are stored over the array that the others come from.
Expr Lowering::concatenate_in_place(const ir::Node& node, NodeId id) {
  const auto is_owned = [&](NodeId piece) {
    return elements_[piece]->kind == ir::Expression::Kind::Load &&
           holders_.contains(elements_[piece]->buffer());
  };
  const auto length = [&](NodeId piece) {
    return is_owned(piece) ? program_.symbols.estimate(graph_[piece].shape[node.axis()]) : 0;
  };
  const NodeId longest = *std::ranges::max_element(node.operands, {}, length);
  if (!is_owned(longest)) return nullptr;
  const BufferId buffer = elements_[longest]->buffer();
  if (program_.buffers[buffer].shape != node.shape) return nullptr;
  std::set<size_t> kept;
  std::vector<Expr> destinations;
  Extent start = 0;
  Shape changed = node.shape;
  for (const NodeId piece : node.operands) {
    const Shape& shape = graph_[piece].shape;
    std::vector<Expr> index = expressions_.axes(shape);
    index[node.axis()] = expressions_.add(index[node.axis()], expressions_.size(start));
    start = program_.symbols.add(start, shape[node.axis()]);
    const Expr destination = program_.load(buffer, index);
    if (destination == elements_[piece]) {
      kept.insert(destinations.size());
      changed[node.axis()] = program_.symbols.subtract(changed[node.axis()], shape[node.axis()]);
    }
    destinations.push_back(destination);
  }
  if (!is_small_part(changed, buffer) || !take(buffer, id, kept)) return nullptr;
  begin_update(buffer);
  for (size_t i = 0; i < destinations.size(); ++i) {
    if (!kept.contains(i))
      store(destinations[i], graph_[node.operands[i]].shape, elements_[node.operands[i]]);
  }
  begin_block();
  return whole(buffer);
}

}  // namespace kiln::passes
