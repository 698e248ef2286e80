// Derivatives of special functions whose textbook formulas cancel, overflow or give NaN somewhere.
// The operands share a float dtype and a shape.
#pragma once

#include "kiln/graph.h"

namespace kiln::ir {

// The first or second derivative of erfcx.
Value erfcx_derivative(int order, const Value& x);
Value ndtri_slope(const Value& p);
// The second derivative of log_ndtr, from its first.
Value log_ndtr_curvature(const Value& x, const Value& slope);

Value trigamma_slope(const Value& x);
// digamma(x) - digamma(x + y).
Value betaln_slope(const Value& x, const Value& y);

Value i1_slope(const Value& x);
// Of i0e or i1e.
Value scaled_bessel_slope(int order, const Value& x);

}  // namespace kiln::ir
