// The derivative of a pointwise node: its formula from the table, and the elements that it drops.
#include <algorithm>
#include <cmath>

#include "ir/functions/table.h"
#include "ir/primitives.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {
namespace {

// How many ops may stand between an exponential and the function that bounds it.
constexpr int kMaxGrowthSteps = 6;

bool is_named(const Value& x, std::initializer_list<std::string_view> names) {
  return is(x, Op::Pointwise) && std::ranges::count(names, info(node_of(x)->function).name) > 0;
}

// Whether this operand of `y` cannot be infinite unless `y` is infinite or NaN.
bool passes_infinity_on(const Value& y, size_t position) {
  if (is_named(y, {"divide"})) return position == 0;
  if (is_named(y, {"power"}) && position == 0) {
    const std::optional<Scalar> exponent = uniform_value(operand_of(y, 1));
    return exponent && exponent->real() > 0;
  }
  return is_named(y, {"add", "subtract", "multiply", "multiply_add", "negative", "positive",
                      "square", "sqrt", "abs", "fabs", "cast", "log", "log1p"});
}

// Whether `x` overflows at moderate values of what it is computed from.
bool grows_exponentially(const Value& x, int steps = kMaxGrowthSteps) {
  if (is_named(x, {"exp", "exp2", "expm1", "sinh", "cosh"})) return true;
  if (is_named(x, {"power"}) && !uniform_value(operand_of(x, 1))) return true;
  if (steps == 0 || is_named(x, {"log", "log1p"})) return false;
  const bool is_view = is(x, Op::Broadcast) || is(x, Op::Reshape);
  for (size_t i = 0; i < node_of(x)->operands.size() && (is_view || is(x, Op::Pointwise)); ++i) {
    if ((is_view || passes_infinity_on(x, i)) && grows_exponentially(operand_of(x, i), steps - 1)) {
      return true;
    }
  }
  return false;
}

// Whether the derivative is a finite constant, so that a zero cotangent stays zero.
bool is_linear(const Value& y, size_t position) {
  if (!is(y, Function::Multiply)) return is_named(y, {"subtract", "negative", "cast"});
  const std::optional<Scalar> factor = uniform_value(operand_of(y, 1 - position));
  return factor && std::isfinite(factor->real());
}

Value scalar_if_uniform(const Value& x) {
  return is(x, Op::Broadcast) && operand_of(x).rank() == 0 ? operand_of(x) : x;
}

Cotangent pull_back_where(const Value& y, size_t position, const Cotangent& cotangent) {
  const Value condition = scalar_if_uniform(operand_of(y));
  Cotangent result = cotangent.only_where(position == 1 ? condition : ~condition, Dropped::ByPlace);
  result.is_clean = false;
  return result;
}

}  // namespace

Cotangent pull_back_pointwise(const Value& y, size_t position, const Cotangent& cotangent) {
  const Row& row = row_of(node_of(y)->function);
  if (row.derivatives.at(position) == nullptr) return {};
  if (is(y, Function::Where)) return pull_back_where(y, position, cotangent);
  Application call = call_of(operands_of(y));
  call.f = y;
  call.g = cotangent.value;
  Cotangent result = cotangent;
  result.value = row.derivatives[position](call);
  if (const Formula chosen = row.chosen.at(position)) {
    return result.only_where(chosen(call), Dropped::ByValue);
  }
  // In 1 / (1 + exp(x)), an exponential that has overflowed no longer moves the result. The chain
  // rule would multiply the zero that says so by infinity.
  const Value x = operand_of(y, position);
  if (!passes_infinity_on(y, position) && grows_exponentially(x)) {
    const bool is_divisor = is(y, Function::Divide);  // Often a scalar, and then so is its mask.
    const Value is_lost = is_divisor ? isinf(scalar_if_uniform(x)) : isinf(x) & isfinite(y);
    result = result.only_where(~is_lost, Dropped::ByValue);
  }
  const bool keeps_zeros = same(result.value, cotangent.value) || is_linear(y, position);
  result.is_clean = !result.mask.defined() || (cotangent.is_clean && keeps_zeros);
  return result;
}

Value squared_magnitude(const Value& y) {
  if (!is_named(y, {"square", "multiply", "power"})) return {};
  Value x = operand_of(y);
  if (!is_named(x, {"abs", "fabs", "length"})) return {};
  if (is_named(y, {"square"})) return x;
  const std::optional<Scalar> exponent = uniform_value(operand_of(y, 1));
  const bool is_square =
      is(y, Function::Multiply) ? same(x, operand_of(y, 1)) : exponent && exponent->real() == 2;
  return is_square ? x : Value();
}

Cotangent pull_back_past(const Value& magnitude, const Cotangent& of_square) {
  if (is_named(magnitude, {"length"})) return of_square;
  Cotangent result = of_square;
  result.value = of_square.value * (2 * operand_of(magnitude));
  result.is_clean = !result.mask.defined();
  return result;
}

}  // namespace kiln::ir
