#include "passes/size_rules.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace kiln::passes {
namespace {

using ir::Op;

class Finder {
 public:
  Finder(Symbols& symbols, bool is_local) : symbols_(symbols), is_local_(is_local) {}

  void trust_inputs(const ir::Graph& graph) {
    for (const ir::Input& input : graph.inputs) {
      const Shape& shape = graph[input.node].shape;
      std::ranges::for_each(shape, [&](Extent length) { is_newly_bounded(length); });
      is_newly_bounded(symbols_.product(shape));
    }
  }

  void visit(const ir::Graph& graph) {
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      visit(graph, graph[id]);
      for (const auto& body : graph[id].bodies) visit(*body);
    }
  }

  void visit(const ir::Graph& graph, const ir::Node& node) {
    origin_ = node.origin;
    if (node.op != Op::Input && node.op != Op::Pointwise) check_shape(node);
    if (node.op == Op::Slice) check_slice(node, graph[node.operands[0]].shape);
    if (node.op == Op::Loop && !node.extents.empty()) check_length(node.extents[0]);
    // Kernels let a product wrap. This step only evaluates it, which reports an overflow.
    if (node.op == Op::Size && node.extents[0].factor != 1 && !is_local_)
      require(node.extents[0], 0, {});
  }

  std::vector<ir::SizeRule> rules;

 private:
  void check_length(Extent length) {
    if (length.is_static() || !lengths_.insert(length).second || symbols_.at_most(0, length))
      return;
    require(0, symbols_.multiply(length, -1),
            {ErrorKind::Value, "an axis has the negative length {size}", length});
  }

  void check_shape(const ir::Node& node) {
    for (const Extent length : node.shape) check_length(length);
    if (is_local_) return;
    const Extent count = symbols_.product(node.shape);
    // A slice is no larger than its operand.
    if (!is_newly_bounded(count) || node.op == Op::Slice) return;
    require(0, symbols_.add(count, -kMaxElements),
            {ErrorKind::Value, "an array has at most 2^48 elements, not {size}", count});
  }

  void check_slice(const ir::Node& node, const Shape& from) {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      const Extent count = node.shape[axis];
      Extent low = node.extents[axis];
      Extent high =
          symbols_.add(low, symbols_.multiply(symbols_.add(count, -1), node.steps()[axis]));
      if (node.steps()[axis] < 0) std::swap(low, high);
      for (const Extent room : {symbols_.add(low, 1), symbols_.subtract(from[axis], high)}) {
        if (count == 0 || symbols_.at_most(1, room)) continue;
        require(
            room, count,
            {ErrorKind::Index, "a slice is out of range for an axis of size {size}", from[axis]});
      }
    }
  }

  // Notes that a count is within the limit, and says whether that was in doubt.
  bool is_newly_bounded(Extent count) {
    if (count.is_static()) return false;
    int64_t& factor = bounded_[{count.symbol, count.factor < 0}];
    return std::abs(count.factor) > std::exchange(factor, std::max(factor, std::abs(count.factor)));
  }

  void require(Extent size, Extent work, ir::Check error) {
    const bool is_local =
        symbols_.has_bounded_variable(size) || symbols_.has_bounded_variable(work);
    if ((size.is_static() && work.is_static()) || is_local != is_local_ ||
        !seen_.emplace(size, work).second) {
      return;
    }
    error.origin = origin_;
    rules.push_back({size, work, std::move(error)});
  }

  Symbols& symbols_;
  bool is_local_;
  std::set<Extent> lengths_;
  std::map<std::pair<int, bool>, int64_t> bounded_;  // The largest factor, by symbol and sign.
  std::set<std::pair<Extent, Extent>> seen_;
  int origin_ = -1;
};

}  // namespace

std::vector<ir::SizeRule> find_size_rules(const ir::Graph& graph) {
  if (graph.symbols->all().empty()) return {};
  Finder finder(*graph.symbols, false);
  finder.trust_inputs(graph);
  finder.visit(graph);
  return finder.rules;
}

std::vector<ir::SizeRule> local_size_rules(const ir::Graph& graph, const ir::Node& node) {
  Finder finder(*graph.symbols, true);
  finder.visit(graph, node);
  return finder.rules;
}

}  // namespace kiln::passes
