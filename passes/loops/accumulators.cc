#include "passes/loops/accumulators.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/bodies.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "ir/scope.h"

namespace kiln::passes {
namespace {

using ir::Function;
using ir::Node;
using ir::NodeId;
using ir::Op;

// An accumulator's next value is a linear function of itself and of some terms. So its last value
// is the same function, taken once after the loop, of its first value and the terms' sums.
struct Deferral {
  std::vector<int64_t> accumulators;
  std::set<NodeId> summed;   // The terms. Each gets a carry of its own.
  std::set<NodeId> stacked;  // The updates and indices of scatters.
};

class Finder {
 public:
  Finder(const Node& loop, const Values& operands)
      : loop_(loop), body_(*loop.bodies[0]), symbols_(*body_.symbols), uses_(body_.size()) {
    const std::vector<bool> is_live = body_.live();
    for (NodeId id = 0; id < body_.size(); ++id) {
      for (const NodeId operand : body_[id].operands) uses_[operand] += is_live[id] ? 1 : 0;
    }
    for (const ir::Output& output : body_.outputs) ++uses_[output.node];
    for (const Value& rows : ir::part_of(operands, loop.loop().carries, loop.loop().sequences))
      room_ += cost::kMostStackedGrowth * elements(rows.shape());
  }

  Deferral run() {
    for (carry_ = 0; carry_ < loop_.loop().carries; ++carry_) {
      const NodeId next = body_.outputs[carry_].node;
      if (!adds_to_carry(next, 0) || !crosses_rows(next, 0)) continue;
      deferral_.accumulators.push_back(carry_);
      defer(next, 0);
    }
    return std::move(deferral_);
  }

 private:
  static constexpr int kMostDepth = 24;

  double elements(const Shape& shape) const { return symbols_.estimate(symbols_.product(shape)); }

  static bool adds(const Node& node) {
    if (node.op == Op::Pointwise)
      return node.function == (node.dtype == DType::Bool ? Function::Or : Function::Add);
    return (node.op == Op::Reduce || node.op == Op::IndexUpdate) &&
           node.reduction == ir::for_dtype(ir::Reduction::Sum, node.dtype);
  }

  // A shape that changes from trip to trip could be neither carried nor stacked.
  bool can_leave(NodeId id) const {
    const auto is_fixed = [&](Extent extent) { return symbols_.variables(extent).empty(); };
    return body_[id].device == loop_.device && std::ranges::all_of(body_[id].shape, is_fixed);
  }

  // The operands in which a node is linear. None if it has to stay in the loop.
  std::span<const NodeId> terms_of(NodeId id, int depth) const {
    const Node& node = body_[id];
    const bool is_linear = adds(node) || node.op == Op::Reshape || node.op == Op::Transpose ||
                           node.op == Op::Concatenate ||
                           (node.op == Op::Pointwise && node.function == Function::Negative);
    if (!is_linear || uses_[id] > 1 || depth == kMostDepth ||
        !std::ranges::all_of(node.operands, [&](NodeId operand) { return can_leave(operand); })) {
      return {};
    }
    if (node.op != Op::IndexUpdate) return node.operands;
    const double stacked = elements(ir::joined(loop_.extents, body_[node.operands[1]].shape));
    return std::span(node.operands).first(stacked <= room_ ? 1 : 0);
  }

  bool adds_to_carry(NodeId id, int depth) const {
    if (id == body_.inputs[carry_].node) return uses_[id] == 1;
    return adds(body_[id]) && body_[id].op != Op::Reduce &&
           std::ranges::any_of(terms_of(id, depth),
                               [&](NodeId term) { return adds_to_carry(term, depth + 1); });
  }

  // Whether another carry has the same rows, and is not much smaller.
  bool has_rows(const Shape& shape) const {
    for (int64_t i = 0; i < loop_.loop().carries && !shape.empty(); ++i) {
      const Shape& other = body_[body_.inputs[i].node].shape;
      if (i != carry_ && !other.empty() && other[0] == shape[0] &&
          symbols_.estimate(shape[0]) >= cost::kFewestAccumulatingRows &&
          elements(shape) <= cost::kMostSequenceGrowth * elements(other)) {
        return true;
      }
    }
    return false;
  }

  bool sums_rows(const Node& node) const {
    if (node.op == Op::Reduce) {
      const Shape& shape = body_[node.operands[0]].shape;
      return node.axes()[0] == 0 && has_rows(shape) &&
             elements(shape) <= static_cast<double>(cost::kLargestWidenedCarry.on(loop_.device));
    }
    return node.op == Op::IndexUpdate && has_rows(body_[node.operands[1]].shape);
  }

