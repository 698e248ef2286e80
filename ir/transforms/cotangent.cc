#include "ir/transforms/cotangent.h"

#include "ir/kernel/cost.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

// An undefined mask is true throughout.
Value both(const Value& mask, const Value& kept) { return mask.defined() ? mask & kept : kept; }

// `total` plus an array that is zero but for a few small updates, which are then made to `total`
// itself. Undefined if the array is of another kind.
Value with_updates_of(const Value& sparse, const Value& total) {
  constexpr size_t kMostUpdates = 64;
  const Reduction adds = for_dtype(Reduction::Sum, sparse.dtype());
  Values updates;
  Value base = sparse;
  for (; is(base, Op::IndexUpdate) && node_of(base)->reduction == adds &&
         updates.size() < kMostUpdates;
       base = operand_of(base)) {
    if (!is_small_update(operand_of(base, 1), base)) return {};
    updates.push_back(base);
  }
  const std::optional<Scalar> fill = uniform_value(base);
  if (updates.empty() || !fill || fill->bits != 0) return {};
  Value result = broadcast_to(total, sparse.shape());
  for (auto update = updates.rbegin(); update != updates.rend(); ++update) {
    Values operands = operands_of(*update);
    operands[0] = result;
    result = emit(total.graph(), *node_of(*update), operands);
  }
  return result;
}

// On bool, their union.
Value sum_of(const Value& left, const Value& right) {
  const std::optional<Scalar> fill = uniform_value(right);
  if (fill && fill->bits == 0 && left.shape() == right.shape()) return left;
  for (const auto& [sparse, total] : {std::pair(right, left), std::pair(left, right)}) {
    if (Value sum = with_updates_of(sparse, total); sum.defined()) return sum;
  }
  return left.dtype() == DType::Bool ? left | right : left + right;
}

Value either(const Value& left, const Value& right) {
  if (!left.defined() || !right.defined()) return {};
  return same(left, right) ? left : sum_of(left, right);
}

}  // namespace

bool is_small_update(const Symbols& symbols, Extent part, Extent whole) {
  const double size = symbols.estimate(whole);
  return size >= cost::kSmallestPartlySaved && symbols.estimate(part) * cost::kSavedShare <= size;
}

bool is_small_update(const Value& part, const Value& whole) {
  Symbols& symbols = symbols_of(whole);
  return is_small_update(symbols, symbols.product(part.shape()), symbols.product(whole.shape()));
}

Cotangent Cotangent::only_where(const Value& kept, Dropped dropped) const {
  Cotangent result{value, both(mask, kept), is_clean};
  if (kept.rank() == 0) {
    if (product_mask) result.product_mask = both(*product_mask, kept);
  } else if (dropped == Dropped::ByValue && for_products().rank() == 0) {
    result.product_mask = for_products();
  }
  return result;
}

Cotangent operator+(const Cotangent& left, const Cotangent& right) {
  if (!left.value.defined()) return right;
  if (!right.value.defined()) return left;
  Cotangent sum =
      same(left.mask, right.mask)
          ? Cotangent{sum_of(left.value, right.value), left.mask, left.is_clean && right.is_clean}
          : Cotangent{sum_of(left.clean(), right.clean()), either(left.mask, right.mask)};
  if (left.product_mask || right.product_mask) {
    const Value joint = either(left.for_products(), right.for_products());
    if (sum.mask.rank() > 0 && joint.rank() == 0) sum.product_mask = joint;
  }
  return sum;
}

}  // namespace kiln::ir
