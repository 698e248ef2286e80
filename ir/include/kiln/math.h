// Operators and pointwise functions, with NumPy's names, broadcasting and promotion.
#pragma once

#include <string_view>

#include "kiln/graph.h"

namespace kiln {

// Any function of the table in docs/ops.md, by name.
Value pointwise(std::string_view name, const Values& operands);
// The dtype that NumPy promotes these to.
DType result_type(const Values& operands);

// `/` is true division, and `%` has the sign of its divisor. Weak operands give a weak result.
Value operator+(const Value& x, const Value& y);
Value operator-(const Value& x, const Value& y);
Value operator*(const Value& x, const Value& y);
Value operator/(const Value& x, const Value& y);
Value operator%(const Value& x, const Value& y);
Value operator&(const Value& x, const Value& y);
Value operator|(const Value& x, const Value& y);
Value operator^(const Value& x, const Value& y);
Value operator<<(const Value& x, const Value& y);
Value operator>>(const Value& x, const Value& y);
Value operator<(const Value& x, const Value& y);
Value operator<=(const Value& x, const Value& y);
Value operator>(const Value& x, const Value& y);
Value operator>=(const Value& x, const Value& y);
Value operator==(const Value& x, const Value& y);
Value operator!=(const Value& x, const Value& y);
Value operator-(const Value& x);
Value operator~(const Value& x);

inline Value negative(const Value& x) { return pointwise("negative", {x}); }
inline Value positive(const Value& x) { return pointwise("positive", {x}); }
inline Value abs(const Value& x) { return pointwise("abs", {x}); }
inline Value fabs(const Value& x) { return pointwise("fabs", {x}); }
inline Value sign(const Value& x) { return pointwise("sign", {x}); }
inline Value signbit(const Value& x) { return pointwise("signbit", {x}); }
inline Value square(const Value& x) { return pointwise("square", {x}); }
inline Value reciprocal(const Value& x) { return pointwise("reciprocal", {x}); }
inline Value sqrt(const Value& x) { return pointwise("sqrt", {x}); }
inline Value cbrt(const Value& x) { return pointwise("cbrt", {x}); }
inline Value floor(const Value& x) { return pointwise("floor", {x}); }
inline Value ceil(const Value& x) { return pointwise("ceil", {x}); }
inline Value trunc(const Value& x) { return pointwise("trunc", {x}); }
inline Value rint(const Value& x) { return pointwise("rint", {x}); }
inline Value exp(const Value& x) { return pointwise("exp", {x}); }
inline Value exp2(const Value& x) { return pointwise("exp2", {x}); }
inline Value expm1(const Value& x) { return pointwise("expm1", {x}); }
inline Value log(const Value& x) { return pointwise("log", {x}); }
inline Value log2(const Value& x) { return pointwise("log2", {x}); }
inline Value log10(const Value& x) { return pointwise("log10", {x}); }
inline Value log1p(const Value& x) { return pointwise("log1p", {x}); }
inline Value sin(const Value& x) { return pointwise("sin", {x}); }
inline Value cos(const Value& x) { return pointwise("cos", {x}); }
inline Value tan(const Value& x) { return pointwise("tan", {x}); }
inline Value arcsin(const Value& x) { return pointwise("arcsin", {x}); }
inline Value arccos(const Value& x) { return pointwise("arccos", {x}); }
inline Value arctan(const Value& x) { return pointwise("arctan", {x}); }
inline Value sinh(const Value& x) { return pointwise("sinh", {x}); }
inline Value cosh(const Value& x) { return pointwise("cosh", {x}); }
inline Value tanh(const Value& x) { return pointwise("tanh", {x}); }
inline Value arcsinh(const Value& x) { return pointwise("arcsinh", {x}); }
inline Value arccosh(const Value& x) { return pointwise("arccosh", {x}); }
inline Value arctanh(const Value& x) { return pointwise("arctanh", {x}); }
inline Value deg2rad(const Value& x) { return pointwise("deg2rad", {x}); }
inline Value rad2deg(const Value& x) { return pointwise("rad2deg", {x}); }
inline Value isnan(const Value& x) { return pointwise("isnan", {x}); }
inline Value isinf(const Value& x) { return pointwise("isinf", {x}); }
inline Value isfinite(const Value& x) { return pointwise("isfinite", {x}); }
inline Value logical_not(const Value& x) { return pointwise("logical_not", {x}); }
inline Value invert(const Value& x) { return pointwise("invert", {x}); }
inline Value floor_divide(const Value& x, const Value& y) {
  return pointwise("floor_divide", {x, y});
}
inline Value remainder(const Value& x, const Value& y) { return pointwise("remainder", {x, y}); }
inline Value fmod(const Value& x, const Value& y) { return pointwise("fmod", {x, y}); }
inline Value power(const Value& x, const Value& y) { return pointwise("power", {x, y}); }
inline Value minimum(const Value& x, const Value& y) { return pointwise("minimum", {x, y}); }
inline Value maximum(const Value& x, const Value& y) { return pointwise("maximum", {x, y}); }
inline Value fmin(const Value& x, const Value& y) { return pointwise("fmin", {x, y}); }
inline Value fmax(const Value& x, const Value& y) { return pointwise("fmax", {x, y}); }
inline Value copysign(const Value& x, const Value& y) { return pointwise("copysign", {x, y}); }
inline Value nextafter(const Value& x, const Value& y) { return pointwise("nextafter", {x, y}); }
inline Value hypot(const Value& x, const Value& y) { return pointwise("hypot", {x, y}); }
inline Value arctan2(const Value& x, const Value& y) { return pointwise("arctan2", {x, y}); }
inline Value logaddexp(const Value& x, const Value& y) { return pointwise("logaddexp", {x, y}); }
inline Value logaddexp2(const Value& x, const Value& y) { return pointwise("logaddexp2", {x, y}); }
inline Value heaviside(const Value& x, const Value& y) { return pointwise("heaviside", {x, y}); }
inline Value gcd(const Value& x, const Value& y) { return pointwise("gcd", {x, y}); }
inline Value lcm(const Value& x, const Value& y) { return pointwise("lcm", {x, y}); }
inline Value logical_and(const Value& x, const Value& y) {
  return pointwise("logical_and", {x, y});
}
inline Value logical_or(const Value& x, const Value& y) { return pointwise("logical_or", {x, y}); }
inline Value logical_xor(const Value& x, const Value& y) {
  return pointwise("logical_xor", {x, y});
}
inline Value where(const Value& condition, const Value& x, const Value& y) {
  return pointwise("where", {condition, x, y});
}
Value clip(const Value& x, const Value& low, const Value& high);  // Either bound may be left out.
Value round(const Value& x, int decimals = 0);

// Complex numbers. The last four take real ones too.
Value complex(const Value& real, const Value& imag);
Value real(const Value& z);
Value imag(const Value& z);
Value conj(const Value& z);
Value angle(const Value& z);

// SciPy's special functions. log1mexp(x) is log(1 - exp(x)).
inline Value erf(const Value& x) { return pointwise("erf", {x}); }
inline Value erfc(const Value& x) { return pointwise("erfc", {x}); }
inline Value erfcx(const Value& x) { return pointwise("erfcx", {x}); }
inline Value erfinv(const Value& x) { return pointwise("erfinv", {x}); }
inline Value ndtr(const Value& x) { return pointwise("ndtr", {x}); }
inline Value ndtri(const Value& x) { return pointwise("ndtri", {x}); }
inline Value log_ndtr(const Value& x) { return pointwise("log_ndtr", {x}); }
inline Value gammaln(const Value& x) { return pointwise("gammaln", {x}); }
inline Value digamma(const Value& x) { return pointwise("digamma", {x}); }
inline Value trigamma(const Value& x) { return pointwise("trigamma", {x}); }
inline Value expit(const Value& x) { return pointwise("expit", {x}); }
inline Value logit(const Value& x) { return pointwise("logit", {x}); }
inline Value softplus(const Value& x) { return pointwise("softplus", {x}); }
inline Value log1mexp(const Value& x) { return pointwise("log1mexp", {x}); }
inline Value i0(const Value& x) { return pointwise("i0", {x}); }
inline Value i1(const Value& x) { return pointwise("i1", {x}); }
inline Value i0e(const Value& x) { return pointwise("i0e", {x}); }
inline Value i1e(const Value& x) { return pointwise("i1e", {x}); }
inline Value xlogy(const Value& x, const Value& y) { return pointwise("xlogy", {x, y}); }
inline Value xlog1py(const Value& x, const Value& y) { return pointwise("xlog1py", {x, y}); }
inline Value betaln(const Value& x, const Value& y) { return pointwise("betaln", {x, y}); }
inline Value gammainc(const Value& x, const Value& y) { return pointwise("gammainc", {x, y}); }
inline Value gammaincc(const Value& x, const Value& y) { return pointwise("gammaincc", {x, y}); }
inline Value betainc(const Value& a, const Value& b, const Value& x) {
  return pointwise("betainc", {a, b, x});
}

}  // namespace kiln
