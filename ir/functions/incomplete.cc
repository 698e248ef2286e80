// The incomplete gamma and beta functions: a power factor times a continued fraction, in float64.
#include <numbers>

#include "ir/functions/elementary.h"
#include "ir/functions/special.h"
#include "kiln/ops.h"

namespace kiln::ir {
namespace {

constexpr double kTolerance = 0x1p-51;
constexpr int kMaxSteps = 200'000;
// From here up a fraction takes thousands of steps near the mean, and a normal law is as exact.
constexpr double kNearlyNormal = 1e10;
// From here up the terms of a log-density cancel, and the deviance takes their place.
constexpr double kLargeShape = 64;

// d(2m + 1) if `odd`, or else d(2m + 2), as a function of one parameter.
using Term = std::function<Value(const Value& parameter, const Value& m, bool odd)>;

// Applies a function of scalars, in float64, so that each element has a loop of its own.
Value for_each_element(const std::function<Value(const Values&)>& function,
                       const Values& operands) {
  if (operands[0].rank() > 0) {
    const auto of_row = [&](const Values& row) -> Values {
      return {for_each_element(function, row)};
    };
    return vmap(of_row, operands)[0];
  }
  Values wide;
  for (const Value& operand : operands) wide.push_back(operand.astype(DType::F64));
  return function(wide).astype(operands[0].dtype());
}

// 1 / (1 + d(1) / (1 + d(2) / ...)), and if `with_slope` its derivative in `parameter`, of scalars.
// NaN if it does not converge. If it is not `wanted`, it takes no step.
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
    const Value scale = 1 / now[Bottom];
    const Value growth = with_slope ? now[Bottom + kSlope] * scale : Value();
    // The result itself is rounded only once. What lies behind it can take a reciprocal.
    now[Top] = now[Top] / now[Bottom];
    now[Bottom] = one;
    for (const int old : {OldTop, OldBottom}) now[old] = now[old] * scale;
    for (size_t i = Count; i < now.size(); ++i) now[i] = now[i] * scale - growth * now[i - kSlope];
    Value moved = fabs(now[Top] - before[Top]) > kTolerance * fabs(now[Top]);
    if (with_slope) {
      const Value change = fabs(now[Top + kSlope] - before[Top + kSlope]);
      moved = moved | (change > 16 * kTolerance * (fabs(now[Top + kSlope]) + fabs(now[Top])));
    }
    now[Step] = before[Step] + 1;
    now[Active] = moved;
    return now;
  };
  const Values last = while_loop(
      [](const Values& now) { return now[Active] & (now[Step] < kMaxSteps); }, advance, initial);
  return {where(last[Active], kNaN, last[Top]), with_slope ? last[Top + kSlope] : Value()};
}

// a * log(a / x) + x - a, which is small near x = a although its terms are not. `excess` is x - a.
Value deviance(const Value& a, const Value& x, const Value& excess) {
  const Value t = excess / a;
  return where(fabs(t) < 0.5, a * (t - log1p(t)), excess - a * (log(x) - log(a)));
}

// x^a exp(-x) / gamma(a).
Value gamma_factor(const Value& a, const Value& x) {
  return sqrt(a / (2 * std::numbers::pi)) * exp(-deviance(a, x, x - a) - stirling_error(a));
}

// (a + b) x - a, with no rounding of the sum.
Value beta_excess(const Value& a, const Value& b, const Value& x) { return b * x - a * (1 - x); }

// x^a (1 - x)^b / beta(a, b).
Value beta_factor(const Value& a, const Value& b, const Value& x) {
  const Value total = a + b, excess = beta_excess(a, b, x);
  const Value exponent = stirling_error(total) - stirling_error(a) - stirling_error(b) -
                         deviance(a, total * x, excess) - deviance(b, total * (1 - x), -excess);
  return sqrt(a / total * b / (2 * std::numbers::pi)) * exp(exponent);
}

