#include "passes/indexing.h"

#include <algorithm>
#include <set>

#include "ir/primitives.h"
#include "ir/ramps.h"

namespace kiln::passes {
namespace {

using ir::is;
using ir::Node;
using ir::Op;
using ir::Reduction;

Value unbroadcast(const Value& x) { return is(x, Op::Broadcast) ? ir::operand_of(x) : x; }

// The axis along which the array holds 0, 1, 2 and so on, whatever the positions on the others.
std::optional<int> counted_axis(const Value& array) {
  const std::optional<ir::Ramp> ramp = ir::ramp_of(array);
  if (!ramp || ramp->start != 0 || std::ranges::count(ramp->steps, 0) + 1 != array.rank())
    return std::nullopt;
  const auto axis = std::ranges::find(ramp->steps, 1) - ramp->steps.begin();
  return axis < array.rank() ? std::optional(static_cast<int>(axis)) : std::nullopt;
}

class Lowering {
 public:
  Lowering(const kiln::Graph& builder, const Node& node, const Values& operands)
      : builder_(builder),
        symbols_(ir::symbols_of(builder)),
        x_(operands[0]),
        arrays_(operands.begin() + (node.op == Op::Index ? 1 : 2), operands.end()),
        axes_(node.as<ir::IndexAttributes>().axes),
        position_(static_cast<int>(node.as<ir::IndexAttributes>().position)) {}

  // `leading` are the operands before the indices, and `shape` is that of the selection.
  Value emit(Op op, Reduction reduction, Values leading, const Shape& shape) const {
    const int rank = arrays_[0].rank();
    Shape padded = arrays_[0].shape();
    padded.resize(shape.size() - position_, 1);
    for (int axis = 0, carried = 0; axis < x_.rank(); ++axis) {
      if (const auto found = std::ranges::find(axes_, axis); found == axes_.end()) {
        leading.push_back(ir::iota(builder_, shape, carried + (carried < position_ ? 0 : rank)));
        ++carried;
      } else if (const auto own = counted_axis(arrays_[found - axes_.begin()])) {
        leading.push_back(ir::iota(builder_, shape, position_ + *own));
      } else {
        const Value source = unbroadcast(arrays_[found - axes_.begin()]);
        Shape aligned = source.shape();
        aligned.resize(source.rank() == 0 ? 0 : aligned.size() + padded.size() - rank, 1);
        leading.push_back(broadcast_to(reshape(source, aligned), shape));
      }
    }
    return ir::emit(builder_,
                    {.op = op,
                     .reduction = reduction,
                     .attributes = ir::AxesAttributes{ir::normalize_axes({}, x_.rank())}},
                    leading);
  }

  bool are_distinct() const { return ir::are_distinct(arrays_) || constants_are_distinct(); }

  // Finds the last update of each element with a scatter of their positions, then gathers it.
  Value set_last(const Value& updates) const {
    const Shape& shape = arrays_[0].shape();
    const Extent count = symbols_.product(shape);
    const DType dtype = symbols_.at_most(count, INT32_MAX) ? DType::I32 : DType::I64;
    Shape indexed;
    for (const int64_t axis : axes_) indexed.push_back(x_.shape()[axis]);
    Values operands{builder_.full(indexed, -1, dtype),
                    reshape(ir::iota(builder_, {count}, 0).astype(dtype), shape)};
    operands.insert(operands.end(), arrays_.begin(), arrays_.end());
    const Value last = ir::emit(builder_,
                                {.op = Op::Scatter,
                                 .reduction = Reduction::Maximum,
                                 .attributes = ir::AxesAttributes{axes_}},
                                operands);

    Shape flat = updates.shape();
    flat.erase(flat.begin() + position_, flat.begin() + position_ + std::ssize(shape));
    flat.insert(flat.begin() + position_, count);
    Value rows = reshape(updates, flat);
    if (!symbols_.at_most(1, count)) {
      rows = concatenate({rows, builder_.zeros(ir::with_extent(flat, position_, 1), x_.dtype())},
                         position_);
    }
    const Value picked = ir::index(rows, {maximum(last, 0)}, {position_}, 0);
    indexed.resize(x_.rank(), 1);
    std::vector<int> order;  // From the indexed axes first, back to those of x.
    for (int axis = 0, carried = static_cast<int>(axes_.size()); axis < x_.rank(); ++axis) {
      const auto found = std::ranges::find(axes_, axis);
      order.push_back(found == axes_.end() ? carried++ : static_cast<int>(found - axes_.begin()));
    }
    return where(transpose(reshape(last, indexed), order) < 0, x_, transpose(picked, order));
  }

 private:
  // Whether the arrays that are whole constants tell all positions apart.
  bool constants_are_distinct() const {
    const Extent elements = symbols_.product(arrays_[0].shape());
    constexpr int64_t kMaxCompared = 1 << 16;
    if (!elements.is_static() || elements.factor > kMaxCompared) return false;
    std::vector<std::vector<int64_t>> tuples;
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const Extent length = x_.shape()[axes_[i]];
      if (!is(arrays_[i], Op::Constant) || !length.is_static()) continue;
      tuples.resize(elements.factor);
      for (int64_t j = 0; j < elements.factor; ++j) {
        const int64_t index =
            ir::Scalar::load(arrays_[i].dtype(), *ir::node_of(arrays_[i])->bytes, j).integer();
        tuples[j].push_back(index < 0 ? index + length.factor : index);
      }
    }
    return std::ssize(std::set(tuples.begin(), tuples.end())) == elements.factor;
  }

  const kiln::Graph& builder_;
  Symbols& symbols_;
  Value x_;
  Values arrays_;
  std::vector<int64_t> axes_;
  int position_;
};

}  // namespace

Values indexing_rule(const kiln::Graph& builder, const Node& node, const Values& operands) {
  if (node.op != Op::Index && node.op != Op::IndexUpdate) return {};
  const Lowering lowering(builder, node, operands);
  if (node.op == Op::Index)
    return {lowering.emit(Op::Gather, Reduction::Assign, {operands[0]}, node.shape)};
  const Value& updates = operands[1];
  if (std::ranges::count(updates.shape(), 0) > 0) return {operands[0]};
  if (node.reduction == Reduction::Assign && !lowering.are_distinct())
    return {lowering.set_last(updates)};
  return {lowering.emit(Op::Scatter, node.reduction, {operands[0], updates}, updates.shape())};
}

ir::Graph lower_indexing(const ir::Graph& graph) { return ir::rewrite(graph, indexing_rule); }

}  // namespace kiln::passes
