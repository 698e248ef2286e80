// The branch cuts and the special values are C's, as NumPy's are. The inverse functions follow
// Kahan's "Branch Cuts for Complex Elementary Functions".
#include "ir/functions/complex.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <numbers>

#include "base/dtypes.h"
#include "ir/functions/elementary.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

double largest(const Value& x) { return by_precision<double>(x.dtype(), FLT_MAX, DBL_MAX); }
double epsilon(const Value& x) { return by_precision<double>(x.dtype(), FLT_EPSILON, DBL_EPSILON); }
// Beyond this, exp(x) may overflow where its product with a sine does not.
double exp_limit(const Value& x) { return by_precision(x.dtype(), 88.0, 709.0); }
Value number_like(const Value& x, double number) { return Value(number).astype(x.dtype()); }

Complex select(const Value& condition, const Complex& z, const Complex& w) {
  return {where(condition, z.re, w.re), where(condition, z.im, w.im)};
}
Complex swapped(const Complex& z) { return {z.im, z.re}; }
Complex scaled(const Complex& z, double factor) { return {z.re * factor, z.im * factor}; }
Complex one_like(const Complex& z) { return {ones_like(z.re), zeros_like(z.re)}; }
Value reach(const Complex& z) { return maximum(fabs(z.re), fabs(z.im)); }
// So large that 1 is nothing beside it.
Value is_huge(const Complex& z) { return fmax(fabs(z.re), fabs(z.im)) > 1 / epsilon(z.re); }

