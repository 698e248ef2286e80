#include "ir/functions/special.h"

#include <cmath>
#include <numbers>

#include "base/dtypes.h"
#include "ir/functions/elementary.h"
#include "ir/functions/polynomial.h"
#include "kiln/ops.h"

namespace kiln::ir {
namespace {

using Real = long double;

constexpr Real kPi = std::numbers::pi_v<Real>;
constexpr double kHalfLogTwoPi = 0.91893853320467274178;
// Digamma's positive root is their sum.
constexpr double kDigammaRoot = 1.4616321449683622, kDigammaRootRest = 9.549995429965697e-17;
constexpr double kLarge = 8;  // From here up, the asymptotic series hold.

// Of 1 / x ** (2k + order - 1) in the asymptotic series of the `order`th derivative of gammaln.
Real asymptotic_coefficient(int order, int k) {
  return kBernoulli[k - 1] / (order == 0 ? 2 * k * (2 * k - 1) : order == 1 ? 2 * k : 1);
}

Value asymptotic_series(int order, const Value& inverse) {
  std::vector<double> coefficients;
  for (int k = 1; k <= by_precision(inverse.dtype(), 3, 8 + order); ++k) {
    coefficients.push_back(static_cast<double>(asymptotic_coefficient(order, k)));
  }
  return polynomial(coefficients, inverse * inverse);
}

// Digamma for order 1, trigamma for order 2.
Real exact_polygamma(int order, Real z) {
  constexpr int kSteps = 12;
  const Real x = z + kSteps;
  Real sum = 0, series = 0;
  for (int i = kSteps - 1; i >= 0; --i) sum += std::pow(-1 / (z + i), order);
  for (int k = std::ssize(kBernoulli); k > 0; --k) {
    series = (series + asymptotic_coefficient(order, k)) / (x * x);
  }
  return sum + (order == 1 ? std::log(x) - 0.5L / x - series : (1 + 0.5L / x + series) / x);
}

// How the gamma family sees its argument. Below 1 it steps up, and below 0 it reflects.
struct GammaArgument {
  explicit GammaArgument(const Value& x)
      : size(fabs(x)),
        is_small(size < 1),
        stepped(where(is_small, size + 1, size)),
        inverse(1 / size),
        fraction(x - rint(x)) {}

  // stepped - root, rounded once.
  Value minus(double root) const { return size - where(is_small, full_like(size, root - 1), root); }

  Value size, is_small, stepped, inverse, fraction;
};

RationalFit fit_below_large(const std::function<Real(Real)>& function) {
  return {function, 1, kLarge, 2.828125};
}

// sin(pi * r) / pi, for r up to one half.
Value scaled_sine(const Value& r) {
  static const Fit kFit([](Real s) { return std::sin(kPi * std::sqrt(s)) / (kPi * std::sqrt(s)); },
                        0, 0.25);
  return r * kFit(r * r);
}

Value positive_erfcx(const Value& x) {
  static const RationalFit kFit([](Real t) { return (t + 0.5L) * exact_erfcx(t); }, 0, kInfinity,
                                4);
  return kFit(minimum(x, 1e30)) / (x + 0.5);
}

// exp(scale * x * x), without the rounding of the square. `scale` is a signed power of two.
Value exp_square(const Value& x, double scale) {
  const Value size = minimum(fabs(x), 40), coarse = rint(size * 64) / 64;
  return exp(scale * coarse * coarse) * exp(scale * (size - coarse) * (size + coarse));
}

// erfinv(x) / x, where w = -log(1 - x * x).
Real exact_inverse_erf(Real w) {
  const Real x = std::sqrt(-std::expm1(-w));
  Real y = std::sqrt(w);
  for (int step = 0; step < 8; ++step) {
    const Real slope = 2 / std::sqrt(kPi);
    y += w < 1 ? (x - std::erf(y)) * std::exp(y * y) / slope
               : (std::log(exact_erfcx(y) * (1 + x)) + w - y * y) * exact_erfcx(y) / slope;
  }
  return y / x;
}

// sqrt(x) * exp(-x) * I(order, x).
Real exact_scaled_bessel(int order, Real x) {
  Real sum = 0, term = 1;
  if (x > 25) {
    for (int k = 1; k < 50; ++k) {
      sum += term;
      term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x);
    }
    return sum / std::sqrt(2 * kPi);
  }
  for (int k = 1; k < 70; ++k) {
    sum += term;
    term *= x * x / (4 * k * (k + order));
  }
  return sum * (order == 0 ? 1 : x / 2) * std::sqrt(x) * std::exp(-x);
}

}  // namespace

Value expand_gammaln(const Value& x) {
  static const RationalFit kFit =
      fit_below_large([](Real z) { return std::log(std::tgamma(z)) / ((z - 1) * (z - 2)); });
  const GammaArgument a(x);
  const Value logarithm = log(a.size);
  const Value near = a.minus(1) * a.minus(2) * kFit(a.stepped) - where(a.is_small, logarithm, 0);
  const Value far = (a.size - 0.5) * (logarithm - 1) +
                    (kHalfLogTwoPi - 0.5 + a.inverse * asymptotic_series(0, a.inverse));
  const Value positive = where(a.size < kLarge, near, far);
  const Value reflected = -(log(fabs(scaled_sine(a.fraction))) + logarithm + positive);
  return where(x < 0, where((a.fraction != 0) & (x > -kInfinity), reflected, kInfinity), positive);
}

