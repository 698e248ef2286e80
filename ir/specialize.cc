#include "ir/specialize.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

class Specializer {
 public:
  Specializer(const Symbols& from, const std::map<std::string, int64_t>& dims) {
    for (const Symbol& symbol : from.all()) values_.push_back(value_of(symbol, dims));
  }

  Graph copy(const Graph& graph) {
    Graph result(graph.name, symbols_);
    const std::vector<bool> is_live = graph.live();
    std::vector<NodeId> ids(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!is_live[id]) continue;
      Node node = graph[id];
      for (NodeId& operand : node.operands) operand = ids[operand];
      for (Extent& extent : node.shape) extent = convert(extent);
      for (Extent& extent : node.extents) extent = convert(extent);
      for (auto& body : node.bodies) body = std::make_shared<Graph>(copy(*body));
      infer(result, node);
      ids[id] = result.add(std::move(node));
    }
    result.take_ports(graph, ids);
    return result;
  }

 private:
  Extent convert(Extent extent) {
    return extent.is_static() ? extent : symbols_->multiply(values_[extent.symbol], extent.factor);
  }

  Extent value_of(const Symbol& symbol, const std::map<std::string, int64_t>& dims) {
    const Extent left = convert(symbol.left), right = convert(symbol.right);
    switch (symbol.kind) {
      case Symbol::Kind::Dim:
        return dims.contains(symbol.name) ? dims.at(symbol.name) : symbols_->dim(symbol.name);
      case Symbol::Kind::Variable:
        return symbols_->variable();
      case Symbol::Kind::Sum:
        return symbols_->add(left, right);
      case Symbol::Kind::Product:
        return symbols_->multiply(left, right);
      case Symbol::Kind::Quotient:
        return symbols_->divide(left, right);
      case Symbol::Kind::Minimum:
        return symbols_->minimum(left, right);
      case Symbol::Kind::Maximum:
        return symbols_->maximum(left, right);
    }
    internal_error("unknown kind of symbol");
  }

  std::shared_ptr<Symbols> symbols_ = std::make_shared<Symbols>();
  std::vector<Extent> values_;  // Of each old symbol.
};

}  // namespace

Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& dims) {
  for (const auto& [name, size] : dims) {
    if (std::ranges::count(graph.symbols->all(), Symbol{.name = name}) == 0) {
      fail(ErrorKind::Value, "the graph has no dim '{}'", name);
    }
    if (size < 0 || size > kMaxElements) {
      fail(ErrorKind::Value, "the dim '{}' must be from 0 to 2^48, not {}", name, size);
    }
  }
  return Specializer(*graph.symbols, dims).copy(graph);
}

}  // namespace kiln::ir