  bool crosses_rows(NodeId id, int depth) const {
    return std::ranges::any_of(terms_of(id, depth), [&](NodeId term) {
      return sums_rows(body_[id]) || crosses_rows(term, depth + 1);
    });
  }

  void defer(NodeId id, int depth) {
    if (!adds_to_carry(id, depth) && !crosses_rows(id, depth)) {
      deferral_.summed.insert(id);
      return;
    }
    const Node& node = body_[id];
    if (node.op == Op::IndexUpdate)
      deferral_.stacked.insert(node.operands.begin() + 1, node.operands.end());
    for (const NodeId term : terms_of(id, depth)) defer(term, depth + 1);
  }

  const Node& loop_;
  const ir::Graph& body_;
  Symbols& symbols_;
  std::vector<int> uses_;
  double room_ = 0;  // In elements, for each stacked array.
  int64_t carry_ = 0;
  Deferral deferral_;
};

// A node of the linear function, over all the trips.
Value after_loop(const ir::Graph& body, NodeId id, const std::map<NodeId, Value>& known,
                 const std::map<NodeId, Value>& stacked) {
  if (const auto found = known.find(id); found != known.end()) return found->second;
  const Node& node = body[id];
  Values operands;
  for (const NodeId operand : node.operands) {
    const bool is_stacked = node.op == Op::IndexUpdate && !operands.empty();
    operands.push_back(is_stacked ? stacked.at(operand)
                                  : after_loop(body, operand, known, stacked));
  }
  if (node.op == Op::IndexUpdate) {
    const auto position = static_cast<int>(node.as<ir::IndexAttributes>().position);
    operands[1] = moveaxis(operands[1], 0, position);
  }
  return ir::emit(operands[0].graph(), node, operands);
}

// The accumulators stay as they start, and a later pass drops them.
Values with_sums_after(const kiln::Graph& builder, const Node& loop, const Values& operands) {
  if (loop.op != Op::Loop || loop.loop().kind == ir::LoopKind::While) return {};
  const Deferral deferral = Finder(loop, operands).run();
  if (deferral.accumulators.empty()) return {};
  const ir::Graph& body = *loop.bodies[0];
  const auto [carries, sequences, kind] = loop.loop();
  std::map<NodeId, Value> known, stacked;
  ir::Graph longer = body;
  for (const int64_t i : deferral.accumulators) {
    longer.outputs[i].node = body.inputs[i].node;
    known[body.inputs[i].node] = operands[i];
  }
  Values starts = ir::part_of(operands, 0, carries);
  for (const NodeId id : deferral.summed) {
    longer.outputs.insert(longer.outputs.begin() + std::ssize(starts), {.node = id});
    starts.push_back(builder.zeros(body[id].shape, body[id].dtype));
  }
  for (const NodeId id : deferral.stacked) longer.outputs.push_back({.node = id});
  const auto step = [&](const Values& now) {
    const Values own = ir::joined(ir::part_of(now, 0, carries), ir::part_of(now, starts.size()));
    Values next = ir::inline_graph(builder, longer,
                                   ir::joined(own, ir::part_of(operands, carries + sequences)));
    for (size_t i = carries; i < starts.size(); ++i) {
      const std::optional<ir::Scalar> fill = ir::uniform_value(next[i]);
      next[i] = fill && fill->bits == 0 ? now[i] : ir::combine(ir::Reduction::Sum, now[i], next[i]);
    }
    return next;
  };
  Values results = ir::emit_loop(builder, kind, loop.extents, starts,
                                 ir::part_of(operands, carries, sequences), step);
  auto next = results.begin() + carries;
  for (const NodeId id : deferral.summed) known[id] = *next++;
  results.erase(results.begin() + carries, next);
  next = results.begin() + std::ssize(body.outputs);
  for (const NodeId id : deferral.stacked) stacked[id] = *next++;
  results.resize(body.outputs.size());
  for (const int64_t i : deferral.accumulators)
    results[i] = after_loop(body, body.outputs[i].node, known, stacked);
  return results;
}

}  // namespace

ir::Graph defer_accumulators(const ir::Graph& graph) {
  bool is_busy = false;
  return ir::rewrite(graph,
                     [&](const kiln::Graph& builder, const Node& node, const Values& operands) {
                       if (is_busy) return Values();
                       const ir::Override busy(is_busy, true);
                       return with_sums_after(builder, node, operands);
                     });
}

}  // namespace kiln::passes