// The normal deviate with the same tails, for huge a and b: the signed root of twice the deviance,
// plus a sixth of the skewness. The gamma law is the case where 1 / b is zero.
Value deviate(const Value& excess, const Value& inverse_a, const Value& inverse_b) {
  const auto share = [](const Value& own, const Value& inverse) {
    const Value t = clip(own * inverse, -0.5, 0.5);  // Long before that, the tail is zero.
    return inverse * (1 + t * (-2.0 / 3 + t * (0.5 - 0.4 * t)));
  };
  return excess * sqrt(share(excess, inverse_a) + share(-excess, inverse_b)) +
         (inverse_a - inverse_b) / (3 * sqrt(inverse_a + inverse_b));
}

Value from_deviate(const std::function<Value(const Value&)>& z, const Value& parameter, Part part) {
  if (part == Part::Lower) return ndtr(z(parameter));
  if (part == Part::Upper) return ndtr(-z(parameter));
  return slope([&](const Value& at) { return ndtr(z(at)); }, parameter);
}

// I(p, q, x) is x^p (1 - x)^q / beta(p, q) over b(0) + a(1) / (b(1) + a(2) / ...). This is the even
// part of the textbook's fraction, whose own terms cancel if x is near 1.
struct BetaFraction {
  // `lack` is p - (p + q) x, which is above -1 where the fraction is used.
  Value denominator(const Value& m) const {
    const Value inner = where(m == 0, 0, m * ((q - m) * x / (p + 2 * m - 1)));
    return m + inner + (p + m) / (p + 2 * m + 1) * (lack + 1 + m * (2 - x));
  }
  // a(m) / (b(m - 1) b(m)).
  Value term(const Value& m) const {
    const Value scale = p + 2 * m - 1;
    return (p + (m - 1)) / scale * ((p + q + (m - 1)) * x / scale) * m * ((q - m) * x) /
           (denominator(m - 1) * denominator(m));
  }

  Value p, q, x, lack;
};

Value gamma_of_one(const Value& a, const Value& x, Part part) {
  const Value is_inside = (a > 0) & (x > 0) & isfinite(a) & isfinite(x);
  // The fraction is that of the smaller tail, or near the middle the lower's, which is quicker.
  const Value is_lower = x < maximum(a + minimum(a, 1), 0.75);
  const Value inverse_x = 1 / x;
  const Term term = [&](const Value& p, const Value& m, bool odd) {
    // The two terms of a step share one division. A tiny p would cancel against itself in the
    // first.
    const Value first = where(m == 0, 1, p + 2 * m), last = p + 2 * m + 2;
    const Value shared = x * reciprocal(first * (p + 2 * m + 1) * last);
    const Value lower = odd ? -where(m == 0, 1, p + m) * last * shared : (m + 1) * first * shared;
    return where(is_lower, lower, (odd ? m + 1 - p : m + 1) * inverse_x);
  };
  const Value is_normal = a >= kNearlyNormal;
  const Values fraction =
      continued_fraction(term, a, is_inside & ~is_normal, part == Part::SlopeInA);
  const Value factor = gamma_factor(a, x) / where(is_lower, a, x);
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
  const auto z = [&](const Value& p) { return deviate(x - p, 1 / p, zeros_like(p)); };
  inside = where(is_normal, from_deviate(z, a, part), inside);
  return where(is_inside, inside, where(is_invalid, kNaN, edge));
}

