#include "ir/transforms/cotangent.h"

#include "ir/primitives.h"

namespace kiln::ir {
namespace {

// An undefined mask is true throughout.
Value both(const Value& mask, const Value& kept) { return mask.defined() ? mask & kept : kept; }

Value either(const Value& left, const Value& right) {
  if (!left.defined() || !right.defined()) return {};
  return same(left, right) ? left : left | right;
}

}  // namespace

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
          ? Cotangent{left.value + right.value, left.mask, left.is_clean && right.is_clean}
          : Cotangent{left.clean() + right.clean(), either(left.mask, right.mask)};
  if (left.product_mask || right.product_mask) {
    const Value joint = either(left.for_products(), right.for_products());
    if (sum.mask.rank() > 0 && joint.rank() == 0) sum.product_mask = joint;
  }
  return sum;
}

}  // namespace kiln::ir
