#include "ir/functions/elementary.h"

#include <cmath>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

Division real_divmod(const Value& x, const Value& y) {
  const Value rest = fmod(x, y);
  const Value wraps = (rest != 0) & ((rest < 0) != (y < 0));
  // Very nearly a whole number.
  const Value near = (x - rest) / y - wraps.astype(x.dtype());
  const Value whole = floor(near) + (near - floor(near) > 0.5).astype(x.dtype());
  return {where(y == 0, x / y, where(near == 0, copysign(0, x / y), whole)),
          where(rest == 0, copysign(0, y), where(wraps, rest + y, rest))};
}

Value constant_power(const Value& x, uint64_t exponent) {
  if (exponent <= 1) return exponent == 0 ? ones_like(x) : x;
  const Value half = constant_power(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

Value integer_power(const Value& x, const Value& y) {
  const std::optional<Scalar> exponent = uniform_value(y);
  if (exponent && exponent->exact() >= 0) return constant_power(x, exponent->bits);
  const Value bits = check(y, y >= 0, "an integer has no negative integer power");
  Value result = ones_like(x), square = x;
  for (int bit = 0; bit < 8 * size_of(x.dtype()); ++bit) {
    const Value is_set = (call(Function::ShiftRight, {bits, bit}) & 1) != 0;
    result = where(is_set, result * square, result);
    square = square * square;
  }
  return result;
}

}  // namespace

Division expand_divmod(const Value& x, const Value& y) {
  if (is_float(x.dtype())) return real_divmod(x, y);
  const Value quotient = call(Function::TruncatedQuotient, {x, y});
  const Value rest = call(Function::TruncatedRemainder, {x, y});
  if (!is_signed(x.dtype())) return {where(y == 0, 0, quotient), rest};
  const Value wraps = (rest != 0) & ((rest ^ y) < 0);
  return {where(y == 0, 0, where(y == -1, -x, quotient - wraps.astype(x.dtype()))),
          where(wraps, rest + y, rest)};
}

Value expand_fmod(const Value& x, const Value& y) {
  if (is_float(x.dtype())) return pointwise("real_fmod", {x, y});
  return call(Function::TruncatedRemainder, {x, y});
}

Value expand_gcd(const Value& x, const Value& y) {
  const DType wide = unsigned_like(x.dtype());
  const auto step = [](const Values& pair) -> Values {
    return {where(pair[1] == 0, pair[0], pair[1]), pair[0] % pair[1]};
  };
  return while_loop([](const Values& pair) { return any(pair[1]); }, step,
                    {abs(x).astype(wide), abs(y).astype(wide)})[0]
      .astype(x.dtype());
}

Value expand_shift(Function shift, const Value& x, const Value& count) {
  const int width = 8 * size_of(x.dtype());
  const Value fits = count.astype(unsigned_like(x.dtype())) < width;
  const Value shifted = call(shift, {x, where(fits, count, width - 1)});
  return shift == Function::ShiftRight && is_signed(x.dtype()) ? shifted : where(fits, shifted, 0);
}

Value expand_sign(const Value& x) {
  Value positive = (x > 0).astype(x.dtype());
  if (is_unsigned(x.dtype())) return positive;
  return where(isnan(x), x, positive - (x < 0).astype(x.dtype()));
}

Value expand_power(const Value& x, const Value& y) {
  if (!is_float(x.dtype())) return integer_power(x, y);
  // Beyond these exponents, multiplying out would be off by more than 4 ulp.
  if (const std::optional<Scalar> uniform = uniform_value(y)) {
    const double exponent = uniform->real();
    if (exponent == 0.5) return sqrt(x);
    if (exponent == std::trunc(exponent) && exponent >= -2 && exponent <= 4) {
      return constant_power(exponent < 0 ? 1 / x : x, static_cast<uint64_t>(std::abs(exponent)));
    }
  }
  return pointwise("real_power", {x, y});
}

Value next_half(const Value& x, const Value& toward) {
  const Value bits = x.view(DType::U16), smallest = (toward.view(DType::U16) & 0x8000) | 1;
  const Value next = where(x == 0, smallest, where((x < toward) == (x > 0), bits + 1, bits - 1));
  return where(isnan(x) | isnan(toward), x + toward, where(x == toward, x, next.view(x.dtype())));
}

Value expand_threefry(const Value& key, const Value& counter) {
  if (size_of(key.dtype()) != 8) fail(ErrorKind::Type, "threefry needs 64-bit integers");
  const auto low = [](const Value& pair) { return pair.astype(DType::U32); };
  const auto high = [](const Value& pair) { return (pair >> 32).astype(DType::U32); };
  constexpr uint32_t kParity = 0x1BD11BDA;
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const Value keys[] = {low(key), high(key), low(key) ^ high(key) ^ kParity};
  Value left = low(counter) + keys[0], right = high(counter) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = kRotations[round % 8], injection = round / 4 + 1;
    left = left + right;
    right = left ^ (call(Function::ShiftLeft, {right, rotation}) |
                    call(Function::ShiftRight, {right, 32 - rotation}));
    if (round % 4 < 3) continue;
    left = left + keys[injection % 3];
    right = right + (keys[(injection + 1) % 3] + injection);
  }
  return left.astype(key.dtype()) | (right.astype(key.dtype()) << 32);
}

Value power_slope(const Value& x, const Value& y) {
  if (const std::optional<Scalar> uniform = uniform_value(y)) {
    return uniform->real() == 0 ? zeros_like(x) : y * power(x, uniform->real() - 1);
  }
  return pointwise("scaled_power", {y, x, y - 1});
}

Value times_log(const Value& power, const Value& x) {
  return power * log(where((power == 0) & ((x == 0) | isinf(x)), 1, x));
}

Value gap(const Value& x, const Value& y) { return pointwise("gap", {x, y}); }

Value slope(const std::function<Value(const Value&)>& formula, const Value& x) {
  const auto total = [&](const Values& arguments) -> Values {
    return {sum(formula(arguments[0]))};
  };
  return value_and_grad(total, {x}).second[0];
}

}  // namespace kiln::ir
