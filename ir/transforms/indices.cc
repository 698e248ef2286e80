// The derivatives of reading and updating by integer arrays.
#include <algorithm>

#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {
namespace {

// Reads and updates other arrays at the indices of an indexing node.
class Indices {
 public:
  explicit Indices(const Value& y) : node_(*node_of(y)), arrays_(operands_of(y)) {
    const bool reads = node_.op == Op::Index || node_.op == Op::Gather;
    arrays_.erase(arrays_.begin(), arrays_.begin() + (reads ? 1 : 2));
  }
  Value read(const Value& x) const { return apply(Op::Index, Op::Gather, Reduction::Assign, {x}); }
  Value update(const Value& x, Reduction reduction, const Value& updates) const {
    if (is_half(x.dtype()) && reduction != Reduction::Assign)
      return update(widened_half(x), reduction, widened_half(updates)).astype(x.dtype());
    return apply(Op::IndexUpdate, Op::Scatter, for_dtype(reduction, x.dtype()), {x, updates});
  }

  // Whether they pick from each row, as in x[arange(n), labels], and so leave no row out.
  bool visit_every_row(const Shape& shape) const {
    for (size_t i = 0; i < arrays_.size() && arrays_.size() > 1; ++i) {
      Value source = arrays_[i];
      while (is(source, Op::Broadcast) || is(source, Op::Reshape)) source = operand_of(source);
      const size_t axis = is_general() ? node_.as<IndexAttributes>().axes[i] : i;
      if (is(source, Op::Iota) && source.shape()[0] == shape[axis]) return true;
    }
    return false;
  }

 private:
  bool is_general() const { return node_.op == Op::Index || node_.op == Op::IndexUpdate; }
  Value apply(Op general, Op lowered, Reduction reduction, Values operands) const {
    operands.insert(operands.end(), arrays_.begin(), arrays_.end());
    const Op op = is_general() ? general : lowered;
    return emit(operands[0].graph(),
                {.op = op, .reduction = reduction, .attributes = node_.attributes}, operands);
  }

  const Node& node_;
  Values arrays_;
};

// `routed` has the cotangent's elements, in the places of the operand's.
Cotangent through_assignment(const Value& y, size_t position, Cotangent routed) {
  const Indices at(y);
  const kiln::Graph builder = y.graph();
  const Value updates = operand_of(y, 1);
  if (position == 0) {
    routed.value = at.update(routed.value, Reduction::Assign, zeros_like(updates));
    if (routed.mask.defined() && is_small_update(updates, y)) {
      const Value mask = at.update(builder.full(y.shape(), routed.mask), Reduction::Assign,
                                   builder.full(updates.shape(), false));
      return {routed.value, mask, routed.is_clean};
    }
    return routed.only_where(at.update(builder.full(y.shape(), true), Reduction::Assign,
                                       builder.full(updates.shape(), false)),
                             Dropped::ByPlace);
  }
  if (is(y, Op::Scatter) || are_distinct(part_of(operands_of(y), 2)) ||
      std::ranges::count(updates.shape(), 0) > 0)
    return routed;
  const Value order = reshape(builder.arange(updates.size()), updates.shape());
  const Value last = at.update(builder.zeros(y.shape(), DType::I64), Reduction::Maximum, order);
  const Value wins = at.read(last) == order;
  routed.value = where(wins, routed.value, 0);
  return routed.only_where(wins, Dropped::ByValue);
}

Value through_product(const Value& y, size_t position, const Value& g) {
  const Indices at(y);
  const Value x = operand_of(y, 0), updates = operand_of(y, 1);
  if (position == 0) return at.update(g, Reduction::Product, updates);
  const Value zeros = (updates == 0).astype(DType::I32), others = where(zeros, 1, updates);
  const Value counts = at.update(x.graph().zeros(x.shape(), DType::I32), Reduction::Sum, zeros);
  return where(at.read(counts) > zeros, 0,
               at.read(at.update(g * x, Reduction::Product, others)) / others);
}

Cotangent through_extreme(const Value& y, size_t position, Cotangent routed) {
  const Indices at(y);
  const Value kept = is_extreme(operand_of(y, 0), y);
  const Value taken = is_extreme(operand_of(y, 1), at.read(y));
  const Value ties = at.update(kept.astype(y.dtype()), Reduction::Sum, taken.astype(y.dtype()));
  const Value& own = position == 0 ? kept : taken;
  routed.value = where(own, routed.value / (position == 0 ? ties : at.read(ties)), 0);
  return routed.only_where(own, Dropped::ByValue);
}

}  // namespace

Cotangent pull_back_read(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Indices at(y);
  const Value x = operand_of(y);
  const auto spread = [&](const Value& g) {
    return at.update(x.graph().zeros(x.shape(), g.dtype()), Reduction::Sum, g);
  };
  Cotangent result{spread(cotangent.clean())};
  if (cotangent.mask.rank() > 0 || (cotangent.mask.defined() && is_small_update(y, x))) {
    result.mask = spread(y.graph().full(y.shape(), cotangent.mask));
  } else {
    result.mask = cotangent.mask;
    result = result.only_where(spread(y.graph().full(y.shape(), true)), Dropped::ByPlace);
  }
  if (at.visit_every_row(x.shape()) && cotangent.for_products().rank() == 0) {
    result.product_mask = cotangent.for_products();
  }
  return result;
}

Cotangent pull_back_update(const Value& y, size_t position, const Cotangent& cotangent) {
  Cotangent routed =
      cotangent.moved([&](const Value& g) { return position == 0 ? g : Indices(y).read(g); });
  switch (node_of(y)->reduction) {
    case Reduction::Sum:
      return routed;
    case Reduction::Assign:
      return through_assignment(y, position, routed);
    case Reduction::Product:
      routed.value = through_product(y, position, cotangent.clean());
      routed.is_clean = !routed.mask.defined();
      return routed;
    case Reduction::Minimum:
    case Reduction::Maximum:
      break;
  }
  return through_extreme(y, position, routed);
}

}  // namespace kiln::ir
