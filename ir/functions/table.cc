#include "ir/functions/table.h"

#include <algorithm>
#include <numbers>
#include <unordered_map>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/functions/complex.h"
#include "ir/functions/elementary.h"
#include "ir/functions/slopes.h"
#include "ir/functions/special.h"
#include "kiln/ops.h"

namespace kiln::ir {
namespace {

using enum Typing;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;

Value no_derivative(const Application& /*call*/) {
  fail(ErrorKind::Value,
       "the incomplete gamma and beta functions have no second derivative through a or b");
}

// Ties share the cotangent.
Value if_greater(const Value& x, const Value& y, const Value& g) {
  return where(x < y, 0, where(x == y, 0.5 * g, g));
}

// x / y, and `limit` where both are zero.
Value ratio(const Value& x, const Value& y, double limit) {
  return where((x == 0) & (y == 0), limit, x / y);
}

// x / hypot(x, y).
Value direction(const Value& x, const Value& y) { return pointwise("hypot_slope", {x, y}); }
Value one_minus_square(const Value& x) { return pointwise("one_minus_square", {x}); }

Value tanh_slope(const Value& x) {
  return is_complex(x.dtype()) ? square(1 / cosh(x)) : pointwise("tanh_slope", {x});
}
// The root of 1 + x * x.
Value secant(const Value& x) { return is_complex(x.dtype()) ? cosh(arcsinh(x)) : hypot(x, 1); }

#define IS(formula)                                      \
  [](const Application& call) -> Value {                 \
    [[maybe_unused]] const auto& [x, y, z, f, g] = call; \
    return formula;                                      \
  }

// {name, arity, cost, spelling}, typing, {derivatives}, expansion, {chosen}
// clang-format off
constexpr Row kRows[] = {
    {{"add", 2, 1, "+"}, Number, {IS(g), IS(g)}},
    {{"subtract", 2, 1, "-"}, NumberOnly, {IS(g), IS(-g)}},
    {{"multiply", 2, 1, "*"}, Number, {IS(g * y), IS(g * x)}},
    {{"divide", 2, 4, "/"}, Quotient, {IS(g / y), IS(-(g / y * f))}},
    {{"negative", 1, 1, "-"}, NumberOnly, {IS(-g)}},
    {{"multiply_add", 3, 1}, Real, {IS(g * y), IS(g * x), IS(g)}},
    {{"divide_by_reciprocal", 3, 4}, Real, {IS(g / y), IS(-(g / y * f))}},
    {{"quotient_for_sum", 3, 2}, Real, {IS(g / y), IS(-(g / y * f))}},
    {{"truncated_quotient", 2, 20, "/"}, Integer},
    {{"truncated_remainder", 2, 20, "%"}, Integer},
    {{"bitwise_and", 2, 1, "&"}, Bits},
    {{"bitwise_or", 2, 1, "|"}, Bits},
    {{"bitwise_xor", 2, 1, "^"}, Bits},
    {{"narrow_left_shift", 2, 1, "<<"}, Integer},
    {{"narrow_right_shift", 2, 1, ">>"}, Integer},
    {{"less", 2, 1, "<"}, Test},
    {{"less_equal", 2, 1, "<="}, Test},
    {{"equal", 2, 1, "=="}, Test},
    {{"not_equal", 2, 1, "!="}, Test},
    {{"minimum", 2, 2}, Number, {IS(if_greater(y, x, g)), IS(if_greater(x, y, g))},
     nullptr, {IS(~(y < x)), IS(~(x < y))}},
    {{"maximum", 2, 2}, Number, {IS(if_greater(x, y, g)), IS(if_greater(y, x, g))},
     nullptr, {IS(~(x < y)), IS(~(y < x))}},
    // Autodiff itself zeroes the branch not taken, and keeps NaN out of that zero.
    {{"where", 3, 1}, Any, {nullptr, IS(g), IS(g)}},
    {{"cast", 1, 1}, Any, {IS(g.astype(x.dtype()))}},
    {{"bitcast", 1, 0}, NumberOnly},

    // What every target's math library has.
    {{"sqrt", 1, 6, "sqrt"}, Real, {IS(0.5 * g / f)}},
    {{"fabs", 1, 1, "fabs"}, Real, {IS(g * sign(x))}},
    {{"floor", 1, 1, "floor"}, Rounding},
    {{"ceil", 1, 1, "ceil"}, Rounding},
    {{"trunc", 1, 1, "trunc"}, Rounding},
    {{"rint", 1, 1, "rint"}, Real},
    {{"copysign", 2, 1, "copysign"}, Real, {IS(g * sign(x) * copysign(1, y))}},
    {{"real_fmod", 2, 60, "fmod"}, Real, {IS(g), IS(-g * rint((x - f) / y))}},
    {{"nextafter", 2, 20, "nextafter"}, Real, {IS(g)}},
    {{"exp", 1, 16, "exp"}, Real, {IS(g * f)}},
    {{"exp2", 1, 16, "exp2"}, Real, {IS(g * f * ln2)}},
    {{"expm1", 1, 20, "expm1"}, Real, {IS(g * exp(x))}},
    {{"log", 1, 16, "log"}, Real, {IS(g / x)}},
    {{"log2", 1, 16, "log2"}, Real, {IS(g / (x * ln2))}},
    {{"log10", 1, 16, "log10"}, Real, {IS(g / (x * ln10))}},
    {{"log1p", 1, 24, "log1p"}, Real, {IS(g / (1 + x))}},
    {{"real_power", 2, 48, "pow"}, Real, {IS(g * power_slope(x, y)), IS(g * times_log(f, x))}},
    {{"cbrt", 1, 24, "cbrt"}, Real, {IS(g / (3 * f * f))}},
    {{"hypot", 2, 24, "hypot"}, Real, {IS(g * direction(x, y)), IS(g * direction(y, x))}},
    {{"sin", 1, 20, "sin"}, Real, {IS(g * cos(x))}},
    {{"cos", 1, 20, "cos"}, Real, {IS(-g * sin(x))}},
    {{"tan", 1, 32, "tan"}, Real, {IS(g * (1 + f * f))}},
    {{"arcsin", 1, 32, "asin"}, Real, {IS(g / sqrt(one_minus_square(x)))}},
    {{"arccos", 1, 32, "acos"}, Real, {IS(-g / sqrt(one_minus_square(x)))}},
    {{"arctan", 1, 32, "atan"}, Real, {IS(g * pointwise("arctan_slope", {x}))}},
    {{"arctan2", 2, 40, "atan2"}, Real, {IS(g * (direction(y, x) / hypot(x, y))),
                                         IS(-g * (direction(x, y) / hypot(x, y)))}},
    {{"sinh", 1, 32, "sinh"}, Real, {IS(g * cosh(x))}},
    {{"cosh", 1, 32, "cosh"}, Real, {IS(g * sinh(x))}},
    {{"tanh", 1, 32, "tanh"}, Real, {IS(g * tanh_slope(x))}},
    {{"arcsinh", 1, 40, "asinh"}, Real, {IS(g / secant(x))}},
    {{"arccosh", 1, 40, "acosh"}, Real, {IS(g / (sqrt(x - 1) * sqrt(x + 1)))}},
    {{"arctanh", 1, 40, "atanh"}, Real, {IS(g / one_minus_square(x))}},
    {{"erf", 1, 24, "erf"}, Real, {IS(g * (2 * inv_sqrtpi * exp(-x * x)))}},
    {{"erfc", 1, 32, "erfc"}, Real, {IS(g * (-2 * inv_sqrtpi * exp(-x * x)))}},

    // Composite functions: NumPy's.
    {{"positive", 1, 0}, NumberOnly, {IS(g)}, IS(x)},
    {{"stop_gradient", 1, 0}, Any, {}, IS(x)},
    {{"greater", 2, 1}, Test, {}, IS(y < x)},
    {{"greater_equal", 2, 1}, Test, {}, IS(y <= x)},
    {{"logical_and", 2, 1}, Logical, {}, IS(x & y)},
    {{"logical_or", 2, 1}, Logical, {}, IS(x | y)},
    {{"logical_xor", 2, 1}, Logical, {}, IS(x ^ y)},
    {{"logical_not", 1, 1}, Logical, {}, IS(x ^ true)},
    {{"invert", 1, 1}, Bits, {}, IS(x ^ Value(-1).astype(x.dtype()))},
    {{"left_shift", 2, 3}, Integer, {}, IS(expand_shift(Function::ShiftLeft, x, y))},
    {{"right_shift", 2, 3}, Integer, {}, IS(expand_shift(Function::ShiftRight, x, y))},
    {{"isnan", 1, 1}, Test, {}, IS(x != x)},
    {{"isinf", 1, 2}, Test, {}, IS(is_float(x.dtype()) ? fabs(x) == kInfinity : x != x)},
    {{"isfinite", 1, 2}, Test, {}, IS(is_float(x.dtype()) ? fabs(x) < kInfinity : x == x)},
    {{"signbit", 1, 2}, Test, {}, IS((is_float(x.dtype()) ? copysign(1, x) : x) < 0)},
    {{"abs", 1, 1}, Any, {IS(g * sign(x))},
     IS(is_float(x.dtype()) ? fabs(x) : is_signed(x.dtype()) ? maximum(x, -x) : x)},
    {{"sign", 1, 4}, NumberOnly, {}, IS(expand_sign(x))},
    {{"heaviside", 2, 4}, Real, {nullptr, IS(where(x == 0, g, 0))},
     IS(where(x == 0, y, maximum(sign(x), 0))), {nullptr, IS(x == 0)}},
    {{"square", 1, 1}, Number, {IS(g * (2 * x))}, IS(x * x)},
    {{"reciprocal", 1, 4}, Number, {IS(-g * f * f)},
     IS(is_float(x.dtype()) ? 1 / x : where(abs(x) == 1, x, 0))},
    {{"power", 2, 48}, Number, {IS(g * power_slope(x, y)), IS(g * times_log(f, x))},
     IS(expand_power(x, y))},
    {{"floor_divide", 2, 30}, Number, {}, IS(expand_divmod(x, y).quotient)},
    {{"remainder", 2, 30}, Number, {IS(g), IS(-g * floor_divide(x, y))},
     IS(expand_divmod(x, y).remainder)},
    {{"fmod", 2, 30}, Number, {IS(g), IS(-g * rint((x - f) / y))}, IS(expand_fmod(x, y))},
    {{"gcd", 2, 400}, Integer, {}, IS(expand_gcd(x, y))},
    {{"lcm", 2, 400}, Integer, {}, IS(abs(floor_divide(x, gcd(x, y))) * abs(y))},
    {{"fmin", 2, 3}, Any, {IS(where(isnan(x), 0, if_greater(y, x, g))),
                           IS(where(isnan(y), 0, if_greater(x, y, g)))},
     IS(where((x <= y) | isnan(y), x, y)), {IS((x <= y) | isnan(y)), IS((y <= x) | isnan(x))}},
    {{"fmax", 2, 3}, Any, {IS(where(isnan(x), 0, if_greater(x, y, g))),
                           IS(where(isnan(y), 0, if_greater(y, x, g)))},
     IS(where((x >= y) | isnan(y), x, y)), {IS((x >= y) | isnan(y)), IS((y >= x) | isnan(x))}},
    {{"deg2rad", 1, 1}, Real, {IS(deg2rad(g))}, IS(x * (pi / 180))},
    {{"rad2deg", 1, 1}, Real, {IS(rad2deg(g))}, IS(x * (180 / pi))},
    {{"logaddexp", 2, 44}, Real, {IS(g * expit(gap(x, y))), IS(g * expit(-gap(x, y)))},
     IS(maximum(x, y) + log1p(exp(-fabs(gap(x, y)))))},
    {{"logaddexp2", 2, 44}, Real,
     {IS(g * expit(gap(x, y) * ln2)), IS(g * expit(gap(x, y) * -ln2))},
     IS(maximum(x, y) + log1p(exp2(-fabs(gap(x, y)))) / ln2)},

    // Statistics. Where two functions can share a transcendental, they spell it alike.
    {{"softplus", 1, 44}, Real, {IS(g * expit(x))}, IS(maximum(x, 0) + log1p(exp(-fabs(x))))},
    {{"expit", 1, 24}, Real, {IS(g * pointwise("expit_slope", {x}))},
     IS(where(x < 0, exp(-fabs(x)), 1) / (1 + exp(-fabs(x))))},
    {{"logit", 1, 30}, Real, {IS(g / (x * (1 - x)))},
     IS(where(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x))))},
    {{"log1mexp", 1, 76}, Real, {IS(g * pointwise("log1mexp_slope", {x}))},
     IS(where(x < -ln2, log1p(-exp(x)), log(-expm1(x))))},
    {{"xlogy", 2, 20}, Real, {IS(g * log(y)), IS(g * ratio(x, y, 0))},
     IS(where((x == 0) & (y == y), 0, x * log(y)))},
    {{"xlog1py", 2, 28}, Real, {IS(g * log1p(y)), IS(g * ratio(x, 1 + y, 0))},
     IS(where((x == 0) & (y == y), 0, x * log1p(y)))},
    {{"erfcx", 1, 80}, Real, {IS(g * pointwise("erfcx_slope", {x}))}, IS(expand_erfcx(x))},
    {{"erfinv", 1, 90}, Real, {IS(g * (0.5 / inv_sqrtpi * exp(f * f)))},
     IS(inverse_erf(x, (1 - x) * (1 + x)))},
    {{"ndtr", 1, 34}, Real, {IS(g * (inv_sqrtpi / sqrt2 * exp(-0.5 * x * x)))},
     IS(0.5 * erfc(x * (-1 / sqrt2)))},
    {{"ndtri", 1, 90}, Real, {IS(g * pointwise("ndtri_slope", {x}))},
     IS(sqrt2 * inverse_erf(2 * x - 1, 4 * x * (1 - x)))},
    {{"log_ndtr", 1, 150}, Real, {IS(g * pointwise("log_ndtr_slope", {x}))},
     IS(expand_log_ndtr(x))},
    {{"gammaln", 1, 100}, Real, {IS(g * digamma(x))}, IS(expand_gammaln(x))},
    {{"digamma", 1, 100}, Real, {IS(g * trigamma(x))}, IS(expand_digamma(x))},
    {{"trigamma", 1, 80}, Real, {IS(g * pointwise("trigamma_slope", {x}))},
     IS(expand_trigamma(x))},
    {{"betaln", 2, 400}, Real,
     {IS(g * pointwise("betaln_slope", {x, y})), IS(g * pointwise("betaln_slope", {y, x}))},
     IS(expand_betaln(x, y))},
    {{"i0", 1, 90}, Real, {IS(g * i1(x))}, IS(expand_bessel(0, x, false))},
    {{"i1", 1, 90}, Real, {IS(g * i1_slope(x))}, IS(expand_bessel(1, x, false))},
    {{"i0e", 1, 90}, Real, {IS(g * scaled_bessel_slope(0, x))}, IS(expand_bessel(0, x, true))},
    {{"i1e", 1, 90}, Real, {IS(g * scaled_bessel_slope(1, x))}, IS(expand_bessel(1, x, true))},
    {{"gammainc", 2, 2000}, Real,
     {IS(g * pointwise("gammainc_da", {x, y})), IS(g * gamma_density(x, y))},
     IS(incomplete_gamma(x, y, Part::Lower))},
    {{"gammaincc", 2, 2000}, Real,
     {IS(-g * pointwise("gammainc_da", {x, y})), IS(-g * gamma_density(x, y))},
     IS(incomplete_gamma(x, y, Part::Upper))},
    {{"gammainc_da", 2, 4000}, Real,
     {no_derivative, IS(g * gamma_density(x, y) * (log(y) - digamma(x)))},
     IS(incomplete_gamma(x, y, Part::SlopeInA))},
    {{"betainc", 3, 2000}, Real,
     {IS(g * pointwise("betainc_da", {x, y, z})), IS(g * pointwise("betainc_db", {x, y, z})),
      IS(g * beta_density(x, y, z))},
     IS(incomplete_beta(x, y, z, Part::Lower))},
    {{"betainc_da", 3, 4000}, Real,
     {no_derivative, no_derivative,
      IS(g * beta_density(x, y, z) * (log(z) - digamma(x) + digamma(x + y)))},
     IS(incomplete_beta(x, y, z, Part::SlopeInA))},
    {{"betainc_db", 3, 4000}, Real,
     {no_derivative, no_derivative,
      IS(g * beta_density(x, y, z) * (log1p(-z) - digamma(y) + digamma(x + y)))},
     IS(incomplete_beta(x, y, z, Part::SlopeInB))},
    {{"threefry", 2, 120}, Integer, {}, IS(expand_threefry(x, y))},

