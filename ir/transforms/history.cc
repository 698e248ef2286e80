#include "ir/transforms/history.h"

#include <algorithm>

#include "ir/bodies.h"
#include "ir/transforms/cotangent.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

std::vector<NodeId> small_updates(const Graph& body, size_t carry) {
  Symbols& symbols = *body.symbols;
  std::vector<NodeId> updates;
  Extent changed = 0;
  NodeId id = body.outputs[carry].node;
  for (; body[id].op == Op::IndexUpdate; id = body[id].operands[0]) {
    const Shape& part = body[body[id].operands[1]].shape;
    // What is stacked must have one size in all trips.
    if (!symbols.variables(symbols.product(part)).empty()) return {};
    updates.push_back(id);
    changed = symbols.add(changed, symbols.product(part));
  }
  const bool suits = id == body.inputs[carry].node &&
                     is_small_update(symbols, changed, symbols.product(body[id].shape));
  return suits ? updates : std::vector<NodeId>();
}

// Whether a gradient may read the array as it is after one of the updates.
bool are_read(const Graph& body, const std::vector<NodeId>& updates) {
  const auto is_update = [&](NodeId id) { return std::ranges::count(updates, id) > 0; };
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    const bool is_linear = node.reduction == Reduction::Assign || node.reduction == Reduction::Sum;
    if (is_update(id) ? !is_linear : std::ranges::any_of(node.operands, is_update)) return true;
  }
  return false;
}

}  // namespace

History::History(const Node& loop, const Values& operands) : body_(*loop.bodies[0]) {
  auto recording = std::make_shared<Graph>(body_);
  for (int64_t i = 0; i < loop.loop().carries; ++i) {
    updates_.push_back(small_updates(body_, i));
    if (updates_[i].empty()) recording->outputs.push_back({.node = body_.inputs[i].node});
    for (const NodeId id : updates_[i]) {
      Node old{.op = Op::Index,
               .operands = body_[id].operands,
               .attributes = body_[id].attributes,
               .device = body_[id].device,
               .origin = body_[id].origin};
      old.operands.erase(old.operands.begin() + 1);
      infer(*recording, old);
      recording->outputs.push_back({.node = recording->add(old)});
      for (const NodeId array : part_of(old.operands, 1))
        recording->outputs.push_back({.node = array});
    }
  }
  Node node = loop;
  node.bodies = {recording};
  const Values results = emit_all(operands[0].graph(), node, operands);
  sequences = part_of(results, body_.outputs.size());
  for (size_t i = 0; i < updates_.size(); ++i) {
    if (!updates_[i].empty()) carries.push_back(results[i]);
  }
}

Value History::undone(Value array, size_t carry, Values::const_iterator& next) const {
  for (const NodeId id : updates_[carry]) {
    Node update = body_[id];
    update.reduction = Reduction::Assign;
    const Values rows(next, next + std::ssize(update.operands) - 1);
    next += std::ssize(rows);
    array = emit(array.graph(), update, joined({array}, rows));
  }
  return array;
}

Values History::before_trip(const Values& own_carries, const Values& rows) const {
  Values before;
  auto next = rows.begin(), carry = own_carries.begin();
  for (size_t i = 0; i < updates_.size(); ++i) {
    before.push_back(updates_[i].empty() ? *next++ : undone(*carry++, i, next));
  }
  return before;
}

// If the trip's updates are made again, they are undone again too. Then no two versions of the
// array are ever needed at once, and it need not be copied.
Values History::after_trip(const Values& arguments, const Values& rows) const {
  Values after, redone;
  auto next = rows.begin();
  for (size_t i = 0; i < updates_.size(); ++i) {
    if (updates_[i].empty()) {
      ++next;
      continue;
    }
    if (redone.empty()) redone = inline_graph(arguments[0].graph(), body_, arguments);
    const Value again = undone(redone[i], i, next);
    after.push_back(are_read(body_, updates_[i]) ? again : arguments[i]);
  }
  return after;
}

}  // namespace kiln::ir
