#include "passes/masks.h"

#include <algorithm>
#include <map>

#include "ir/primitives.h"
#include "ir/scope.h"

namespace kiln::passes {
namespace {

using ir::is;
using ir::Node;
using ir::Op;
using ir::operand_of;

// Gives an array that has a row for each true element of a mask a row for every element.
class Spreader {
 public:
  Spreader(Extent selected, Value count) : selected_(selected), count_(std::move(count)) {}

  Value reduce(const Node& node, const Value& x) {
    if (!can_spread(x) || !mask_.defined()) return {};
    Shape column(x.rank(), 1);
    column[0] = mask_.shape()[0];
    const Value identity = ir::constant(x.graph(), ir::identity_of(node.reduction, node.dtype));
    return ir::reduce(where(reshape(mask_, column), spread(x), identity), node.reduction,
                      node.axes());
  }

 private:
  static constexpr int kMostNodes = 200;

  bool has_rows(const Value& x) const { return x.rank() > 0 && x.shape()[0] == selected_; }
  bool is_uniform(const Value& x) const {
    return is(x, Op::Broadcast) && (operand_of(x).rank() < x.rank() || !has_rows(operand_of(x)));
  }

  // Whether they are what `nonzero` gives, of the mask that was counted.
  bool finds_mask(const Value& positions) {
    if (!is(positions, Op::Slice) || !is(operand_of(positions), Op::Scatter)) return false;
    const Value places = operand_of(operand_of(positions), 2);
    if (!is(places, ir::Function::Where) || places.rank() != 1) return false;
    mask_ = operand_of(places);
    return ir::same(operand_of(places, 1), cumsum(mask_) - 1) && ir::same(count_, sum(mask_)) &&
           ir::same(positions, ir::slice_axis(operand_of(positions), 0, 0, selected_));
  }

  // No pointwise function can fail, so the rows that are left out do no harm.
  bool can_spread(const Value& x) {
    const Node node = *ir::node_of(x);
    if (++visits_ > kMostNodes || std::ranges::count(node.shape, selected_) != 1) return false;
    if (is_uniform(x)) return std::ranges::count(operand_of(x).shape(), selected_) == 0;
    if (node.op == Op::Index) {
      const auto& [position, axes] = node.as<ir::IndexAttributes>();
      return position == 0 && axes == std::vector<int64_t>{0} && finds_mask(operand_of(x, 1)) &&
             operand_of(x).shape()[0] == mask_.shape()[0];
    }
    for (size_t i = 0; node.op == Op::Pointwise && i < node.operands.size(); ++i) {
      if (!can_spread(operand_of(x, i))) return false;
    }
    return node.op == Op::Pointwise;
  }

  Value spread(const Value& x) const {
    const Node node = *ir::node_of(x);
    if (node.op == Op::Index) return operand_of(x);
    if (node.op == Op::Broadcast)
      return broadcast_to(operand_of(x), ir::with_extent(node.shape, 0, mask_.shape()[0]));
    Values operands;
    for (size_t i = 0; i < node.operands.size(); ++i) operands.push_back(spread(operand_of(x, i)));
    return ir::emit(x.graph(), node, operands);
  }

  const Extent selected_;
  const Value count_;
  Value mask_;
  int visits_ = 0;
};

}  // namespace

ir::Graph reduce_under_masks(const ir::Graph& graph) {
  std::map<Extent, Value> counts;
  bool is_spreading = false;  // The sums that a spreader builds would each start another.
  return ir::rewrite(
      graph, [&](const kiln::Graph&, const Node& node, const Values& operands) -> Values {
        if (node.op == Op::Measure) counts[node.extents[0]] = operands[0];
        if (node.op != Op::Reduce || std::ranges::count(node.axes(), 0) == 0) return {};
        const auto found = counts.find(operands[0].shape()[0]);
        if (found == counts.end() || is_spreading) return {};
        const ir::Override spreading(is_spreading, true);
        const Value result = Spreader(found->first, found->second).reduce(node, operands[0]);
        return result.defined() ? Values{result} : Values{};
      });
}

}  // namespace kiln::passes
