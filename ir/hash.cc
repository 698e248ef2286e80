#include "ir/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <map>

#include "ir/custom.h"

namespace kiln::ir {
namespace {

using Hash = std::array<uint64_t, 2>;

// The live nodes, operands first, in an order that follows from the graph's structure alone.
std::vector<NodeId> canonical_order(const Graph& graph) {
  std::unordered_map<int, NodeId> measures;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Measure) measures.try_emplace(graph[id].extents[0].symbol, id);
  }
  std::vector<NodeId> order;
  std::vector<bool> is_seen(graph.size());
  std::vector<std::pair<NodeId, bool>> stack;  // With whether its operands are done.
  const auto visit = [&](NodeId root) {
    stack.emplace_back(root, false);
    while (!stack.empty()) {
      const auto [id, is_ready] = stack.back();
      stack.pop_back();
      if (is_ready) order.push_back(id);
      if (is_seen[id]) continue;
      is_seen[id] = true;
      stack.emplace_back(id, true);
      if (!measures.empty()) {
        for_each_extent(graph[id], [&](Extent extent) {
          for (const int variable : graph.symbols->variables(extent)) {
            if (measures.contains(variable)) stack.emplace_back(measures[variable], false);
          }
        });
      }
      for (const NodeId operand : graph[id].operands) stack.emplace_back(operand, false);
    }
  };
  for (const Input& input : graph.inputs) visit(input.node);
  for (const Output& output : graph.outputs) visit(output.node);
  return order;
}

// Bytes from which everything that was put in could be read back.
class Message {
 public:
  void number(auto value) {
    const auto wide = static_cast<int64_t>(value);
    bytes_.append(reinterpret_cast<const char*>(&wide), sizeof(wide));
  }
  void hash(const Hash& value) { number(value[0]), number(value[1]); }
  void text(std::string_view value) { number(value.size()), bytes_.append(value); }
  // As a multiset.
  void hashes(std::vector<Hash> values) {
    std::ranges::sort(values);
    number(values.size());
    for (const Hash& value : values) hash(value);
  }
  Hash digest() const { return digest(bytes_); }
  static Hash digest(std::string_view bytes) {
    const XXH128_hash_t result = XXH3_128bits(bytes.data(), bytes.size());
    return {result.high64, result.low64};
  }

 private:
  std::string bytes_;
};

class Hasher {
 public:
  explicit Hasher(const Symbols& symbols) : symbols_(symbols) {}

  Hash of(const Graph& graph, bool with_names) {
    Message message;
    std::vector<int64_t> positions(graph.size());
    const std::vector<NodeId> order = canonical_order(graph);
    message.number(order.size());
    for (int64_t position = 0; const NodeId id : order) {
      positions[id] = position++;
      message.number(graph[id].operands.size());
      for (const NodeId operand : graph[id].operands) message.number(positions[operand]);
      add_fields(message, graph[id]);
    }
    for (const Input& input : graph.inputs) {
      message.text(with_names ? input.name : "");
      message.number(input.role);
    }
    for (const Output& output : graph.outputs) {
      message.text(with_names ? output.name : "");
      message.number(positions[output.node]);
      message.number(output.updates);
    }
    return message.digest();
  }

  std::vector<int32_t> origins;
  std::map<int32_t, std::shared_ptr<const Custom>> closures;

 private:
  void add_fields(Message& message, const Node& node) {
    if (const Custom* closure = closure_of(node)) {
      closures[static_cast<int32_t>(origins.size())] = node.custom;
      message.number(closure_numbers_.try_emplace(closure, closure_numbers_.size()).first->second);
    }
    origins.push_back(node.origin);
    message.number(node.op), message.number(node.dtype), message.number(node.reduction);
    message.text(node.op == Op::Pointwise ? info(node.function).name : "");
    message.number(node.device.backend);
    message.number(node.device.platform), message.number(node.device.index);
    const std::vector<int64_t> integers = integers_of(node.attributes);
    message.number(integers.size());
    for (const int64_t integer : integers) message.number(integer);
    for (const Shape* extents : {&node.shape, &node.extents}) {
      message.number(extents->size());
      for (const Extent extent : *extents) add_extent(message, extent);
    }
    if (node.op == Op::Constant || node.op == Op::Check || node.op == Op::Custom)
      message.hash(Message::digest(*node.bytes));
    for (const auto& body : node.bodies) message.hash(of(*body, false));
  }

  // Terms and factors are unordered, so that the numbering of the symbols plays no part.
  void add_extent(Message& message, Extent extent) {
    message.number(extent.is_static());
    if (extent.is_static()) return message.number(extent.factor);
    std::vector<Hash> terms;
    for (const auto& [factors, coefficient] : symbols_.polynomial(extent)) {
      std::vector<Hash> hashes;
      for (const int factor : factors) hashes.push_back(of_factor(factor));
      Message term;
      term.number(coefficient);
      term.hashes(hashes);
      terms.push_back(term.digest());
    }
    message.hashes(terms);
  }

  Hash of_factor(int position) {
    if (factors_.contains(position)) return factors_[position];
    const Symbol& symbol = symbols_.all()[position];
    Message message;
    message.number(symbol.kind);
    message.text(symbol.name);
    if (symbol.kind == Symbol::Kind::Variable) message.number(variable_count_++);
    add_extent(message, symbol.left);
    add_extent(message, symbol.right);
    return factors_[position] = message.digest();
  }

  const Symbols& symbols_;
  std::map<int, Hash> factors_;
  std::map<const Custom*, size_t> closure_numbers_;
  int variable_count_ = 0;
};

Graph number_origins(const Graph& graph, int32_t& next) {
  std::vector<int32_t> origins(graph.size());
  std::map<NodeId, std::vector<std::shared_ptr<const Graph>>> bodies;
  for (const NodeId id : canonical_order(graph)) {
    origins[id] = next++;
    for (const auto& body : graph[id].bodies) {
      bodies[id].push_back(std::make_shared<Graph>(number_origins(*body, next)));
    }
  }
  return graph.pruned([&](NodeId id, Node& node) {
    node.origin = origins[id];
    if (bodies.contains(id)) node.bodies = bodies[id];
  });
}

}  // namespace

Fingerprint fingerprint(const Graph& graph) {
  Hasher hasher(*graph.symbols);
  const Hash hash = hasher.of(graph, true);
  return {hash, std::move(hasher.origins), std::move(hasher.closures)};
}

Graph with_portable_origins(const Graph& graph) {
  int32_t next = 0;
  return number_origins(graph, next);
}

}  // namespace kiln::ir
