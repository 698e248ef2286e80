#include "ir/transforms/touches.h"

#include "base/variables.h"
#include "ir/bodies.h"
#include "ir/transforms/dependence.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

// Follows the versions of an array: what it is after each of its updates.
class Follower {
 public:
  Follower(const Graph& body, size_t carry, const Node* counter)
      : body_(body),
        symbols_(*body.symbols),
        rank_(body[body.inputs[carry].node].shape.size()),
        inner_(variables_set_in(body)) {
    if (counter != nullptr) inner_.erase(counter->extents[0].symbol);
  }

  // Which results are versions, given which inputs are.
  Flags follow(const Graph& graph, const Flags& inputs) {
    return walk(graph, inputs, [&](NodeId id, const Flags& operands) {
      const Node& node = graph[id];
      Flags none(std::max<size_t>(result_count(node), 1));
      const auto count = std::ranges::count(operands, true);
      if (count == 0) return none;
      if (!node.bodies.empty()) {
        is_lost |= count > 1 || (node.op == Op::Branch && operands[0]);
        return is_lost ? none : through_bodies(node, operands);
      }
      const bool is_first = count == 1 && operands[0];
      if (is_first && node.op == Op::Check) return Flags{true};
      const bool writes = is_first && node.op == Op::IndexUpdate;
      touches.push_back({writes, writes ? node.reduction : Reduction::Assign,
                         is_first ? box_of(graph, node) : anywhere(), &graph == &body_ ? id : -1});
      return writes ? Flags{true} : none;
    });
  }

  std::vector<std::optional<Span>> anywhere() const {
    return std::vector<std::optional<Span>>(rank_);
  }

  std::vector<Touch> touches;
  bool is_lost = false;  // Whether a version went where it cannot be followed.

 private:
  Flags through_bodies(const Node& node, const Flags& operands) {
    if (node.op == Op::Branch) {
      const Flags results = follow(*node.bodies[0], part_of(operands, 1));
      is_lost |= results != follow(*node.bodies[1], part_of(operands, 1)) ||
                 std::ranges::count(results, true) > 1;
      return results;
    }
    const auto [carries, sequences, kind] = node.loop();
    Flags results = part_of(operands, 0, carries);
    results.resize(result_count(node));
    if (has_any(part_of(operands, carries, sequences))) {
      touches.push_back({.box = anywhere()});
    } else {
      is_lost |= follow(*node.bodies[0], operands) != results;
    }
    return results;
  }

  std::vector<std::optional<Span>> box_of(const Graph& graph, const Node& node) {
    std::vector<std::optional<Span>> box = anywhere();
    if (node.op == Op::Index || node.op == Op::IndexUpdate) {
      const std::vector<int64_t> axes = indexed_axes(node);
      const size_t first = node.operands.size() - axes.size();
      for (size_t i = 0; i < axes.size(); ++i)
        box[axes[i]] = span_of(graph, node.operands[first + i]);
    }
    for (size_t axis = 0; axis < rank_ && node.op == Op::Slice; ++axis) {
      if (node.steps()[axis] != 1) continue;
      const Extent start = node.extents[axis];
      box[axis] = {start, symbols_.add(start, symbols_.last_of(node.shape[axis]))};
    }
    const auto is_inner = [&](int variable) { return inner_.contains(variable); };
    for (std::optional<Span>& span : box) {
      if (!span) continue;
      const auto low = lowest(symbols_, span->low, is_inner);
      const auto high = highest(symbols_, span->high, is_inner);
      // A negative index wraps.
      const bool is_known = low && high && symbols_.at_most(0, span->low);
      span = is_known ? std::optional(Span{*low, *high}) : std::nullopt;
    }
    return box;
  }

  const Graph& body_;
  Symbols& symbols_;
  size_t rank_;
  std::set<int> inner_;
};

}  // namespace

std::set<int> variables_set_in(const Graph& body) {
  std::set<int> variables;
  body.has([&](const Node& node) {
    if (node.op == Op::Measure) variables.insert(node.extents[0].symbol);
    return false;
  });
  return variables;
}

std::optional<std::vector<Touch>> touches_of(const Graph& body, size_t carry, const Node* counter) {
  Follower follower(body, carry, counter);
  Flags inputs(body.inputs.size());
  inputs[carry] = true;
  const Flags results = follower.follow(body, inputs);
  if (follower.is_lost || !results[carry]) return std::nullopt;
  if (std::ranges::count(results, true) > 1)
    follower.touches.push_back({.box = follower.anywhere()});
  return std::move(follower.touches);
}

}  // namespace kiln::ir
