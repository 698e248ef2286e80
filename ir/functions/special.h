// The special functions, without branches, so that they vectorise on every target. The operands
// share a float dtype and a shape. docs/numerics.md states their accuracy.
#pragma once

#include "kiln/graph.h"

namespace kiln::ir {

// B2, B4, ...: enough for the asymptotic series of the gamma family.
inline constexpr long double kBernoulli[] = {
    1.0L / 6, -1.0L / 30,     1.0L / 42,      -1.0L / 30,       5.0L / 66,      -691.0L / 2730,
    7.0L / 6, -3617.0L / 510, 43867.0L / 798, -174611.0L / 330, 854513.0L / 138};

Value expand_gammaln(const Value& x);
Value expand_digamma(const Value& x);
Value expand_trigamma(const Value& x);
Value expand_betaln(const Value& a, const Value& b);
// gammaln(x) less Stirling's formula, for a positive x.
Value stirling_error(const Value& x);

Value expand_erfcx(const Value& x);
long double exact_erfcx(long double x);  // For fits, of an x that is not negative.
Value expand_log_ndtr(const Value& x);
// erfinv(x), given 1 - x * x without cancellation.
Value inverse_erf(const Value& x, const Value& complement);

// The modified Bessel function of order 0 or 1; if `scaled`, times exp(-abs(x)).
Value expand_bessel(int order, const Value& x, bool scaled);

// The regularised incomplete functions loop until every element has converged.
enum class Part : uint8_t { Lower, Upper, SlopeInA, SlopeInB };
Value incomplete_gamma(const Value& a, const Value& x, Part part);
Value incomplete_beta(const Value& a, const Value& b, const Value& x, Part part);
Value gamma_density(const Value& a, const Value& x);
Value beta_density(const Value& a, const Value& b, const Value& x);

}  // namespace kiln::ir
