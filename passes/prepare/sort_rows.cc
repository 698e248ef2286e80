// The host scatters a vector of equal indices as one element, so sorted rows scatter fastest.
#include <algorithm>
#include <optional>
#include <utility>

#include "ir/kernel/cost.h"
#include "passes/disjoint_sets.h"
#include "passes/prepare/halves.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

// The axis of `from` that a reshape leaves as it is, to stand at `axis` of `to`.
std::optional<size_t> reshaped_from(Symbols& symbols, const Shape& from, const Shape& to,
                                    size_t axis) {
  const Extent before = symbols.product(std::span(to).first(axis));
  Extent leading = 1;
  for (size_t i = 0; i < from.size(); leading = symbols.multiply(leading, from[i++])) {
    if (leading == before && from[i] == to[axis]) return i;
  }
  return std::nullopt;
}

// Classes of axes that must all be in one order. A class is pinned if some node depends on which.
class AxisClasses {
 public:
  explicit AxisClasses(const Halves& halves) : graph_(halves.each_call) {
    size_t count = kPinned + 1;
    for (NodeId id = 0; id < graph_.size(); count += rank(id++)) first_.push_back(count);
    sets_ = DisjointSets(count);
    const std::vector<bool> live = graph_.live();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (live[id] && !halves.held.contains(id)) visit(id);
    }
    for (const ir::Output& output : graph_.outputs) pin_all(output.node);
  }

  size_t of(NodeId id, size_t axis) { return sets_.find(first_[id] + axis); }
  bool is_free(size_t which) { return which != sets_.find(kPinned); }

 private:
  static constexpr size_t kPinned = 0;

  size_t rank(NodeId id) const { return graph_[id].shape.size(); }
  void join(NodeId a, size_t i, NodeId b, size_t j) { sets_.join(of(a, i), of(b, j)); }
  void pin(NodeId id, size_t axis) { sets_.join(of(id, axis), kPinned); }
  void join_all(NodeId a, NodeId b) {
    for (size_t axis = 0; axis < rank(a); ++axis) join(a, axis, b, axis);
  }
  void pin_all(NodeId id) {
    for (size_t axis = 0; axis < rank(id); ++axis) pin(id, axis);
  }

  void visit(NodeId id) {
    const Node& node = graph_[id];
    switch (node.op) {
      case Op::Pointwise:
        for (const NodeId operand : node.operands) join_all(id, operand);
        return;
      case Op::Check:
        return join_all(id, node.operands[0]);
      case Op::Concatenate:
      case Op::Cumulative:
        for (const NodeId operand : node.operands) join_all(id, operand);
        return pin(id, node.axis());
      case Op::Reshape:
      case Op::Transpose:
      case Op::Broadcast:
      case Op::Slice:
      case Op::Reduce:
        return visit_axes(id);
      case Op::Gather:
        return visit_indices(id, id, 1);
      case Op::Scatter:  // One that assigns has no repeated index, so no order matters to any.
        join_all(id, node.operands[0]);
        return visit_indices(id, node.operands[1], 2);
      case Op::Matmul:
        return visit_matmul(id, node.operands[0], node.operands[1]);
      default:
        pin_all(id);
        for (const NodeId operand : node.operands) pin_all(operand);
    }
  }

  // The axis of a view's or a reduction's operand that has become `axis`, if it is unchanged.
  std::optional<size_t> source_axis(const Node& node, size_t axis) const {
    const Shape& from = graph_[node.operands[0]].shape;
    if (node.op == Op::Reshape) return reshaped_from(*graph_.symbols, from, node.shape, axis);
    if (node.op == Op::Transpose) return node.axes()[axis];
    size_t source = axis;
    if (node.op == Op::Broadcast) source += from.size() - node.shape.size();
    if (node.op == Op::Slice && node.steps()[axis] != 1) return std::nullopt;
    for (size_t i = 0; node.op == Op::Reduce && i < node.axes().size(); ++i) {
      if (std::cmp_less_equal(node.axes()[i], source)) ++source;
    }
    return source < from.size() && from[source] == node.shape[axis] ? std::optional(source)
                                                                    : std::nullopt;
  }

  void visit_axes(NodeId id) {
    const Node& node = graph_[id];
    const bool ignores_others = node.op == Op::Broadcast || node.op == Op::Reduce;
    std::vector<bool> is_kept(rank(node.operands[0]), ignores_others);
    for (size_t axis = 0; axis < rank(id); ++axis) {
      if (const std::optional<size_t> source = source_axis(node, axis)) {
        join(id, axis, node.operands[0], *source);
        is_kept[*source] = true;
      } else if (!ignores_others) {
        pin(id, axis);
      }
    }
    for (size_t axis = 0; axis < is_kept.size(); ++axis) {
      if (!is_kept[axis]) pin(node.operands[0], axis);
    }
  }

  // The axis along which an index counts 0, 1, 2, ...
  std::optional<size_t> counting_axis(NodeId index) const {
    for (size_t axis = 0; axis < rank(index); ++axis) {
      std::optional<size_t> at = axis;
      NodeId id = index;
      for (; at && (graph_[id].op == Op::Broadcast || graph_[id].op == Op::Reshape);
           id = graph_[id].operands[0]) {
        at = source_axis(graph_[id], *at);
      }
      if (at && graph_[id].op == Op::Iota) return axis;
    }
    return std::nullopt;
  }

  // `selection` has the shape of the indices.
  void visit_indices(NodeId id, NodeId selection, size_t first) {
    const Node& node = graph_[id];
    const NodeId x = node.operands[0];
    for (size_t axis = 0; axis < rank(x); ++axis) {
      const NodeId index = node.operands[first + axis];
      const std::optional<size_t> carried = counting_axis(index);
      if (carried && graph_[index].shape[*carried] == graph_[x].shape[axis]) {
        join(x, axis, selection, *carried);
      } else {
        pin(x, axis);
        join_all(selection, index);
      }
    }
  }

  void visit_matmul(NodeId id, NodeId a, NodeId b) {
    const size_t last = rank(id) - 1;
    for (size_t axis = 0; axis < last; ++axis) join(id, axis, a, axis);
    for (size_t axis = 0; axis <= last; ++axis) {
      axis == last - 1 ? join(b, axis, a, last) : join(b, axis, id, axis);
    }
  }

  const ir::Graph& graph_;
  std::vector<size_t> first_;  // The number of each node's first axis.
  DisjointSets sets_{0};
};

