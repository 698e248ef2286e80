// The longer expansions and derivatives of NumPy's functions. The operands share a dtype and shape.
#pragma once

#include <functional>
#include <limits>

#include "ir/pointwise.h"
#include "kiln/graph.h"

namespace kiln::ir {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct Division {
  Value quotient, remainder;
};
Division expand_divmod(const Value& x, const Value& y);
Value expand_fmod(const Value& x, const Value& y);
Value expand_gcd(const Value& x, const Value& y);
Value expand_shift(Function shift, const Value& x, const Value& count);
Value expand_sign(const Value& x);
Value expand_power(const Value& x, const Value& y);
Value next_half(const Value& x, const Value& toward);  // `nextafter` for halves.
// The Threefry-2x32 block cipher, of 20 rounds, on 64-bit integers: the low word comes first.
Value expand_threefry(const Value& key, const Value& counter);

// The derivative of x ** y in x.
Value power_slope(const Value& x, const Value& y);
// power * log(x), where a power of x that is zero outweighs an infinite logarithm.
Value times_log(const Value& power, const Value& x);
// x - y, but zero between equal infinities.
Value gap(const Value& x, const Value& y);
// The derivative of a pointwise formula, by differentiating its parts.
Value slope(const std::function<Value(const Value&)>& formula, const Value& x);

}  // namespace kiln::ir
