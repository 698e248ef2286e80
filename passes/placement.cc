#include "passes/placement.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ir/devices.h"
#include "passes/disjoint_sets.h"

namespace kiln::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

struct Plan {
  // None for a node that follows its users.
  std::vector<std::optional<Device>> homes;
  // The node whose value is read in place of each: itself, unless it is a transfer to be skipped.
  std::vector<NodeId> sources;
  std::vector<Device> output_devices;
};

void move_to(Node& node, Device device) {
  node.device = device;
  for (auto& body : node.bodies) {
    body = std::make_shared<ir::Graph>(
        body->pruned([&](NodeId, Node& inner) { move_to(inner, device); }));
  }
}

// The devices that each node is made on.
std::vector<std::vector<Device>> devices_needed(const Graph& graph, const Plan& plan) {
  std::vector<std::vector<Device>> needed(graph.size());
  const auto need = [&](NodeId id, Device device) {
    std::vector<Device>& devices = needed[plan.sources[id]];
    if (std::ranges::count(devices, device) == 0) devices.push_back(device);
  };
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    need(graph.outputs[i].node, plan.output_devices[i]);
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (plan.sources[id] != id) continue;
    if (plan.homes[id]) needed[id] = {*plan.homes[id]};
    for (const Device device : needed[id]) {
      for (const NodeId operand : graph[id].operands) need(operand, device);
    }
  }
  return needed;
}

// All the nodes of `graph` are live.
Graph carry_out(const Graph& graph, const Plan& plan) {
  Graph result(graph.name, graph.symbols);
  std::vector<std::vector<NodeId>> copies(graph.size());
  const auto read = [&](NodeId id, Device device) {
    const std::vector<NodeId>& made = copies[plan.sources[id]];
    for (const NodeId copy : made) {
      if (result[copy].device == device) return copy;
    }
    const Node& node = graph[id];
    return result.add({.op = Op::Transfer,
                       .dtype = node.dtype,
                       .shape = node.shape,
                       .operands = {made.at(0)},
                       .device = device,
                       .origin = node.origin});
  };
  const auto needed = devices_needed(graph, plan);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Device device : needed[id]) {
      Node node = graph[id];
      for (NodeId& operand : node.operands) operand = read(operand, device);
      move_to(node, device);
      copies[id].push_back(node.op == Op::Transfer ? node.operands[0]
                                                   : result.add(std::move(node)));
    }
  }
  result.inputs = graph.inputs;
  result.outputs = graph.outputs;
  for (ir::Input& input : result.inputs) input.node = copies[input.node][0];
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    result.outputs[i].node = read(graph.outputs[i].node, plan.output_devices[i]);
  }
  return result;
}

// A user's kernel or callback was written for its device, so it stays there.
bool runs_user_code(const Graph& graph, NodeId id) {
  const Node& node = graph[graph[id].op == Op::Result ? graph[id].operands[0] : id];
  const auto is_custom = [](const Node& inner) { return inner.op == Op::Custom; };
  return is_custom(node) ||
         std::ranges::any_of(node.bodies, [&](const auto& body) { return body->has(is_custom); });
}

class RegionMover {
 public:
  RegionMover(const Graph& graph, Plan& plan) : graph_(graph), plan_(plan), reads_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (plan.homes[id]) count_reads(id, 1);
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      ++reads_[plan.sources[graph.outputs[i].node]][plan.output_devices[i]];
    }
  }

  void run() {
    for (const auto& [root, region] : host_regions()) improve(region);
  }

 private:
  bool is_host_work(NodeId id) const {
    return plan_.homes[id] && plan_.homes[id]->is_host() && graph_[id].op != Op::Input &&
           !runs_user_code(graph_, id);
  }

  std::map<size_t, std::vector<NodeId>> host_regions() const {
    DisjointSets sets(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands) {
        const NodeId source = plan_.sources[operand];
        if (is_host_work(id) && is_host_work(source)) sets.join(id, source);
      }
    }
    std::map<size_t, std::vector<NodeId>> regions;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (is_host_work(id)) regions[sets.find(id)].push_back(id);
    }
    return regions;
  }

  void count_reads(NodeId reader, int change) {
    for (const NodeId operand : graph_[reader].operands) {
      reads_[plan_.sources[operand]][*plan_.homes[reader]] += change;
    }
  }

  void move(const std::vector<NodeId>& region, Device device) {
    for (const NodeId id : region) {
      count_reads(id, -1);
      plan_.homes[id] = device;
      count_reads(id, 1);
    }
  }

  double bytes_moved(const std::set<NodeId>& values) const {
    double total = 0;
    for (const NodeId id : values) {
      double bytes = size_of(graph_[id].dtype);
      for (const Extent extent : graph_[id].shape) bytes *= graph_.symbols->estimate(extent);
      for (const auto& [device, count] : reads_[id])
        total += count > 0 && device != plan_.homes[id] ? bytes : 0;
    }
    return total;
  }

  void improve(const std::vector<NodeId>& region) {
    std::set<NodeId> values(region.begin(), region.end());
    std::set<Device> neighbours;
    for (const NodeId id : region) {
      for (const auto& [device, count] : reads_[id]) {
        if (count > 0) neighbours.insert(device);
      }
      for (const NodeId operand : graph_[id].operands) {
        const NodeId source = plan_.sources[operand];
        if (plan_.homes[source]) values.insert(source), neighbours.insert(*plan_.homes[source]);
      }
    }
    Device best = Backend::Cpu;
    neighbours.erase(best);
    double least = bytes_moved(values);
    for (const Device device : neighbours) {
      move(region, device);
      const double bytes = bytes_moved(values);
      if (bytes <= least) least = bytes, best = device;
    }
    move(region, best);
  }

  const Graph& graph_;
  Plan& plan_;
  std::vector<std::map<Device, int>> reads_;  // How often each value is read on each device.
};

}  // namespace

Graph place(const Graph& graph, Device unnamed) {
  Plan plan{.homes = ir::written_devices(graph, unnamed),
            .sources = std::vector<NodeId>(graph.size())};
  std::iota(plan.sources.begin(), plan.sources.end(), 0);
  for (const ir::Output& output : graph.outputs) {
    const NodeId owner = output.updates < 0 ? output.node : graph.inputs[output.updates].node;
    plan.output_devices.push_back(plan.homes[owner].value_or(unnamed));
  }
  return carry_out(graph, plan);
}

Graph eliminate_transfers(const Graph& graph) {
  Plan plan;

  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool is_transfer = node.op == Op::Transfer;

    plan.sources.push_back(is_transfer ? plan.sources[node.operands[0]] : id);
    const bool has_home = node.op == Op::Input || node.op == Op::Measure ||
                          runs_user_code(graph, id) ||
                          std::ranges::any_of(node.operands, [&](NodeId operand) {
                            return plan.homes[plan.sources[operand]].has_value();
                          });
    plan.homes.push_back(has_home && !is_transfer ? std::optional(node.device) : std::nullopt);
  }

  for (const ir::Output& output : graph.outputs)
    plan.output_devices.push_back(graph[output.node].device);
  RegionMover(graph, plan).run();
  return carry_out(graph, plan);
}

}  // namespace kiln::passes
