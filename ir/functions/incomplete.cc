// The incomplete gamma and beta functions: a power factor times a continued fraction, in float64.
#include <numbers>

#include "ir/functions/elementary.h"
#include "ir/functions/special.h"
#include "kiln/ops.h"

namespace kiln::ir {
namespace {

constexpr double kTolerance = 0x1p-51;
constexpr int kMaxSteps = 200'000;

// d(2m + 1) if `odd`, or else d(2m + 2), as a function of one parameter.
using Term = std::function<Value(const Value& parameter, const Value& m, bool odd)>;

// 1 / (1 + d(1) / (1 + d(2) / ...)), and if `with_slope` its derivative in `parameter`. NaN where
// it does not converge. Only the `wanted` elements are waited for.
Values continued_fraction(const Term& term, const Value& parameter, const Value& wanted,
                          bool with_slope) {
  // Two successive numerators and denominators, the newer denominator kept at 1; then their slopes.
  enum : uint8_t { Step, Active, OldTop, Top, OldBottom, Bottom, Count };
  constexpr int kSlope = Count - OldTop;
  const Value zero = zeros_like(parameter), one = ones_like(parameter);
  Values initial{parameter.graph().zeros({}), wanted, zero, one, one, one};
  if (with_slope) initial.insert(initial.end(), kSlope, zero);

  const auto advance = [&](const Values& before) {
    Values now = before;
    for (const bool odd : {true, false}) {
      const auto term_of = [&](const Value& at) { return term(at, before[Step], odd); };
      const Value d = term_of(parameter),
                  d_slope = with_slope ? slope(term_of, parameter) : Value();
      for (const int old : {OldTop, OldBottom}) {
        if (with_slope) {
          const int i = old + kSlope;
          now[i] = std::exchange(now[i + 1], now[i + 1] + d * now[i] + d_slope * now[old]);
        }
        now[old] = std::exchange(now[old + 1], now[old + 1] + d * now[old]);
      }
    }
    const Value scale = now[Bottom];
    const Value growth = with_slope ? now[Bottom + kSlope] / scale : Value();
    for (size_t i = OldTop; i < now.size(); ++i) {
      now[i] = i < Count ? now[i] / scale : now[i] / scale - growth * now[i - kSlope];
    }
    Value moved = fabs(now[Top] - before[Top]) > kTolerance * fabs(now[Top]);
    if (with_slope) {
      const Value change = fabs(now[Top + kSlope] - before[Top + kSlope]);
      moved = moved | (change > 16 * kTolerance * (fabs(now[Top + kSlope]) + fabs(now[Top])));
    }
    // An element stops when it has converged, so that it does not depend on its neighbours.
    for (size_t i = OldTop; i < now.size(); ++i) now[i] = where(before[Active], now[i], before[i]);
    now[Step] = before[Step] + 1;
    now[Active] = before[Active] & moved;
    return now;
  };
  const Values last =
      while_loop([](const Values& now) { return any(now[Active]) & (now[Step] < kMaxSteps); },
                 advance, initial);
  return {where(last[Active], kNaN, last[Top]), with_slope ? last[Top + kSlope] : Value()};
}

// a * log(a / x) + x - a, which is small near x = a although its terms are not.
Value deviance(const Value& a, const Value& x) {
  const Value t = (x - a) / a;
  return where(fabs(t) < 0.5, a * (t - log1p(t)), x - a - a * (log(x) - log(a)));
}

}  // namespace

Value incomplete_gamma(const Value& narrow_a, const Value& narrow_x, Part part) {
  const Value a = narrow_a.astype(DType::F64), x = narrow_x.astype(DType::F64);
  const Value is_inside = (a > 0) & (x > 0) & isfinite(a) & isfinite(x);
  // The fraction is that of the smaller tail.
  const Value is_lower = x < maximum(a, 0.75);
  const Term term = [&](const Value& p, const Value& m, bool odd) {
    const Value lower = odd ? -(p + m) / (p + 2 * m) * x / (p + 2 * m + 1)
                            : (m + 1) / (p + 2 * m + 1) * x / (p + 2 * m + 2);
    return where(is_lower, lower, (odd ? m + 1 - p : m + 1) / x);
  };
  const Values fraction = continued_fraction(term, a, is_inside, part == Part::SlopeInA);
  const Value factor = sqrt(a / (2 * std::numbers::pi)) * exp(-deviance(a, x) - stirling_error(a)) /
                       where(is_lower, a, x);
  const Value tail = factor * fraction[0];
  const Value is_invalid = ~((a >= 0) & (x >= 0)) | (a == x);
  Value inside, edge = 0;
  if (part == Part::SlopeInA) {
    const Value rise = tail * (log(x) - digamma(where(is_lower, a + 1, a))) + factor * fraction[1];
    inside = where(is_lower, rise, -rise);
  } else {
    inside = where(is_lower == (part == Part::Lower), tail, 1 - tail);
    edge = ((a < x) == (part == Part::Lower)).astype(DType::F64);
  }
  return where(is_inside, inside, where(is_invalid, kNaN, edge)).astype(narrow_a.dtype());
}

Value incomplete_beta(const Value& narrow_a, const Value& narrow_b, const Value& narrow_x,
                      Part part) {
  const Value a = narrow_a.astype(DType::F64), b = narrow_b.astype(DType::F64);
  const Value x = narrow_x.astype(DType::F64), total = a + b;
  const Value is_valid = (a > 0) & (b > 0) & isfinite(total) & (x >= 0) & (x <= 1);
  const Value is_inside = is_valid & (x > 0) & (x < 1);
  // Past the bulk of the distribution, I(a, b, x) is 1 - I(b, a, 1 - x).
  const Value is_lower = x < (a + 1) / (total + 2);
  const bool in_b = part == Part::SlopeInB;
  const Term term = [&](const Value& parameter, const Value& m, bool odd) {
    const Value &first = in_b ? a : parameter, &second = in_b ? parameter : b;
    const Value p = where(is_lower, first, second), q = where(is_lower, second, first);
    const Value d = odd ? -(p + m) / (p + 2 * m) * (p + q + m) / (p + 2 * m + 1)
                        : (m + 1) / (p + 2 * m + 1) * (q - m - 1) / (p + 2 * m + 2);
    return d * where(is_lower, x, 1 - x);
  };
  const Values fraction = continued_fraction(term, in_b ? b : a, is_inside, part != Part::Lower);
  const Value exponent = stirling_error(total) - stirling_error(a) - stirling_error(b) -
                         deviance(a, total * x) - deviance(b, total * (1 - x));
  const Value factor =
      sqrt(a / total * b / (2 * std::numbers::pi)) * exp(exponent) / where(is_lower, a, b);
  const Value tail = factor * fraction[0];
  Value inside = where(is_lower, tail, 1 - tail), edge = x;
  if (part != Part::Lower) {
    const Value& own = in_b ? b : a;
    const Value rate = (in_b ? log1p(-x) : log(x)) + digamma(total) -
                       digamma(where(is_lower != in_b, own + 1, own));
    const Value rise = tail * rate + factor * fraction[1];
    inside = where(is_lower, rise, -rise);
    edge = 0;
  }
  return where(is_inside, inside, where(is_valid, edge, kNaN)).astype(narrow_a.dtype());
}

// The exponents of the densities cancel, so they too work in float64. At an end of the range the
// logarithm is infinite, and only the power has derivatives.
Value gamma_density(const Value& narrow_a, const Value& narrow_x) {
  const Value a = narrow_a.astype(DType::F64), x = narrow_x.astype(DType::F64);
  const Value rest = -x - gammaln(a);
  const Value density = where(x == 0, power(x, a - 1) * exp(rest), exp(xlogy(a - 1, x) + rest));
  return where(isinf(x), 0, density).astype(narrow_a.dtype());
}

Value beta_density(const Value& narrow_a, const Value& narrow_b, const Value& narrow_x) {
  const Value a = narrow_a.astype(DType::F64), b = narrow_b.astype(DType::F64);
  const Value x = narrow_x.astype(DType::F64), scale = betaln(a, b);
  const Value powers = power(x, a - 1) * power(1 - x, b - 1);
  const Value at_end = powers * exp(minimum(-scale, 700));
  return where((x == 0) | (x == 1), at_end, exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - scale))
      .astype(narrow_a.dtype());
}

}  // namespace kiln::ir