    // The rest only serve other rows and the passes.
    {{"gap", 2, 3}, Real, {IS(g), IS(-g)}, IS(where(x == y, 0, x - y))},
    // A cotangent g meets a tangent t as the real part of g * t. So every other function of complex
    // numbers, being holomorphic, has the derivative that it has for real ones.
    {{"complex_number", 2, 0}, Pair, {IS(real(g)), IS(-imag(g))}},
    {{"real_part", 1, 0}, Component, {IS(complex(g, 0))}},
    {{"imaginary_part", 1, 0}, Component, {IS(complex(0, -g))}},
    // The root of a sum of squares. A slope of zero at zero gives the subgradient nearest to zero.
    {{"length", 1, 6}, Real, {IS(g * where(x == 0, 0, 0.5 / f))}, IS(sqrt(x))},
    // A derivative has a row if differentiating its formula would cancel, or leave the dtype's range.
    {{"one_minus_square", 1, 3}, Real, {IS(g * (-2 * x))}, IS((1 - x) * (1 + x))},
    {{"scaled_power", 3, 50}, Real,
     {IS(g * power(y, z)), IS(g * pointwise("scaled_power", {x * z, y, z - 1})),
      IS(g * times_log(f, y))},
     IS(where(x == 0, 0, x * power(y, z)))},
    {{"hypot_slope", 2, 32}, Real,
     {IS(g * (direction(y, x) * ratio(direction(y, x), hypot(x, y), 0))),
      IS(-g * (f * ratio(direction(y, x), hypot(x, y), 0)))},
     IS(where(isinf(x) & isfinite(y), sign(x), ratio(x, hypot(x, y), 0)))},
    {{"arctan_slope", 1, 6}, Real, {IS(g * (-2 * (x * f) * f))}, IS(1 / (1 + x * x))},
    {{"expit_slope", 1, 24}, Real, {IS(-g * (f * tanh(0.5 * x)))},
     IS(exp(-fabs(x)) / square(1 + exp(-fabs(x))))},
    {{"tanh_slope", 1, 26}, Real, {IS(g * (-2 * f * tanh(x)))},
     IS(4 * pointwise("expit_slope", {2 * x}))},
    {{"log1mexp_slope", 1, 24}, Real, {IS(g * (f * (1 - f)))}, IS(-1 / expm1(0 - x))},
    {{"erfcx_slope", 1, 120}, Real, {IS(g * erfcx_derivative(2, x))}, IS(erfcx_derivative(1, x))},
    {{"ndtri_slope", 1, 180}, Real, {IS(g * (ndtri(x) * f * f))}, IS(ndtri_slope(x))},
    {{"log_ndtr_slope", 1, 90}, Real, {IS(g * log_ndtr_curvature(x, f))},
     IS(sqrt2 * inv_sqrtpi / erfcx(x * (-1 / sqrt2)))},
    {{"trigamma_slope", 1, 120}, Real, {IS(g * slope(trigamma_slope, x))}, IS(trigamma_slope(x))},
    {{"betaln_slope", 2, 200}, Real,
     {IS(g * slope([&](const Value& a) { return betaln_slope(a, call.y); }, x)),
      IS(-g * trigamma(x + y))},
     IS(betaln_slope(x, y))},
};
// clang-format on

