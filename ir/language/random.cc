// Random numbers: element i of a draw is the Threefry cipher of the counter i under the key.
#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/verify.h"

namespace kiln::random {
namespace {

// Counters that no draw reaches, so that new keys are independent of the numbers drawn.
constexpr uint64_t kSplitCounters = uint64_t{1} << 63;
constexpr uint64_t kFoldCounter = uint64_t{1} << 62;
constexpr uint64_t kMoreBitsCounters = uint64_t{1} << 61;
// Up to this many outcomes, the remainder of 64 bits favours none by more than 2^-32.
constexpr uint64_t kNarrowSpan = uint64_t{1} << 32;

Value cipher(const Value& key, const Value& counter) {
  if (!is_integer(key.dtype()) || key.rank() > 0 || !is_integer(counter.dtype())) {
    fail(ErrorKind::Type, "a random key must be an integer scalar, and takes only integers");
  }
  return pointwise("threefry", {key.astype(DType::U64), counter.astype(DType::U64)});
}

Value counters(const Value& key, const Shape& shape) {
  return reshape(ir::iota(key.graph(), {ir::symbols_of(key).product(shape)}, 0), shape);
}

// (k + offset) / 2^precision for a random k, with as many bits as `dtype` holds exactly.
Value fraction(const Value& key, const Shape& shape, DType dtype, bool centred) {
  if (!is_float(dtype)) fail(ErrorKind::Type, "this draws floats, not {}", name_of(dtype));
  const int precision = info(dtype).precision - (centred ? 1 : 0);
  const Value top = bits(key, shape, DType::U64) >> (64 - precision);
  const Value whole = top.astype(signed_like(dtype)).astype(dtype);
  return (centred ? whole + 0.5 : whole) / (int64_t{1} << precision);
}

// A parameter with more elements than `shape` would make one draw serve several.
void require_covered(const Value& key, const Shape& shape, const Values& parameters) {
  for (const Value& parameter : parameters) {
    const Shape& own = parameter.shape();
    const auto fits = [](Extent have, Extent want) { return have == 1 || have == want; };
    if (own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits)) {
      continue;
    }
    fail(ErrorKind::Value, "a parameter of {} does not broadcast to the shape of the draw, {}",
         ir::describe(parameter), ir::describe(ir::symbols_of(key), parameter.dtype(), shape));
  }
}

bool is_number(const Value& value, double number) {
  const std::optional<ir::Scalar> scalar = ir::uniform_value(value);
  return scalar && scalar->real() == number;
}

// The upper 64 bits of the product of two u64.
Value high_product(const Value& x, const Value& y) {
  const Value x0 = x & UINT32_MAX, x1 = x >> 32, y0 = y & UINT32_MAX, y1 = y >> 32;
  const Value first = x1 * y0 + (x0 * y0 >> 32), second = x0 * y1 + (first & UINT32_MAX);
  return x1 * y1 + (first >> 32) + (second >> 32);
}

// A u64 below `span`, where 0 stands for 2^64. A wide span is scaled by a fraction of 128 bits.
Value below(const Value& key, const Shape& shape, const Value& span) {
  const Value upper = bits(key, shape, DType::U64);
  const Value lower = cipher(key, counters(key, shape).astype(DType::U64) | kMoreBitsCounters);
  const Value middle = upper * span, carries = middle + high_product(lower, span) < middle;
  const Value scaled = where(span == 0, upper, high_product(upper, span) + carries);
  return where(span - 1 < kNarrowSpan, upper % span, scaled);
}

// Whether `dtype` holds every integer from `low` up to `high`, given that there is one.
Value holds_range(DType dtype, const Value& low, const Value& high) {
  const auto limit = [&](ir::Reduction reduction) {
    const ir::Scalar scalar = ir::identity_of(reduction, dtype);
    return is_signed(dtype) ? Value(scalar.integer()) : Value(scalar.bits);
  };
  const Value last = high.astype(high.dtype()) - 1;
  return (low >= limit(ir::Reduction::Maximum)) & (last <= limit(ir::Reduction::Minimum));
}

}  // namespace

Value split(const Value& key, Extent count) {
  return cipher(key, counters(key, {count}).astype(DType::U64) | kSplitCounters);
}

Value fold_in(const Value& key, const Value& data) {
  return cipher(cipher(key, kFoldCounter), data);
}

Value bits(const Value& key, const Shape& shape, DType dtype) {
  if (!is_integer(dtype)) fail(ErrorKind::Type, "random bits are integers, not {}", name_of(dtype));
  return cipher(key, counters(key, shape)).astype(dtype);
}

Value uniform(const Value& key, const Shape& shape, DType dtype, const Value& low,
              const Value& high) {
  require_covered(key, shape, {low, high});
  Value unit = fraction(key, shape, dtype, false);
  if (is_number(low, 0) && is_number(high, 1)) return unit;
  const Value from = low.astype(dtype), to = high.astype(dtype);
  // The span of two finite bounds may overflow, but half of it cannot.
  const Value halves = isinf(to - from);
  const Value down = where(halves, 0.5, 1).astype(dtype), up = where(halves, 2, 1).astype(dtype);
  const Value drawn = (from * down + unit * (to * down - from * down)) * up;
  // Rounding can reach the upper bound.
  return where(drawn == to, nextafter(to, from), drawn);
}

Value bernoulli(const Value& key, const Value& p, const Shape& shape) {
  require_covered(key, shape, {p});
  return check(uniform(key, shape) < p, (p >= 0) & (p <= 1), "bernoulli needs p from 0 to 1");
}

Value normal(const Value& key, const Shape& shape, DType dtype) {
  return ndtri(fraction(key, shape, computes_in(dtype), true)).astype(dtype);
}

Value randint(const Value& key, const Shape& shape, const Value& low, const Value& high,
              DType dtype) {
  if (!is_integer(dtype) || !is_integer(low.dtype()) || !is_integer(high.dtype())) {
    fail(ErrorKind::Type, "randint needs integer bounds and an integer dtype");
  }
  require_covered(key, shape, {low, high});
  const Value first = low.astype(DType::U64);
  const Value span = check(high.astype(DType::U64) - first, low < high, "randint needs low < high");
  return check((first + below(key, shape, span)).astype(dtype),
               (low >= high) | holds_range(dtype, low, high),
               "the bounds of randint are out of range for " + std::string(name_of(dtype)));
}

}  // namespace kiln::random
