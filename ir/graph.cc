#include "ir/graph.h"

#include <algorithm>
#include <tuple>

#include "base/fail.h"
#include "ir/custom.h"

namespace kiln::ir {
namespace {

size_t hash_of(const Node& node) {
  size_t hash = 0;
  const auto mix = [&](auto part) {
    hash = (hash ^ static_cast<size_t>(part)) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  };
  mix(node.op), mix(node.dtype), mix(node.function);
  for (const NodeId operand : node.operands) mix(operand);
  for_each_field(node.attributes, [&](std::string_view, const auto& field) {
    if constexpr (kIsList<decltype(field)>) {
      std::ranges::for_each(field, mix);
    } else {
      mix(field);
    }
  });
  for (const Shape* extents : {&node.shape, &node.extents}) {
    for (const Extent extent : *extents) mix(extent.factor), mix(extent.symbol);
  }
  for (const auto& body : node.bodies) mix(std::hash<const Graph*>()(body.get()));
  // Every pass adds each constant again, so a large one is not read in full.
  constexpr size_t kBytesHashed = 4096;
  if (node.bytes) {
    mix(std::hash<std::string_view>()(std::string_view(*node.bytes).substr(0, kBytesHashed)));
  }
  return hash;
}

bool are_equal(const Node& left, const Node& right) {
  const auto fields = [](const Node& node) {
    return std::tie(node.op, node.dtype, node.shape, node.operands, node.function, node.reduction,
                    node.attributes, node.extents, node.bodies, node.device);
  };
  return fields(left) == fields(right) && closure_of(left) == closure_of(right) &&
         (left.bytes == right.bytes || (left.bytes && right.bytes && *left.bytes == *right.bytes));
}

}  // namespace

void for_each_extent(const Node& node, const std::function<void(Extent)>& visit) {
  std::ranges::for_each(node.shape, visit);
  std::ranges::for_each(node.extents, visit);
  for (const auto& body : node.bodies) {
    for (NodeId id = 0; id < body->size(); ++id) for_each_extent((*body)[id], visit);
  }
}

Graph::Graph(std::string name, std::shared_ptr<Symbols> symbols)
    : name(std::move(name)), symbols(std::move(symbols)) {}

NodeId Graph::add(Node node) {
  for (const NodeId operand : node.operands) {
    ensure(operand >= 0 && operand < size(), "an operand is not in the graph");
  }
  const size_t hash = hash_of(node);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    if (are_equal(nodes_[entry->second], node)) return entry->second;
  }
  by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

std::vector<bool> Graph::live() const {
  std::vector<bool> is_live(nodes_.size());
  std::vector<bool> is_needed(symbols->all().size());
  const std::function<void(Extent)> need = [&](Extent extent) {
    for (const int variable : symbols->variables(extent)) is_needed[variable] = true;
  };
  for (const Input& input : inputs) is_live[input.node] = true;
  for (const Output& output : outputs) is_live[output.node] = true;
  for (NodeId id = size() - 1; id >= 0; --id) {
    const Node& node = nodes_[id];
    if (node.op == Op::Measure && is_needed[node.extents[0].symbol]) is_live[id] = true;
    if (!is_live[id]) continue;
    for (const NodeId operand : node.operands) is_live[operand] = true;
    if (!is_needed.empty()) for_each_extent(node, need);
  }
  return is_live;
}

Graph Graph::pruned(const std::function<void(NodeId, Node&)>& edit) const {
  Graph result(name, symbols);
  const std::vector<bool> is_live = live();
  std::vector<NodeId> new_ids(nodes_.size());
  for (NodeId id = 0; id < size(); ++id) {
    if (!is_live[id]) continue;
    Node node = nodes_[id];
    for (NodeId& operand : node.operands) operand = new_ids[operand];
    if (edit) edit(id, node);
    new_ids[id] = result.add(std::move(node));
  }
  result.take_ports(*this, new_ids);
  return result;
}

void Graph::take_ports(const Graph& from, const std::vector<NodeId>& ids) {
  inputs = from.inputs;
  outputs = from.outputs;
  for (Input& input : inputs) input.node = ids[input.node];
  for (Output& output : outputs) output.node = ids[output.node];
}

bool Graph::has(const std::function<bool(const Node&)>& is_wanted) const {
  return std::ranges::any_of(nodes_, [&](const Node& node) {
    return is_wanted(node) ||
           std::ranges::any_of(node.bodies, [&](const auto& body) { return body->has(is_wanted); });
  });
}

}  // namespace kiln::ir
