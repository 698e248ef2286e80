#include "passes/indexing.h"

#include <algorithm>
#include <set>

#include "ir/primitives.h"

namespace kiln::passes {
namespace {

using ir::Function;
using ir::is;
using ir::Node;
using ir::Op;
using ir::Reduction;

// An index array that holds start + step * i at position i of one axis, whatever the others are.
struct Ramp {
  int axis;
  Extent start = 0;
  int64_t step = 1;
};

Value unbroadcast(const Value& x) { return is(x, Op::Broadcast) ? ir::operand_of(x) : x; }

// Follows a line of elements back to an Iota, through at most `budget` ops.
bool trace_ramp(const Value& line, Ramp& ramp, int budget = 6) {
  Symbols& symbols = ir::symbols_of(line);
  if (is(line, Op::Iota)) return true;
  if (budget == 0 || !is_integer(line.dtype())) return false;
  if (is(line, Op::Reshape)) return trace_ramp(ir::operand_of(line), ramp, budget - 1);
  if (is(line, Function::Cast)) {
    const auto highest =
        std::min<__int128>(identity_of(Reduction::Minimum, line.dtype()).exact(), kMaxElements);
    return trace_ramp(ir::operand_of(line), ramp, budget - 1) && ramp.start == 0 &&
           ramp.step == 1 &&
           symbols.at_most(symbols.product(line.shape()), static_cast<int64_t>(highest));
  }
  const bool adds = is(line, Function::Add);
  if (line.dtype() != DType::I64 || !(adds || is(line, Function::Multiply))) return false;
  for (size_t side = 0; side < 2; ++side) {
    const std::optional<Extent> amount = unbroadcast(ir::operand_of(line, side)).as_extent();
    if (!amount) continue;
    // With these bounds no element overflows.
    const int64_t limit = adds ? kMaxElements : 1 << 12;
    if (amount->factor > limit || amount->factor < -limit) return false;
    if (!trace_ramp(ir::operand_of(line, 1 - side), ramp, budget - 1)) return false;
    if (adds) ramp.start = symbols.add(ramp.start, *amount);
    if (adds || !amount->is_static() || ramp.step != 1 || ramp.start != 0) return adds;
    ramp.step = amount->factor;
    return true;
  }
  return false;
}

std::optional<Ramp> as_ramp(const Value& array) {
  const Value line = unbroadcast(array);
  if (std::ranges::count(line.shape(), 1) != line.rank() - 1) return std::nullopt;
  const auto varying =
      std::ranges::find_if(line.shape(), [](Extent extent) { return extent != 1; });
  Ramp ramp{.axis = array.rank() - static_cast<int>(line.shape().end() - varying)};
  return trace_ramp(line, ramp) ? std::optional(ramp) : std::nullopt;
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
      } else if (const auto ramp = as_ramp(arrays_[found - axes_.begin()]);
                 ramp && ramp->start == 0 && ramp->step == 1) {
        leading.push_back(ir::iota(builder_, shape, position_ + ramp->axis));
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

  bool are_distinct() const {
    Shape uncovered = arrays_[0].shape();
    for (const Value& array : arrays_) {
      const std::optional<Ramp> ramp = as_ramp(array);
      if (!ramp || ramp->step == 0) continue;
      // A negative index could wrap onto another.
      const Extent span =
          symbols_.multiply(symbols_.add(array.shape()[ramp->axis], -1), ramp->step);
      if (symbols_.at_most(0, ramp->step > 0 ? ramp->start : symbols_.add(ramp->start, span)))
        uncovered[ramp->axis] = 1;
    }
    const Extent count = symbols_.product(uncovered);
    return symbols_.at_most(count, 1) || constants_are_distinct();
  }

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