Complex times(const Complex& z, const Complex& w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

// Smith's method, on halves of the operands if a sum of two parts could overflow.
Complex over(const Complex& z, const Complex& w) {
  const Value is_large = maximum(reach(z), reach(w)) > largest(z.re) / 2;
  const Value scale = where(is_large, number_like(z.re, 0.5), 1),
              is_flat = fabs(w.re) >= fabs(w.im);
  const Value a = z.re * scale, b = z.im * scale;
  const Value big = where(is_flat, w.re, w.im) * scale, small = where(is_flat, w.im, w.re) * scale;
  const Value is_zero = (big == 0) & is_flat, ratio = where(is_zero, 0, small / big);
  const Value divisor = where(is_zero, 0, big + small * ratio);
  const Value a_share = where(is_zero, 0, a * ratio), b_share = where(is_zero, 0, b * ratio);
  return {where(is_flat, a + b_share, a_share + b) / divisor,
          where(is_flat, b - a_share, b_share - a) / divisor};
}

Complex exp_of(const Complex& z) {
  const auto& [x, y] = z;
  const Value is_large = x > exp_limit(x), first = exp(where(is_large, 0.5 * x, x));
  const Value second = where(is_large, first, 1), is_lost = isinf(x) & ~isfinite(y);
  return {where(is_lost, first, first * cos(y) * second),
          where(y == 0, y, where(is_lost & (x < 0), 0, first * sin(y) * second))};
}

Complex expm1_of(const Complex& z) {
  const Complex whole = exp_of(z);
  const Value near = expm1(z.re) * cos(z.im) - 2 * square(sin(0.5 * z.im));
  return {where(fabs(z.re) < 1, near, whole.re - 1), whole.im};
}

Value log_of_size(const Complex& z) {
  const Value big = reach(z), small = minimum(fabs(z.re), fabs(z.im));
  const Value is_near_one = (big >= 0.5) & (big <= 2);
  const Value excess = where(is_near_one, (big - 1) * (big + 1) + small * small,
                             where(small == 0, 0, square(small / big)));
  return where(isinf(z.re) | isinf(z.im), kInfinity,
               0.5 * log1p(excess) + where(is_near_one, 0, log(big)));
}

Complex log_of(const Complex& z) { return {log_of_size(z), arctan2(z.im, z.re)}; }

Complex log1p_of(const Complex& z) {
  const Complex whole = log_of({1 + z.re, z.im});
  return {where(reach(z) < 0.5, 0.5 * log1p(z.re * (2 + z.re) + z.im * z.im), whole.re), whole.im};
}

Complex sqrt_of(const Complex& z) {
  const auto& [x, y] = z;
  const Value is_large = fmax(fabs(x), fabs(y)) > 1, grow = number_like(x, 0x1p30);
  const Value before = where(is_large, 0.25, grow * grow), after = where(is_large, 2, 1 / grow);
  const Value big = after * sqrt(0.5 * (fabs(x * before) + hypot(x * before, y * before)));
  const Value small = where(big == 0, 0, fabs(y) / (2 * big));
  return {where(isinf(y), kInfinity, where(x < 0, small, big)),
          where(isinf(y), y, copysign(where(x < 0, big, small), y))};
}

// `hyperbolic` is sinh(x) or cosh(x). A zero factor outweighs an infinite one, or NaN.
Value times_wave(const Value& hyperbolic, const Value& x, const Value& wave) {
  const Value root = exp(0.5 * fabs(x)), unit = copysign(1, hyperbolic);
  return where((hyperbolic == 0) | (wave == 0), copysign(0, wave) * unit,
               where(fabs(x) > exp_limit(x), 0.5 * unit * root * wave * root, hyperbolic * wave));
}

Complex hyperbolic_of(const Complex& z, const Value& first, const Value& second) {
  return {where(isinf(z.re) & ~isfinite(z.im), first, times_wave(first, z.re, cos(z.im))),
          times_wave(second, z.re, sin(z.im))};
}
Complex sinh_of(const Complex& z) { return hyperbolic_of(z, sinh(z.re), cosh(z.re)); }
Complex cosh_of(const Complex& z) { return hyperbolic_of(z, cosh(z.re), sinh(z.re)); }

Complex tanh_of(const Complex& z) {
  const auto& [x, y] = z;
  const Value t = tan(y), slope = 1 + t * t, s = sinh(x), divisor = 1 + slope * s * s;
  const Value is_far = (fabs(x) > by_precision(x.dtype(), 11, 22)) & (isinf(x) | isfinite(y));
  const Value tail = where(isinf(x) & ~isfinite(y), 0, 4 * (t / slope) * exp(-2 * fabs(x)));
  return {where(x == 0, x, where(is_far, copysign(1, x), slope * sqrt(1 + s * s) * s / divisor)),
          where(y == 0, y, where(is_far, tail, t / divisor))};
}

// The arcsine, and the real part of the arccosine, whose imaginary part is its opposite's.
std::pair<Complex, Value> arcs_of(const Complex& z) {
  const auto& [x, y] = z;
  const Complex a = sqrt_of({1 - x, -y}), b = sqrt_of({1 + x, y});
  const Value is_far = is_huge(z);
  const Value height = where(is_far, log_of_size(z) + ln2, arcsinh(a.re * b.im - a.im * b.re));
  const Value sine = arctan2(x, where(is_far, fabs(y), a.re * b.re - a.im * b.im));
  const Value turn = arctan2(where(is_far, fabs(y), a.re), where(is_far, x, b.re));
  return {{where(x == 0, x, sine), copysign(height, y)},
          where(x == 0, pi / 2, where(is_far, turn, 2 * turn))};
}

Complex arccos_of(const Complex& z) {
  const auto [sine, angle] = arcs_of(z);
  return {angle, -sine.im};
}

Complex arccosh_of(const Complex& z) {
  const auto [sine, angle] = arcs_of(z);
  return {fabs(sine.im), copysign(angle, z.im)};
}

Complex arctanh_of(const Complex& z) {
  const Value x = fabs(z.re), y = z.im, is_far = is_huge(z), length = hypot(0.5 * x, 0.5 * y);
  const Value plain = where((x == 1) & (fabs(y) < epsilon(x)), 0.5 * (ln2 - log(fabs(y))),
                            0.25 * log1p(4 * x / (square(1 - x) + y * y)));
  const Value far = where(isinf(length), 0, 0.25 * x / length / length);
  return {copysign(where(x == 0, 0, where(is_far, far, plain)), z.re),
          where(isinf(y) | (is_far & ~isnan(x) & ~isnan(y)), copysign(pi / 2, y),
                0.5 * arctan2(2 * y, (1 - x) * (1 + x) - y * y))};
}

Complex whole_power(const Complex& z, int64_t exponent) {
  if (exponent < 0) return over(one_like(z), whole_power(z, -exponent));
  if (exponent <= 1) return exponent == 0 ? one_like(z) : z;
  const Complex root = whole_power(z, exponent / 2), even = times(root, root);
  return exponent % 2 == 0 ? even : times(even, z);
}

// The same steps for an exponent from 1 to `most` that is known only at run time.
Complex whole_power(const Complex& z, const Value& exponent, int most) {
  if (most == 1) return z;
  const Value half = floor(0.5 * exponent);
  const Complex root = whole_power(z, half, most / 2), even = times(root, root);
  return select(half == 0, z, select(2 * half == exponent, even, times(even, z)));
}

// Small whole exponents are multiplied out, as in NumPy, so that 1j ** 2 has no imaginary part.
Complex power_of(const Complex& z, const Complex& w) {
  constexpr int kMostFactors = 99;
  const std::optional<Scalar> re = uniform_value(w.re), im = uniform_value(w.im);
  const bool may_be_real = !im || im->real() == 0;
  const bool may_be_whole =
      !re || (std::abs(re->real()) <= kMostFactors && re->real() == std::trunc(re->real()));
  if (re && im && may_be_real) {
    if (re->real() == 0.5) return sqrt_of(z);
    if (may_be_whole) return whole_power(z, re->integer());
  }
  Complex power = exp_of(times(w, log_of(z)));
  if (may_be_real && may_be_whole) {
    const Complex product = whole_power(z, fabs(w.re), kMostFactors);
    power = select((w.im == 0) & (fabs(w.re) <= kMostFactors) & (floor(w.re) == w.re),
                   select(w.re < 0, over(one_like(z), product), product), power);
  }
  const Value at_zero = where(w.re > 0, zeros_like(z.re), kNaN);
  return select((w.re == 0) & (w.im == 0), one_like(z),
                select((z.re == 0) & (z.im == 0), {at_zero, at_zero}, power));
}

#define IS(...) \
  [](const Complex& z, [[maybe_unused]] const Complex& w) -> Complex { return __VA_ARGS__; }

const std::map<std::string_view, Complex (*)(const Complex&, const Complex&)>& formulas() {
  static const std::map<std::string_view, Complex (*)(const Complex&, const Complex&)> kFormulas = {
      {"add", IS({z.re + w.re, z.im + w.im})},
      {"subtract", IS({z.re - w.re, z.im - w.im})},
      {"negative", IS({-z.re, -z.im})},
      {"multiply", times},
      {"divide", over},
      {"reciprocal", IS(over(one_like(z), z))},
      {"power", power_of},
      {"sqrt", IS(sqrt_of(z))},
      {"exp", IS(exp_of(z))},
      {"exp2", IS(exp_of(scaled(z, ln2)))},
      {"expm1", IS(expm1_of(z))},
      {"log", IS(log_of(z))},
      {"log2", IS(scaled(log_of(z), 1 / ln2))},
      {"log10", IS(scaled(log_of(z), 1 / ln10))},
      {"log1p", IS(log1p_of(z))},
      {"sinh", IS(sinh_of(z))},
      {"cosh", IS(cosh_of(z))},
      {"tanh", IS(tanh_of(z))},
      // Exchanging the parts multiplies the conjugate by i.
      {"sin", IS(swapped(sinh_of(swapped(z))))},
      {"cos", IS(cosh_of({-z.im, z.re}))},
      {"tan", IS(swapped(tanh_of(swapped(z))))},
      {"arcsin", IS(arcs_of(z).first)},
      {"arccos", IS(arccos_of(z))},
      {"arctan", IS(swapped(arctanh_of(swapped(z))))},
      {"arcsinh", IS(swapped(arcs_of(swapped(z)).first))},
      {"arccosh", IS(arccosh_of(z))},
      {"arctanh", IS(arctanh_of(z))},
  };
  return kFormulas;
}

#undef IS

// By the real parts, and then by the imaginary ones.
Value precedes(const Value& z, const Value& w, bool or_equals) {
  const Value second = or_equals ? imag(z) <= imag(w) : imag(z) < imag(w);
  return ((real(z) < real(w)) & ~isnan(imag(z)) & ~isnan(imag(w))) |
         ((real(z) == real(w)) & second);
}

Value sign_of(const Value& z) {
  const Value is_infinite = isinf(real(z)) != isinf(imag(z));
  const Value scale = where(is_huge({real(z), imag(z)}), number_like(real(z), 0.5), 1);
  const auto bounded = [&](const Value& part) {
    return where(is_infinite, where(isinf(part), sign(part), 0), part * scale);
  };
  const Value x = bounded(real(z)), y = bounded(imag(z)), length = hypot(x, y);
  return complex(where(length == 0, 0, x / length), where(length == 0, 0, y / length));
}

}  // namespace

