#include "ir/transforms/history.h"

#include <algorithm>

#include "base/variables.h"
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {
namespace {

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

Values indices_of(const kiln::Graph& builder, const Shape& starts, const Shape& lengths) {
  Values arrays;
  for (int axis = 0; axis < std::ssize(starts); ++axis) {
    const Shape steps = with_extent(Shape(starts.size(), 0), axis, 1);
    arrays.push_back(from_ramp(builder, {starts[axis], steps}, lengths));
  }
  return arrays;
}

// The same elements as the gradient of a later loop restored them, or else an undefined value.
Value restored(const Value& x) {
  Scope& scope = *Access::scope(x);
  const auto found = scope.restored.find(Access::id(x));
  return found == scope.restored.end() ? Value() : Access::value(scope, found->second);
}

// Of the versions that led to `last`, the one that the backward sweep had in its hands most lately.
Value latest_version(const Value& last) {
  Value latest = last;
  for (Value x = last;;) {
    if (is(x, Op::Result) && is(operand_of(x), Op::Loop)) {
      x = operand_of(operand_of(x), node_of(x)->position());
    } else if (is(x, Op::IndexUpdate) || is(x, Op::Check)) {
      x = operand_of(x);
    } else {
      return latest;
    }
    if (const Value own = restored(x); own.defined()) latest = own;
  }
}

}  // namespace

History::History(const Node& loop, const Values& operands)
    : body_(*loop.bodies[0]),
      operands_(operands),
      counter_(counter_of(loop, operands)),
      variables_(variables_set_in(body_)) {
  const kiln::Graph builder = operands[0].graph();
  for (int64_t i = 0; i < loop.loop().carries; ++i) parts_.push_back(parts_of(i));
  std::vector<Type> parameters;
  for (const Input& input : body_.inputs)
    parameters.push_back({body_[input.node].dtype, body_[input.node].shape});
  Node node = loop;
  node.bodies = trace_bodies(builder, parameters, {std::bind_front(&History::record, this)}).bodies;
  const Values results = emit_all(builder, node, operands);
  const Values originals = emit_all(builder, loop, operands);
  sequences = part_of(results, body_.outputs.size());
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Value later = restored(originals[i]);
    if (!parts_[i].is_whole()) carries.push_back(later.defined() ? later : results[i]);
  }
}

History::Parts History::parts_of(size_t carry) const {
  Symbols& symbols = *body_.symbols;
  const Shape& shape = body_[body_.inputs[carry].node].shape;
  const auto is_inner = [&](int variable) { return variables_.contains(variable); };
  Parts parts;
  Extent changed = 0;
  for (const Touch& touch : touches_of(body_, carry, counter_).value_or(std::vector<Touch>())) {
    if (!touch.writes) continue;
    // What is stacked must have one size in all trips.
    const Extent size =
        touch.node < 0 ? 0 : symbols.product(body_[body_[touch.node].operands[1]].shape);
    if (touch.node >= 0 && std::ranges::none_of(symbols.variables(size), is_inner)) {
      parts.updates.insert(parts.updates.begin(), touch.node);
      changed = symbols.add(changed, size);
    } else if (const Box box = box_around(touch, shape);
               std::ranges::count(parts.boxes, box) == 0) {
      parts.boxes.push_back(box);
      changed = symbols.add(changed, symbols.product(box.lengths));
    }
  }
  return is_small_update(symbols, changed, symbols.product(shape)) ? parts : Parts();
}

History::Box History::box_around(const Touch& touch, const Shape& shape) const {
  Symbols& symbols = *body_.symbols;
  Box box{Shape(shape.size(), 0), shape};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<Span>& span = touch.box[axis];
    if (!span) continue;
    const std::optional<Extent> reach = highest(symbols, symbols.subtract(span->high, span->low),
                                                [&](int id) { return variables_.contains(id); });
    if (!reach) continue;
    box.lengths[axis] = within(symbols, symbols.add(*reach, 1), shape[axis]);
    box.starts[axis] = within(symbols, span->low, symbols.subtract(shape[axis], box.lengths[axis]));
  }
  return box;
}