// The held vector behind a clamped index, or -1.
NodeId held_index(const Halves& halves, NodeId index) {
  const ir::Graph& graph = halves.each_call;
  while (graph[index].op == Op::Broadcast || graph[index].op == Op::Reshape)
    index = graph[index].operands[0];
  if (graph[index].op != Op::Pointwise || graph[index].function != ir::Function::Minimum) return -1;
  index = graph[index].operands[0];
  return halves.held.contains(index) && graph[index].shape.size() == 1 ? index : -1;
}

// Of the indices that sorting would give long runs, the one that most scatters use; or -1.
NodeId best_key(const Halves& halves, AxisClasses& classes) {
  const ir::Graph& graph = halves.each_call;
  const std::vector<bool> live = graph.live();
  std::map<NodeId, int> uses;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (size_t axis = 0; live[id] && node.op == Op::Scatter && axis < node.shape.size(); ++axis) {
      const NodeId key = held_index(halves, node.operands[2 + axis]);
      if (key >= 0 && classes.is_free(classes.of(key, 0)) &&
          graph[key].shape[0].factor / cost::kShortestSortedRun >= node.shape[axis].factor) {
        ++uses[key];
      }
    }
  }
  if (uses.empty()) return -1;
  return std::ranges::max_element(uses, {}, [](const auto& entry) { return entry.second; })->first;
}

NodeId add_reordered(ir::Graph& graph, NodeId x, size_t along, NodeId order) {
  const Shape shape = graph[x].shape;
  Node gather{.op = Op::Gather, .operands = {x}, .attributes = ir::AxesAttributes()};
  std::vector<int64_t>& axes = std::get<ir::AxesAttributes>(gather.attributes).axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    gather.operands.push_back(axis == along ? add_spread(graph, order, shape, axis)
                                            : add_positions(graph, shape, axis));
    axes.push_back(static_cast<int64_t>(axis));
  }
  return add_inferred(graph, std::move(gather));
}

}  // namespace

int64_t sort_rows(Halves& halves) {
  AxisClasses classes(halves);
  const NodeId key = best_key(halves, classes);
  if (key < 0) return 0;
  const NodeId order =
      add_inferred(halves.once, {.op = Op::Routine,
                                 .operands = {halves.held.at(key)},
                                 .attributes = ir::RoutineAttributes{Routine::ArgSort}});
  for (auto& [input, value] : halves.held) {
    for (size_t axis = 0; axis < halves.each_call[input].shape.size(); ++axis) {
      if (classes.of(input, axis) == classes.of(key, 0))
        value = add_reordered(halves.once, value, axis, order);
    }
  }
  return halves.each_call[key].shape[0].factor;
}

}  // namespace kiln::passes
