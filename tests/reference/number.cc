#include "tests/reference/number.h"

#include <algorithm>
#include <cmath>

#include "base/dispatch.h"

namespace kiln::reference {
namespace {

using ir::Reduction;

struct Format {
  Real epsilon, tiny, normal, largest;
};

template <typename T>
constexpr Format kFormat = {std::numeric_limits<T>::epsilon(), std::numeric_limits<T>::denorm_min(),
                            std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};

const Format& format_of(DType dtype) {
  static constexpr Format kHalf = {0x1p-10L, 0x1p-24L, 0x1p-14L, 65504};
  static constexpr Format kBrain = {0x1p-7L, 0x1p-133L, 0x1p-126L, 0x1.FEp127L};
  if (is_half(dtype)) return dtype == DType::F16 ? kHalf : kBrain;
  return dtype == DType::F32 ? kFormat<float> : kFormat<double>;
}

bool before(Real left, Real right) {
  return left < right || (left == right && std::signbit(left) && !std::signbit(right));
}

Real magnitude_of(const Number& number) {
  return std::max(std::abs(number.low), std::abs(number.high));
}

bool is_integral(const Number& number) {
  return number.low == number.high && number.low == std::rint(number.low);
}

Number unrounded_product(const Number& left, const Number& right) {
  Number product = left.value * right.value;
  if (left.is_exact() && right.is_exact()) return product;
  const bool meets_infinity = (left.spans_zero() && std::isinf(magnitude_of(right))) ||
                              (right.spans_zero() && std::isinf(magnitude_of(left)));
  if (meets_infinity || left.is_unknown() || right.is_unknown()) {
    return Number::unknown(product.value);
  }
  for (const Real a : {left.low, left.high}) {
    for (const Real b : {right.low, right.high}) product.include(a * b);
  }
  return product;
}

Real identity(Reduction reduction, DType dtype) {
  if (reduction == Reduction::Product) return 1;
  if (reduction != Reduction::Minimum && reduction != Reduction::Maximum) return 0;
  const bool top = reduction == Reduction::Minimum;
  if (is_float(dtype)) return top ? kInfinity : -kInfinity;
  return dispatch(dtype, [&]<typename T>() -> Real {
    return top ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest();
  });
}

}  // namespace

Number Number::unknown(Real nominal) {
  Number number = nominal;
  number.low = -kInfinity;
  number.high = kInfinity;
  return number;
}

bool Number::is_exact() const { return !before(low, high); }

bool Number::allows(Real actual) const {
  if (is_unknown()) return true;
  if (std::isnan(low) || std::isnan(actual)) return std::isnan(low) && std::isnan(actual);
  return !before(actual, low) && !before(high, actual);
}

void Number::include(const Number& other) {
  if (std::isnan(low) != std::isnan(other.low)) {
    *this = unknown(value);
    return;
  }
  if (before(other.low, low)) low = other.low;
  if (before(high, other.high)) high = other.high;
}

void forget(std::span<Number> numbers) {
  for (Number& number : numbers) number = Number::unknown(number.value);
}

Real round_to(DType dtype, Real value) {
  if (is_half(dtype) && std::isfinite(value) && value != 0) {
    const Format& format = format_of(dtype);
    const Real unit = std::max(std::ldexp(format.epsilon, std::ilogb(value)), format.tiny);
    const Real rounded = std::rint(value / unit) * unit;
    return std::abs(rounded) > format.largest ? value * kInfinity : rounded;
  }
  if (dtype == DType::F32) return static_cast<float>(value);
  return dtype == DType::F64 ? static_cast<double>(value) : value;
}

uint64_t bits_of_integer(Real value) {
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

Real wrap_to(DType dtype, uint64_t bits) {
  return dispatch(dtype, [&]<typename T>() -> Real { return static_cast<T>(bits); });
}

Number widen(Number number, DType dtype, Real ulps) {
  const Format& format = format_of(dtype);
  const auto slack = [&](Real bound) {
    return std::isinf(bound) ? 0 : ulps * std::max(std::abs(bound) * format.epsilon, format.tiny);
  };
  number.value = round_to(dtype, number.value);
  number.low = round_to(dtype, number.low - slack(number.low));
  number.high = round_to(dtype, number.high + slack(number.high));
  return number;
}

Accumulator::Accumulator(Reduction reduction, DType dtype)
    : reduction_(reduction),
      dtype_(dtype),
      total_(identity(reduction, dtype)),
      largest_(reduction == Reduction::Product ? 1 : 0) {}

void Accumulator::add(const Number& term) {
  if (reduction_ == Reduction::Assign) {
    total_ = term;
    return;
  }
  const bool is_lost = total_.is_unknown() || term.is_unknown();
  if (reduction_ == Reduction::Minimum || reduction_ == Reduction::Maximum) {
    const auto pick = [&](Real old, Real next) {
      const bool is_better = reduction_ == Reduction::Minimum ? next < old : next > old;
      return std::isnan(next) || is_better ? next : old;
    };
    const bool zeros_meet = total_.spans_zero() && term.spans_zero();
    Number best = pick(total_.value, term.value);
    best.low = pick(total_.low, term.low);
    best.high = pick(total_.high, term.high);
    if (zeros_meet && is_float(dtype_)) {  // Either zero may win.
      best.include(-0.0L);
      best.include(0.0L);
    }
    total_ = best;
  } else if (!is_float(dtype_)) {
    add_integer(term);
  } else if (reduction_ == Reduction::Sum) {
    add_to_sum(term);
  } else {
    add_to_product(term);
  }
  if (is_lost) total_ = Number::unknown(total_.value);
}

void Accumulator::add_product(const Number& left, const Number& right) {
  if (is_float(dtype_)) {
    has_products_ = true;
    add(unrounded_product(left, right));
    return;
  }
  const Real product = wrap_to(dtype_, bits_of_integer(left.value) * bits_of_integer(right.value));
  add(left.is_exact() && right.is_exact() ? product : Number::unknown(product));
}

void Accumulator::add_integer(const Number& term) {
  const uint64_t left = bits_of_integer(total_.value);
  const uint64_t right = bits_of_integer(term.value);
  const Real total = wrap_to(dtype_, reduction_ == Reduction::Sum ? left + right : left * right);
  total_ = term.is_exact() ? total : Number::unknown(total);
}

void Accumulator::add_to_sum(const Number& term) {
  total_.value += term.value;
  total_.low += term.low;
  total_.high += term.high;
  if (std::isnan(term.low) || (std::isinf(term.low) && term.is_exact())) return;
  largest_ += magnitude_of(term);
  integral_ = integral_ && is_integral(term);
  if (magnitude_of(term) != 0) ++roundings_;
}

void Accumulator::add_to_product(const Number& term) {
  total_ = unrounded_product(total_, term);
  ++roundings_;
  integral_ = integral_ && is_integral(term);
  if (term.low == term.high ? term.low == 0 || std::isinf(term.low) : std::isnan(term.low)) return;
  largest_ *= std::max<Real>(magnitude_of(term), 1);
  smallest_ *= term.spans_zero() ? 0 : std::min<Real>({std::abs(term.low), std::abs(term.high), 1});
}

// Higham's bound: n roundings change a term by a factor within n u / (1 - n u) of one.
Number Accumulator::bound_rounding(Real magnitude) const {
  const Format& format = format_of(dtype_);
  const Real unit = (format.epsilon + std::numeric_limits<Real>::epsilon()) / 2;
  const Real count = std::max<Real>(static_cast<Real>(roundings_) + (has_products_ ? 1 : 0), 0);
  const Real growth = count * unit / (1 - count * unit);
  if (count * unit > 0.5L || largest_ * (1 + growth) > format.largest) {
    return Number::unknown(round_to(dtype_, total_.value));  // Some order may overflow.
  }
  const bool is_exact = integral_ && largest_ <= 2 / format.epsilon;
  const Real underflow = has_products_ ? count * format.tiny : 0;
  const Real slack = is_exact || !std::isfinite(magnitude) ? 0 : growth * magnitude + underflow;
  Number result = round_to(dtype_, total_.value);
  result.low = round_to(dtype_, total_.low - slack);
  result.high = slack == 0 ? total_.high : round_to(dtype_, total_.high + slack);
  return result;
}

Number Accumulator::result() const {
  const bool is_sum = reduction_ == Reduction::Sum;
  if (!is_float(dtype_) || (!is_sum && reduction_ != Reduction::Product)) return total_;
  if (total_.is_unknown() || smallest_ < 2 * format_of(dtype_).normal) {
    return Number::unknown(round_to(dtype_, total_.value));
  }
  Number result = bound_rounding(is_sum ? largest_ : magnitude_of(total_));
  if (is_sum && result.spans_zero()) {  // A sum may start from +0, or from its first term.
    result.include(-0.0L);
    result.include(0.0L);
  }
  return result;
}

}  // namespace kiln::reference