Value expand_digamma(const Value& x) {
  static const RationalFit kFit = fit_below_large(
      [](Real z) { return exact_polygamma(1, z) / (z - kDigammaRoot - kDigammaRootRest); });
  const GammaArgument a(x);
  const double root =
      by_precision<double>(x.dtype(), static_cast<float>(kDigammaRoot), kDigammaRoot);
  const Value near = (a.minus(root) - (kDigammaRoot - root + kDigammaRootRest)) * kFit(a.stepped);
  const Value far = log(a.size) - a.inverse * (0.5 + a.inverse * asymptotic_series(1, a.inverse));
  const Value stepped = where(a.size < kLarge, near, far);
  const Value cotangent =
      std::numbers::pi * scaled_sine(0.5 - fabs(a.fraction)) / scaled_sine(a.fraction);
  const Value reflected = stepped + where(a.is_small, 0, a.inverse) - cotangent;
  return where(x < 0, where(a.fraction == 0, kNaN, reflected),
               stepped - where(a.is_small, copysign(a.inverse, x), 0));
}

Value expand_trigamma(const Value& x) {
  static const RationalFit kFit = fit_below_large([](Real z) { return z * exact_polygamma(2, z); });
  const GammaArgument a(x);
  const Value square = a.inverse * a.inverse;
  const Value far = a.inverse + square * (0.5 + a.inverse * asymptotic_series(2, a.inverse));
  const Value stepped = where(a.size < kLarge, kFit(a.stepped) / a.stepped, far);
  const Value sine = scaled_sine(a.fraction);
  return where(x < 0, 1 / (sine * sine) - (stepped - where(a.is_small, 0, square)),
               stepped + where(a.is_small, square, 0));
}

Value stirling_error(const Value& x) {
  const Value inverse = 1 / x;
  return where(x < kLarge, gammaln(x) - ((x - 0.5) * log(x) - x + kHalfLogTwoPi),
               inverse * asymptotic_series(0, inverse));
}

Value expand_betaln(const Value& a, const Value& b) {
  const Value small = minimum(a, b), large = maximum(a, b), total = a + b;
  // gammaln(large) - gammaln(total), with the leading terms cancelled by hand.
  const Value difference = small * (1 - log(total)) - (large - 0.5) * log1p(small / large) +
                           (stirling_error(large) - stirling_error(total));
  const Value both_large = kHalfLogTwoPi - 0.5 * log(small) + small * log(small / total) -
                           (large - 0.5) * log1p(small / large) +
                           (stirling_error(small) + stirling_error(large) - stirling_error(total));
  const Value is_plain = (large < kLarge) | (small <= 0);
  return where(small >= kLarge, both_large,
               gammaln(small) + where(is_plain, gammaln(large) - gammaln(total), difference));
}

Real exact_erfcx(Real x) {
  if (x < 3) return std::exp(x * x) * std::erfc(x);
  Real fraction = x;
  for (int k = 100; k > 0; --k) fraction = x + k / (2 * fraction);
  return 1 / (std::sqrt(kPi) * fraction);
}

Value expand_erfcx(const Value& x) {
  const Value positive = positive_erfcx(fabs(x));
  return where(x < 0, 2 * exp_square(x, 1) - positive, positive);
}

Value expand_log_ndtr(const Value& x) {
  const Value half = 0.5 * positive_erfcx(fabs(x * (-1 / std::numbers::sqrt2)));
  return where(x < 0, log(half) - 0.5 * x * x, log1p(-half * exp_square(x, -0.5)));
}

Value inverse_erf(const Value& x, const Value& complement) {
  static const Fit kCentre(exact_inverse_erf, 0, 6.25);
  static const RationalFit kTail([](Real s) { return exact_inverse_erf(s * s) / s; }, 2.5, 27.5, 8);
  const Value w = -log(complement), root = sqrt(w);
  return x * where(w < 6.25, kCentre(w), root * kTail(minimum(root, 27.5)));
}

Value expand_bessel(int order, const Value& x, bool scaled) {
  static const Fit kTails[] = {
      {[](Real t) { return exact_scaled_bessel(0, 1 / t); }, 0, 1 / kLarge},
      {[](Real t) { return exact_scaled_bessel(1, 1 / t); }, 0, 1 / kLarge}};
  std::vector<double> taylor{1};
  for (int k = 1; k < by_precision(x.dtype(), 15, 23); ++k) {
    taylor.push_back(taylor.back() / (k * (k + order)));
  }
  const Value size = fabs(x);
  Value near = polynomial(taylor, 0.25 * x * x), far = kTails[order](1 / size) / sqrt(size);
  if (order == 1) near = near * (0.5 * size);
  if (scaled) {
    near = near * exp(-size);
  } else {
    const Value half = exp(0.5 * size);  // The whole would overflow before the result does.
    far = where(isinf(half), half, far * half * half);
  }
  const Value magnitude = where(size < kLarge, near, far);
  return order == 0 ? magnitude : copysign(magnitude, x);
}

}  // namespace kiln::ir
