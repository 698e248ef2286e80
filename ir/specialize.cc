#include "ir/specialize.h"

#include <algorithm>

#include "base/fail.h"
#include "base/variables.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

// `known` is a variable that has been given a value.
Graph copy(const Graph& graph, const std::shared_ptr<Symbols>& symbols, Substitution& convert,
           int known = Extent::kNoSymbol) {
  Graph result(graph.name, symbols);
  const std::vector<bool> is_live = graph.live();
  std::vector<NodeId> ids(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_live[id]) continue;
    Node node = graph[id];
    if (node.op == Op::Measure && node.extents[0].symbol == known) {
      node.op = Op::Size;
      node.operands.clear();
      node.extents.resize(1);
    }
    for (NodeId& operand : node.operands) operand = ids[operand];
    for (Extent& extent : node.shape) extent = convert(extent);
    for (Extent& extent : node.extents) extent = convert(extent);
    for (auto& body : node.bodies) body = std::make_shared<Graph>(copy(*body, symbols, convert));
    infer(result, node);
    ids[id] = result.add(std::move(node));
  }
  result.take_ports(graph, ids);
  return result;
}

}  // namespace

Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& dims,
                 const std::shared_ptr<Symbols>& symbols) {
  const std::vector<Symbol>& old = graph.symbols->all();
  for (const auto& [name, size] : dims) {
    if (std::ranges::count(old, Symbol{.name = name}) == 0) {
      fail(ErrorKind::Value, "the graph has no dim '{}'", name);
    }
    if (size < 0 || size > kMaxElements) {
      fail(ErrorKind::Value, "the dim '{}' must be from 0 to 2^48, not {}", name, size);
    }
  }
  std::map<int, Extent> values;
  for (int i = 0; i < std::ssize(old); ++i) {
    if (old[i].kind != Symbol::Kind::Dim) continue;
    values[i] = dims.contains(old[i].name) ? dims.at(old[i].name) : symbols->dim(old[i].name);
  }
  Substitution convert(*graph.symbols, *symbols, values);
  return copy(graph, symbols, convert);
}

Graph with_variable(const Graph& graph, int variable, Extent value) {
  Substitution convert(*graph.symbols, *graph.symbols, {{variable, value}});
  return copy(graph, graph.symbols, convert, variable);
}

}  // namespace kiln::ir
