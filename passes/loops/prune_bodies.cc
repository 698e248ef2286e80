#include "passes/loops/prune_bodies.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/hash.h"
#include "ir/verify.h"

namespace kiln::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

// Pruning one loop can free results of those before it. A gradient of a gradient takes four rounds.
constexpr int kMaxRounds = 6;

// Equal for bodies whose first `count` results are the same computation.
auto identity_of(const Graph& body, size_t count) {
  Graph prefix = body;
  prefix.outputs.resize(count);
  for (ir::Input& input : prefix.inputs) input.name.clear();
  for (ir::Output& output : prefix.outputs) output.name.clear();
  // A hash does not tell one outer variable from another.
  std::vector<Extent> dynamic;
  ir::for_each_extent({.bodies = {std::make_shared<Graph>(prefix.pruned())}}, [&](Extent extent) {
    if (!body.symbols->variables(extent).empty()) dynamic.push_back(extent);
  });
  const ir::Fingerprint fingerprint = ir::fingerprint(prefix);
  return std::tuple(fingerprint.hash, fingerprint.closures, dynamic);
}

// Gives the body of the longest to each loop whose results are the first of that one's. They are
// then one node.
Graph merge_loops(const Graph& graph) {
  std::map<std::tuple<std::vector<NodeId>, ir::LoopAttributes, Shape, Device>, std::vector<NodeId>>
      alike;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Loop)
      alike[{node.operands, node.loop(), node.extents, node.device}].push_back(id);
  }
  std::map<NodeId, std::shared_ptr<const Graph>> bodies;
  for (auto& [key, loops] : alike) {
    if (loops.size() == 1) continue;
    std::ranges::stable_sort(loops, std::greater(),
                             [&](NodeId id) { return result_count(graph[id]); });
    std::map<decltype(identity_of(graph, 0)), std::shared_ptr<const Graph>>
        longest;  // By their carries.
    for (const NodeId id : loops) {
      const auto& own = graph[id].bodies[0];
      const auto& other =
          longest.try_emplace(identity_of(*own, graph[id].loop().carries), own).first->second;
      if (identity_of(*other, own->outputs.size()) == identity_of(*own, own->outputs.size()))
        bodies[id] = other;
    }
  }
  return graph.pruned([&](NodeId id, Node& node) {
    if (bodies.contains(id)) node.bodies = {bodies[id]};
  });
}

// What is needed of one Loop or Branch.
struct Usage {
  std::vector<bool> results, parameters;
};

// A carry that is read is needed as a result too.
void mark_parameters(const Graph& body, int64_t carries, Usage& usage) {
  std::vector<NodeId> pending;
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    if (usage.results[i]) pending.push_back(body.outputs[i].node);
  }
  for (NodeId id = 0; id < body.size(); ++id) {
    if (body[id].op == Op::Measure) pending.push_back(id);
  }
  std::vector<bool> is_seen(body.size());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (is_seen[id]) continue;
    is_seen[id] = true;
    pending.insert(pending.end(), body[id].operands.begin(), body[id].operands.end());
    if (body[id].op != Op::Input) continue;
    const int64_t position = body[id].position();
    usage.parameters[position] = true;
    if (position < carries)
      usage.results[position] = true, pending.push_back(body.outputs[position].node);
  }
  for (int64_t i = 0; i < carries; ++i) usage.parameters[i] = usage.results[i];
}

int64_t count_before(const std::vector<bool>& flags, int64_t end) {
  return std::count(flags.begin(), flags.begin() + end, true);
}

template <typename T>
void keep_only(std::vector<T>& items, const std::vector<bool>& flags, size_t first = 0) {
  std::vector<T> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i < first || flags[i - first]) kept.push_back(items[i]);
  }
  items = std::move(kept);
}

void narrow(Node& node, const Usage& usage) {
  for (auto& body : node.bodies) {
    Graph copy = *body;
    keep_only(copy.inputs, usage.parameters);
    keep_only(copy.outputs, usage.results);
    body = std::make_shared<Graph>(copy.pruned([&](NodeId, Node& inner) {
      if (inner.op == Op::Input)
        inner.attributes = ir::PositionAttributes{count_before(usage.parameters, inner.position())};
    }));
  }
  keep_only(node.operands, usage.parameters, node.op == Op::Branch ? 1 : 0);
  if (node.op == Op::Branch) return;
  auto& loop = std::get<ir::LoopAttributes>(node.attributes);
  const int64_t carries = count_before(usage.parameters, loop.carries);
  loop.sequences = count_before(usage.parameters, loop.carries + loop.sequences) - carries;
  loop.carries = carries;
}

// All the nodes of `graph` are live.
Graph prune_once(const Graph& graph, bool& has_changed) {
  std::map<NodeId, Usage> usages;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.bodies.empty()) {
      usages[id] = {std::vector<bool>(result_count(node)),
                    std::vector<bool>(node.bodies[0]->inputs.size())};
      if (node.op == Op::Loop && node.loop().kind == ir::LoopKind::While)
        usages[id].results[0] = true;
    } else if (node.op == Op::Result && usages.contains(node.operands[0])) {
      usages[node.operands[0]].results[node.position()] = true;
    }
  }
  const Graph narrowed = graph.pruned([&](NodeId id, Node& node) {
    if (node.op == Op::Result && usages.contains(graph[id].operands[0])) {
      node.attributes = ir::PositionAttributes{
          count_before(usages[graph[id].operands[0]].results, node.position())};
    }
    if (node.bodies.empty()) return;
    Usage& usage = usages[id];
    for (const auto& body : node.bodies)
      mark_parameters(*body, node.op == Op::Loop ? node.loop().carries : 0, usage);
    has_changed =
        has_changed ||
        std::ranges::count(usage.results, false) + std::ranges::count(usage.parameters, false) > 0;
    narrow(node, usage);
    for (auto& body : node.bodies)
      body = std::make_shared<Graph>(prune_once(merge_loops(*body), has_changed));
  });
  return narrowed.pruned();
}

}  // namespace

Graph prune_bodies(const Graph& graph) {
  Graph result = merge_loops(graph);
  bool has_changed = true;
  for (int round = 0; round < kMaxRounds && std::exchange(has_changed, false); ++round) {
    result = prune_once(result, has_changed);
  }
  return result;
}

}  // namespace kiln::passes