#undef IS

static_assert(kRows[static_cast<size_t>(Function::Bitcast)].info.name == "bitcast");

// NumPy's other names for the same functions.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"absolute", "abs"},    {"true_divide", "divide"}, {"mod", "remainder"},
    {"pow", "power"},       {"bitwise_not", "invert"}, {"radians", "deg2rad"},
    {"degrees", "rad2deg"}, {"asin", "arcsin"},        {"acos", "arccos"},
    {"atan", "arctan"},     {"atan2", "arctan2"},      {"asinh", "arcsinh"},
    {"acosh", "arccosh"},   {"atanh", "arctanh"},      {"psi", "digamma"}};

}  // namespace

const Row& row_of(Function function) {
  ensure(static_cast<int>(function) < function_count(), "unknown function");
  return kRows[static_cast<size_t>(function)];
}

const FunctionInfo& info(Function function) { return row_of(function).info; }

int function_count() { return static_cast<int>(std::size(kRows)); }

bool is_public(Function function) {
  using enum Function;
  constexpr Function kPrimitives[] = {DivideByReciprocal,
                                      QuotientForSum,
                                      TruncatedQuotient,
                                      TruncatedRemainder,
                                      ShiftLeft,
                                      ShiftRight,
                                      Cast,
                                      Bitcast};
  return std::ranges::count(kPrimitives, function) == 0 && function < find_function("gap");
}

