// Random numbers: element i of a draw is the Threefry cipher of the counter i under the key.
#include "base/fail.h"
#include "ir/primitives.h"

namespace kiln::random {
namespace {

// Counters that no draw reaches, so that new keys are independent of the numbers drawn.
constexpr uint64_t kSplitCounters = uint64_t{1} << 63;
constexpr uint64_t kFoldCounter = uint64_t{1} << 62;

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
  const int precision = (dtype == DType::F32 ? 24 : 53) - (centred ? 1 : 0);
  const Value top = bits(key, shape, DType::U64) >> (64 - precision);
  const Value whole = top.astype(dtype == DType::F32 ? DType::I32 : DType::I64).astype(dtype);
  return (centred ? whole + 0.5 : whole) / (int64_t{1} << precision);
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

Value uniform(const Value& key, const Shape& shape, DType dtype) {
  return fraction(key, shape, dtype, false);
}

Value normal(const Value& key, const Shape& shape, DType dtype) {
  return ndtri(fraction(key, shape, dtype, true));
}

Value randint(const Value& key, const Shape& shape, const Value& low, const Value& high,
              DType dtype) {
  if (!is_integer(dtype) || !is_integer(low.dtype()) || !is_integer(high.dtype())) {
    fail(ErrorKind::Type, "randint needs integer bounds and an integer dtype");
  }
  const Value first = low.astype(DType::U64);
  const Value span = check(high.astype(DType::U64) - first, low < high, "randint needs low < high");
  return broadcast_to(first + bits(key, shape, DType::U64) % span, shape).astype(dtype);
}

}  // namespace kiln::random
