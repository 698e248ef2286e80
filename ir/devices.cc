#include "ir/devices.h"

#include "base/fail.h"

namespace kiln::ir {

std::vector<std::optional<Device>> written_devices(const Graph& graph, Device unnamed) {
  std::vector<std::optional<Device>> devices(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::optional<Device>& device = devices[id];
    if (node.op == Op::Input || node.op == Op::Transfer) {
      device = node.device.specified() ? node.device : unnamed;
      continue;
    }
    for (const NodeId operand : node.operands) {
      const std::optional<Device> other = devices[operand];
      if (!other || other == device || (device && other->is_host())) continue;
      if (!device || device->is_host() || !device->specified()) {
        device = other;
      } else if (other->specified()) {
        fail(ErrorKind::Value, "{} has operands on both {} and {}: transfer one of them",
             node.op == Op::Pointwise ? info(node.function).name : name_of(node.op), device->name(),
             other->name());
      }
    }
    // A size is measured once, so it cannot follow its users.
    if (node.op == Op::Measure && !device) device = unnamed;
  }
  return devices;
}

}  // namespace kiln::ir