bool is_composite(Function function) { return row_of(function).expansion != nullptr; }

std::optional<Function> find_function(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, Function> functions;
    for (int i = 0; i < function_count(); ++i) functions[kRows[i].info.name] = Function(i);
    for (const auto& [alias, original] : kAliases) functions[alias] = functions.at(original);
    return functions;
  }();
  const auto entry = kByName.find(name);
  return entry == kByName.end() ? std::nullopt : std::optional(entry->second);
}

Application call_of(const Values& operands) {
  const auto at = [&](size_t i) { return i < operands.size() ? operands[i] : Value(); };
  return {at(0), at(1), at(2)};
}

DType result_dtype(Typing typing, DType operands) {
  if (typing == Pair) return promote(operands, DType::C64);
  if (typing == Component) return real_dtype(operands);
  return typing == Test ? DType::Bool : operands;
}

bool accepts(Function function, DType dtype) {
  if (function == Function::Where || function == Function::Cast) return true;
  if (is_half(dtype)) return function == Function::Bitcast;
  if (is_complex(dtype)) return takes_complex(function);
  switch (row_of(function).typing) {
    case Component:
      return false;
    case Any:
    case Test:
      return true;
    case Number:
    case NumberOnly:
      return dtype != DType::Bool;
    case Integer:
      return is_integer(dtype);
    case Bits:
      return !is_float(dtype);
    case Logical:
      return dtype == DType::Bool;
    default:
      return is_float(dtype);
  }
}

}  // namespace kiln::ir
