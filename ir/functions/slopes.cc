#include "ir/functions/slopes.h"

#include <cmath>
#include <numbers>

#include "base/dtypes.h"
#include "ir/functions/elementary.h"
#include "ir/functions/polynomial.h"
#include "ir/functions/special.h"
#include "kiln/ops.h"

namespace kiln::ir {
namespace {

using Real = long double;
using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr Real kPi = std::numbers::pi_v<Real>;
// The gamma family's recurrence takes this many steps up, to where its asymptotic series hold.
constexpr int kSteps = 8;
// From here on, a scaled Bessel function's derivative is fitted. Its recurrence cancels.
constexpr double kBesselTail = 8;

// The nth derivative is (-2)^n n! J(n), where J(n) is exp(x^2) times the nth integral of erfc.
Real exact_erfcx_derivative(int order, Real x) {
  const Real j0 = exact_erfcx(x);
  Real j1 = 1 / std::sqrt(kPi) - x * j0, j2 = (j0 - 2 * x * j1) / 4;
  if (x > 1) {
    Real ratio = 0;  // J(n) / J(n - 1), by its continued fraction.
    for (int n = 1000; n >= 2; --n) ratio = 1 / (2 * x + 2 * (n + 1) * ratio);
    j1 = j0 / (2 * x + 4 * ratio);
    j2 = j1 * ratio;
  }
  return order == 1 ? -2 * j1 : 8 * j2;
}

// x^1.5 times the derivative of exp(-x) I(order, x).
Real exact_scaled_bessel_slope(int order, Real x) {
  Real sum = 0;
  if (x > 25) {
    Real term = 1;
    for (int k = 1; k < 50; ++k) {
      sum -= (k - 0.5L) * term;
      term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x);
    }
    return sum / std::sqrt(2 * kPi);
  }
  // Bessel's integral. The midpoint rule converges geometrically on a periodic function.
  constexpr int kPoints = 64;
  for (int k = 0; k < kPoints; ++k) {
    const Real angle = kPi * (k + 0.5L) / kPoints, rate = -2 * std::pow(std::sin(angle / 2), 2);
    sum += rate * std::exp(x * rate) * std::cos(order * angle);
  }
  return sum / kPoints * x * std::sqrt(x);
}

// i1(x) / x, or the same of i1e, in a form whose derivatives do not cancel near zero.
Value bessel_ratio(const Value& x, bool scaled) {
  std::vector<double> taylor{0.5};
  for (int k = 1; k < 13; ++k) taylor.push_back(taylor.back() / (k * (k + 1)));
  const Value near = polynomial(taylor, 0.25 * x * x);
  return where(fabs(x) < 2, scaled ? near * exp(-fabs(x)) : near, (scaled ? i1e(x) : i1(x)) / x);
}

size_t series_terms(const Value& x) {
  return by_precision<size_t>(x.dtype(), 4, std::size(kBernoulli));
}

}  // namespace

Value erfcx_derivative(int order, const Value& x) {
  const auto fit_of = [](int n) {
    return RationalFit(
        [n](Real t) { return std::pow(t + 1, n + 1) * exact_erfcx_derivative(n, t); }, 0, kInfinity,
        4);
  };
  static const RationalFit kFits[] = {fit_of(1), fit_of(2)};
  const Value f = erfcx(x), inverse = 1 / (x + 1);
  const Value right = kFits[order - 1](minimum(x, 1e30)) * inverse * inverse;
  if (order == 1) return where(x < 0, 2 * (x * f - inv_sqrtpi), right);
  return where(x < 0, 2 * (f + x * pointwise("erfcx_slope", {x})), right * inverse);
}

// The tail's probability stands in for exp(-z^2 / 2), which would magnify the rounding of z.
Value ndtri_slope(const Value& p) {
  const Value tail = minimum(p, 1 - p);
  return where(tail == 0, kInfinity,
               erfcx(fabs(ndtri(p)) * (1 / sqrt2)) * (1 / (sqrt2 * inv_sqrtpi)) / tail);
}

Value log_ndtr_curvature(const Value& x, const Value& slope) {
  const Value u = x * (-1 / sqrt2);
  return slope * where(x < 0, pointwise("erfcx_slope", {u}) / erfcx(u) * (1 / sqrt2), -(x + slope));
}

// The terms have one sign, so the derivatives of this formula are accurate too.
Value trigamma_slope(const Value& x) {
  const Value z = where(x < 0, 1 - x, x), inverse = 1 / (z + kSteps), square = inverse * inverse;
  std::vector<double> series(series_terms(x));
  for (size_t k = 0; k < series.size(); ++k) {
    series[k] = static_cast<double>(kBernoulli[k] * static_cast<Real>(2 * k + 3));
  }
  Value total = square * (1 + inverse + square * polynomial(series, square));
  for (int k = kSteps - 1; k >= 0; --k) {
    const Value step = 1 / (z + k);
    total = total + 2 * step * step * step;
  }
  const Value angle = pi * (x - rint(x)), pole = pi / sin(angle);
  return -where(x < 0, total + 2 * cos(angle) * pole * pole * pole, total);
}

// Each term of digamma's recurrence and series is differenced by hand, which leaves a factor y.
Value betaln_slope(const Value& x, const Value& y) {
  const Value u = 1 / (x + kSteps), v = 1 / (x + kSteps + y);
  // The series in u^2, and its divided difference between u^2 and v^2, by Horner's rule.
  Value series = zeros_like(x), divided = series;
  for (size_t k = series_terms(x); k > 0; --k) {
    series = series * (u * u) + static_cast<double>(kBernoulli[k - 1] / static_cast<Real>(2 * k));
    divided = divided * (v * v) + series;
  }
  Value total = log1p(y * u) + y * v * u * (0.5 + (u + v) * divided);
  for (int k = kSteps - 1; k >= 0; --k) total = total + y / (x + k + y) / (x + k);
  return where((x > 0) & (y > 0), -total, digamma(x) - digamma(x + y));
}

Value i1_slope(const Value& x) { return i0(x) - bessel_ratio(x, false); }

Value scaled_bessel_slope(int order, const Value& x) {
  static const Fit kTails[] = {
      {[](Real t) { return exact_scaled_bessel_slope(0, 1 / t); }, 0, 1 / kBesselTail},
      {[](Real t) { return exact_scaled_bessel_slope(1, 1 / t); }, 0, 1 / kBesselTail}};
  const Value size = fabs(x), far = kTails[order](1 / size) / size / sqrt(size);
  if (order == 0) return where(size < kBesselTail, i1e(x) - sign(x) * i0e(x), sign(x) * far);
  return where(size < kBesselTail, i0e(x) - sign(x) * i1e(x) - bessel_ratio(x, true), far);
}

}  // namespace kiln::ir