std::optional<Ramp> History::known_indices(NodeId array) const {
  std::optional<Ramp> ramp = ramp_of(body_, array);
  for (const Extent extent : ramp ? joined(ramp->steps, {ramp->start}) : Shape()) {
    for (const int variable : body_.symbols->variables(extent)) {
      if (variables_.contains(variable) && (!counter_ || variable != counter_->extents[0].symbol))
        return std::nullopt;
    }
  }
  return ramp;
}

void History::count(const Values& arguments) const {
  if (counter_ == nullptr) return;
  const Value& row = arguments[body_[counter_->operands[0]].position()];
  emit(row.graph(), *counter_, {row});
}

// The body's results, and then the rows to stack.
Values History::record(const Values& arguments) const {
  const kiln::Graph builder = arguments[0].graph();
  count(arguments);
  std::vector<Values> rows(parts_.size());
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].is_whole()) rows[i] = {arguments[i]};
    for (const auto& [starts, lengths] : parts_[i].boxes) {
      rows[i].push_back(index(arguments[i], indices_of(builder, starts, lengths),
                              normalize_axes({}, arguments[i].rank()), 0));
    }
  }
  Values results = walk(body_, arguments, [&](NodeId id, const Values& operands) {
    const Node& node = body_[id];
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (std::ranges::count(parts_[i].updates, id) == 0) continue;
      Values own = {emit(builder,
                         {.op = Op::Index, .attributes = node.attributes, .origin = node.origin},
                         joined({operands[0]}, part_of(operands, 2)))};
      for (size_t array = 2; array < operands.size(); ++array) {
        if (!known_indices(node.operands[array])) own.push_back(operands[array]);
      }
      rows[i] = joined(own, rows[i]);
    }
    return emit_all(builder, node, operands);
  });
  for (const Values& own : rows) results = joined(results, own);
  return results;
}

Value History::undone(Value array, size_t carry, Values::const_iterator& next) const {
  const kiln::Graph builder = array.graph();
  for (const NodeId id : parts_[carry].updates) {
    Node update = body_[id];
    update.reduction = Reduction::Assign;
    Values operands = {array, *next++};
    for (const NodeId indices : part_of(update.operands, 2)) {
      const std::optional<Ramp> ramp = known_indices(indices);
      operands.push_back(ramp ? from_ramp(builder, *ramp, body_[indices].shape) : *next++);
    }
    array = emit(builder, update, operands);
  }
  for (const auto& [starts, lengths] : parts_[carry].boxes) {
    array = index_update(array, Reduction::Assign, *next++, indices_of(builder, starts, lengths),
                         normalize_axes({}, array.rank()), 0);
  }
  return array;
}

Values History::before_trip(const Values& own_carries, const Values& rows,
                            const Values& others) const {
  Values arguments = joined(Values(parts_.size()), others);
  count(arguments);
  auto next = rows.begin(), carry = own_carries.begin();
  for (size_t i = 0; i < parts_.size(); ++i)
    arguments[i] = parts_[i].is_whole() ? *next++ : undone(*carry++, i, next);
  return arguments;
}

// If the trip's updates are made again, they are undone again too. Then no two versions of the
// array are ever needed at once, and it need not be copied.
Values History::after_trip(const Values& arguments, const Values& rows) const {
  Values after, redone;
  auto next = rows.begin();
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].is_whole()) {
      ++next;
      continue;
    }
    if (redone.empty()) redone = inline_graph(arguments[0].graph(), body_, arguments);
    const Value again = undone(latest_version(redone[i]), i, next);
    const bool is_redone = !parts_[i].boxes.empty() || are_read(body_, parts_[i].updates);
    after.push_back(is_redone ? again : arguments[i]);
  }
  return after;
}

void History::note_restored(const Values& own_carries) const {
  auto carry = own_carries.begin();
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].is_whole()) continue;
    const Value& last = *carry++;
    Scope* scope = Access::scope(last);
    if (Access::scope(operands_[i]) == scope)
      scope->restored[Access::id(operands_[i])] = Access::id(last);
  }
}

}  // namespace kiln::ir