Value beta_of_one(const Value& a, const Value& b, const Value& x, Part part) {
  const Value total = a + b;
  const Value is_valid = (a > 0) & (b > 0) & isfinite(total) & (x >= 0) & (x <= 1);
  const Value is_inside = is_valid & (x > 0) & (x < 1);
  // Past the bulk of the distribution, I(a, b, x) is 1 - I(b, a, 1 - x).
  const Value is_lower = x * (b + 1) < (a + 1) * (1 - x),
              is_normal = minimum(a, b) >= kNearlyNormal;
  const bool in_b = part == Part::SlopeInB;
  const Value& own = in_b ? b : a;
  const auto fraction_at = [&](const Value& parameter) -> BetaFraction {
    const Value &first = in_b ? a : parameter, &second = in_b ? parameter : b;
    const Value excess = beta_excess(first, second, x);
    return {where(is_lower, first, second), where(is_lower, second, first),
            where(is_lower, x, 1 - x), where(is_lower, -excess, excess)};
  };
  const Term term = [&](const Value& parameter, const Value& m, bool odd) {
    return fraction_at(parameter).term(2 * m + (odd ? 1 : 2));
  };
  const Values fraction =
      continued_fraction(term, own, is_inside & ~is_normal, part != Part::Lower);
  // b(0) over p.
  const auto lead = [&](const Value& parameter) {
    const BetaFraction at = fraction_at(parameter);
    return (at.lack + 1) / (at.p + 1);
  };
  const Value factor = beta_factor(a, b, x) / (where(is_lower, a, b) * lead(own));
  const Value tail = factor * fraction[0];
  Value inside = where(is_lower, tail, 1 - tail), edge = x;
  if (part != Part::Lower) {
    // The factor has 1 / p, which would cancel against digamma(p) if that is tiny.
    const Value is_p = is_lower != in_b;
    const Value digammas =
        where(own < 1, digamma(total) - digamma(where(is_p, own + 1, own)),
              -pointwise("betaln_slope", {own, in_b ? a : b}) - where(is_p, 1 / own, 0));
    const Value rate = (in_b ? log1p(-x) : log(x)) - slope(lead, own) / lead(own) + digammas;
    const Value rise = tail * rate + factor * fraction[1];
    inside = where(is_lower, rise, -rise);
    edge = 0;
  }
  const auto z = [&](const Value& parameter) {
    const Value &first = in_b ? a : parameter, &second = in_b ? parameter : b;
    return deviate(beta_excess(first, second, x), 1 / first, 1 / second);
  };
  inside = where(is_normal, from_deviate(z, own, part), inside);
  return where(is_inside, inside, where(is_valid, edge, kNaN));
}

}  // namespace

Value incomplete_gamma(const Value& a, const Value& x, Part part) {
  return for_each_element([&](const Values& at) { return gamma_of_one(at[0], at[1], part); },
                          {a, x});
}

Value incomplete_beta(const Value& a, const Value& b, const Value& x, Part part) {
  return for_each_element([&](const Values& at) { return beta_of_one(at[0], at[1], at[2], part); },
                          {a, b, x});
}

// The exponents of the densities cancel, so they too work in float64. At an end of the range the
// logarithm is infinite, and only the power has derivatives.
Value gamma_density(const Value& narrow_a, const Value& narrow_x) {
  const Value a = narrow_a.astype(DType::F64), x = narrow_x.astype(DType::F64);
  const Value rest = -x - gammaln(a);
  const Value inside = where(a < kLargeShape, exp(xlogy(a - 1, x) + rest), gamma_factor(a, x) / x);
  const Value density = where(x == 0, power(x, a - 1) * exp(rest), inside);
  return where(isinf(x), 0, density).astype(narrow_a.dtype());
}

Value beta_density(const Value& narrow_a, const Value& narrow_b, const Value& narrow_x) {
  const Value a = narrow_a.astype(DType::F64), b = narrow_b.astype(DType::F64);
  const Value x = narrow_x.astype(DType::F64), scale = betaln(a, b);
  const Value powers = power(x, a - 1) * power(1 - x, b - 1);
  const Value at_end = powers * exp(minimum(-scale, 700));
  const Value inside =
      where(minimum(a, b) < kLargeShape, exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - scale),
            beta_factor(a, b, x) / (x * (1 - x)));
  return where((x == 0) | (x == 1), at_end, inside).astype(narrow_a.dtype());
}

}  // namespace kiln::ir