bool takes_complex(Function function) {
  constexpr std::string_view kOthers[] = {"real_part",     "imaginary_part",   "positive",
                                          "stop_gradient", "square",           "gap",
                                          "scaled_power",  "one_minus_square", "arctan_slope"};
  const std::string_view name = info(function).name;
  return formulas().contains(name) || std::ranges::count(kOthers, name) > 0;
}

bool has_formula_on_parts(Function function) { return formulas().contains(info(function).name); }

Complex evaluate_on_parts(Function function, const std::vector<Complex>& operands) {
  return formulas().at(info(function).name)(operands.front(), operands.back());
}

Value call_on_parts(Function function, const Values& operands) {
  const std::string_view name = info(function).name;
  const Value &z = operands.front(), &w = operands.back();
  const auto on = [&](Value (*part)(const Value&)) {
    return operands.size() == 1 ? call(function, {part(z)}) : call(function, {part(z), part(w)});
  };
  if (name == "equal" || name == "isfinite") return on(real) & on(imag);
  if (name == "not_equal" || name == "isnan" || name == "isinf") return on(real) | on(imag);
  if (name == "less" || name == "less_equal") return precedes(z, w, name == "less_equal");
  if (name == "greater" || name == "greater_equal") return precedes(w, z, name == "greater_equal");
  if (name == "minimum") return where(isnan(z) | precedes(z, w, true), z, w);
  if (name == "maximum") return where(isnan(z) | precedes(w, z, true), z, w);
  if (name == "fmin") return where(isnan(w) | precedes(z, w, true), z, w);
  if (name == "fmax") return where(isnan(w) | precedes(w, z, true), z, w);
  if (name == "rint") return complex(on(real), on(imag));
  if (name == "abs") return hypot(real(z), imag(z));
  return name == "sign" ? sign_of(z) : Value();
}

}  // namespace kiln::ir
