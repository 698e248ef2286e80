#include "tests/reference/pointwise.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/fail.h"

namespace kiln::reference {
namespace {

using ir::Function;
using Point = std::array<Real, 3>;

constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
constexpr Real kLibraryUlps = 4;

// Where a function's extremes lie when its operands range over a box.
enum class Extremes : uint8_t {
  AtCorners,  // Or where an operand is zero.
  Wave,       // Its second derivative is at most 1.
  Tangent,
  Power,
  Equality,
  Anywhere,
};

struct Formula {
  Real (*at)(DType, const Point&);
  Real ulps = 0;
  Extremes extremes = Extremes::AtCorners;
};
using Formulas = std::map<std::string_view, Formula>;

// In long double.
#define PRECISE(formula)                                      \
  []([[maybe_unused]] DType dtype, const Point& at) -> Real { \
    [[maybe_unused]] const auto [x, y, z] = at;               \
    return formula;                                           \
  }

// In the operands' own dtype, as rounding twice could differ from rounding once.
#define ROUNDED(formula)                                                      \
  [](DType dtype, const Point& at) -> Real {                                  \
    const auto evaluate = []<typename T>(T x, T y) -> T { return formula; };  \
    if (dtype == DType::F32) return evaluate.operator()<float>(at[0], at[1]); \
    return evaluate.operator()<double>(at[0], at[1]);                         \
  }

// On the bits of integers, modulo 2^64.
#define WRAPPED(formula)                                        \
  [](DType dtype, const Point& at) -> Real {                    \
    const uint64_t x = bits_of_integer(at[0]);                  \
    [[maybe_unused]] const uint64_t y = bits_of_integer(at[1]); \
    return wrap_to(dtype, formula);                             \
  }

Real either_nan(Real x, Real y, Real otherwise) {
  return std::isunordered(x, y) ? kNan : otherwise;
}

const Formulas& formulas_for_all() {
  static const Formulas kFormulas = {
      {"less", {PRECISE(x < y)}},
      {"less_equal", {PRECISE(x <= y)}},
      {"greater", {PRECISE(x > y)}},
      {"greater_equal", {PRECISE(x >= y)}},
      {"equal", {PRECISE(x == y), 0, Extremes::Equality}},
      {"not_equal", {PRECISE(x != y), 0, Extremes::Equality}},
      {"minimum", {PRECISE(either_nan(x, y, std::min(x, y)))}},
      {"maximum", {PRECISE(either_nan(x, y, std::max(x, y)))}},
      {"isnan", {PRECISE(std::isnan(x))}},
      {"isinf", {PRECISE(std::isinf(x))}},
      {"isfinite", {PRECISE(std::isfinite(x))}},
      {"positive", {PRECISE(x)}},
      {"stop_gradient", {PRECISE(x)}},
      {"logical_and", {PRECISE(x != 0 && y != 0)}},
      {"logical_or", {PRECISE(x != 0 || y != 0)}},
      {"logical_xor", {PRECISE(x != y)}},
      {"logical_not", {PRECISE(x == 0)}},
  };
  return kFormulas;
}

const Formulas& float_formulas() {
  static const Formulas kFormulas = {
      {"add", {ROUNDED(x + y)}},
      {"subtract", {ROUNDED(x - y)}},
      {"multiply", {ROUNDED(x * y)}},
      {"divide", {ROUNDED(x / y)}},
      {"divide_by_reciprocal", {ROUNDED(x / y)}},
      {"quotient_for_sum", {ROUNDED(x / y), 1}},
      {"sqrt", {ROUNDED((void(y), std::sqrt(x)))}},
      {"square", {ROUNDED((void(y), x * x))}},
      {"reciprocal", {ROUNDED((void(y), 1 / x))}},
      {"nextafter", {ROUNDED(std::nextafter(x, y)), 0, Extremes::Anywhere}},
      {"negative", {PRECISE(-x)}},
      {"fabs", {PRECISE(std::abs(x))}},
      {"abs", {PRECISE(std::abs(x))}},
      {"floor", {PRECISE(std::floor(x))}},
      {"ceil", {PRECISE(std::ceil(x))}},
      {"trunc", {PRECISE(std::trunc(x))}},
      {"rint", {PRECISE(std::rint(x))}},
      {"copysign", {PRECISE(std::copysign(x, y))}},
      {"real_fmod", {PRECISE(std::fmod(x, y)), 0, Extremes::Anywhere}},
      {"fmod", {PRECISE(std::fmod(x, y)), 0, Extremes::Anywhere}},
      {"exp", {PRECISE(std::exp(x)), kLibraryUlps}},
      {"exp2", {PRECISE(std::exp2(x)), kLibraryUlps}},
      {"expm1", {PRECISE(std::expm1(x)), kLibraryUlps}},
      {"log", {PRECISE(std::log(x)), kLibraryUlps}},
      {"log2", {PRECISE(std::log2(x)), kLibraryUlps}},
      {"log10", {PRECISE(std::log10(x)), kLibraryUlps}},
      {"log1p", {PRECISE(std::log1p(x)), kLibraryUlps}},
      {"real_power", {PRECISE(std::pow(x, y)), kLibraryUlps, Extremes::Power}},
      {"power", {PRECISE(std::pow(x, y)), kLibraryUlps, Extremes::Power}},
      {"cbrt", {PRECISE(std::cbrt(x)), kLibraryUlps}},
      {"hypot", {PRECISE(std::hypot(x, y)), kLibraryUlps}},
      {"sin", {PRECISE(std::sin(x)), kLibraryUlps, Extremes::Wave}},
      {"cos", {PRECISE(std::cos(x)), kLibraryUlps, Extremes::Wave}},
      {"tan", {PRECISE(std::tan(x)), kLibraryUlps, Extremes::Tangent}},
      {"arcsin", {PRECISE(std::asin(x)), kLibraryUlps}},
      {"arccos", {PRECISE(std::acos(x)), kLibraryUlps}},
      {"arctan", {PRECISE(std::atan(x)), kLibraryUlps}},
      {"arctan2", {PRECISE(std::atan2(x, y)), kLibraryUlps}},
      {"sinh", {PRECISE(std::sinh(x)), kLibraryUlps}},
      {"cosh", {PRECISE(std::cosh(x)), kLibraryUlps}},
      {"tanh", {PRECISE(std::tanh(x)), kLibraryUlps}},
      {"arcsinh", {PRECISE(std::asinh(x)), kLibraryUlps}},
      {"arccosh", {PRECISE(std::acosh(x)), kLibraryUlps}},
      {"arctanh", {PRECISE(std::atanh(x)), kLibraryUlps}},
      {"erf", {PRECISE(std::erf(x)), kLibraryUlps}},
      {"erfc", {PRECISE(std::erfc(x)), kLibraryUlps}},
      // Each is two well-conditioned uses of the library, and a rounding or two.
      {"expit", {PRECISE(1 / (1 + std::exp(-x))), 2 * kLibraryUlps + 1}},
      {"softplus", {PRECISE(x > 100 ? x : std::log1p(std::exp(x))), 2 * kLibraryUlps + 1}},
  };
  return kFormulas;
}

// Wide enough for the quotient of any two operands.
__extension__ using Wide = __int128;

Wide truncated_quotient(Real x, Real y) { return static_cast<Wide>(x) / static_cast<Wide>(y); }

Wide floor_quotient(Real x, Real y) {
  return truncated_quotient(x, y) - (std::fmod(x, y) != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

Real floor_remainder(Real x, Real y) {
  return static_cast<Real>(static_cast<Wide>(x) - floor_quotient(x, y) * static_cast<Wide>(y));
}

bool shifts_out(DType dtype, Real count) { return count < 0 || count >= 8 * size_of(dtype); }

Real shift_right(DType dtype, Real x, Real count) {
  return std::floor(std::ldexp(x, shifts_out(dtype, count) ? -65 : -static_cast<int>(count)));
}

uint64_t integer_power(uint64_t base, Real exponent) {
  if (exponent < 0) fail(ErrorKind::Value, "an integer to a negative power");
  uint64_t result = 1;
  for (uint64_t rest = bits_of_integer(exponent); rest != 0; rest >>= 1, base *= base) {
    if ((rest & 1) != 0) result *= base;
  }
  return result;
}

const Formulas& integer_formulas() {
  static const Formulas kFormulas = {
      {"add", {WRAPPED(x + y)}},
      {"subtract", {WRAPPED(x - y)}},
      {"multiply", {WRAPPED(x * y)}},
      {"negative", {WRAPPED(-x)}},
      {"square", {WRAPPED(x * x)}},
      {"abs", {WRAPPED(at[0] < 0 ? -x : x)}},
      {"sign", {PRECISE((x > 0) - (x < 0))}},
      {"bitwise_and", {WRAPPED(x & y)}},
      {"bitwise_or", {WRAPPED(x | y)}},
      {"bitwise_xor", {WRAPPED(x ^ y)}},
      {"invert", {WRAPPED(dtype == DType::Bool ? x ^ 1 : ~x)}},
      {"narrow_left_shift", {WRAPPED(x << (y & (8 * size_of(dtype) - 1)))}},
      {"left_shift", {WRAPPED(shifts_out(dtype, at[1]) ? 0 : x << y)}},
      {"narrow_right_shift",
       {PRECISE(shift_right(dtype, x, floor_remainder(y, 8 * size_of(dtype))))}},
      {"right_shift", {PRECISE(shift_right(dtype, x, y))}},
      {"truncated_quotient",
       {PRECISE(y == 0 || y == -1 ? x : static_cast<Real>(truncated_quotient(x, y)))}},
      {"truncated_remainder", {PRECISE(y == 0 ? 0 : std::fmod(x, y))}},
      {"fmod", {PRECISE(y == 0 ? 0 : std::fmod(x, y))}},
      {"floor_divide", {WRAPPED((void(x), y == 0 ? 0 : floor_quotient(at[0], at[1])))}},
      {"remainder", {PRECISE(y == 0 ? 0 : floor_remainder(x, y))}},
      {"power", {WRAPPED(integer_power(x, at[1]))}},
      {"gcd", {WRAPPED(std::gcd(at[0] < 0 ? -x : x, at[1] < 0 ? -y : y))}},
  };
  return kFormulas;
}

#undef PRECISE
#undef ROUNDED
#undef WRAPPED

const Formula* find_formula(std::string_view name, DType dtype) {
  for (const Formulas* table :
       {is_float(dtype) ? &float_formulas() : &integer_formulas(), &formulas_for_all()}) {
    if (const auto entry = table->find(name); entry != table->end()) return &entry->second;
  }
  return nullptr;
}

// Whether the values at the corners, and at zero, fail to bound the function.
bool is_irregular(const Formula& formula, DType dtype, std::span<const Number> x) {
  const auto is_wide = [](const Number& number) { return number.low < number.high; };
  if (std::ranges::any_of(x, &Number::is_unknown)) return true;
  if (std::ranges::none_of(x, is_wide)) return false;
  switch (is_float(dtype) ? formula.extremes : Extremes::Anywhere) {
    case Extremes::AtCorners:
      return false;
    case Extremes::Wave:
      return x[0].high - x[0].low > 1;
    case Extremes::Tangent:
      return x[0].high - x[0].low > 1 || std::tan(x[0].low) > std::tan(x[0].high);
    case Extremes::Power:
      return x[0].low <= 0 && is_wide(x[1]);
    case Extremes::Equality:
      return x[0].low <= x[1].high && x[1].low <= x[0].high;
    default:
      return true;
  }
}

// Widens `result` by `function` at each corner of the box of the operands from `first` on.
template <typename Evaluate>
void include_corners(const Evaluate& function, std::span<const Number> x, size_t first, Point point,
                     Number& result) {
  if (first == x.size()) return result.include(function(point));
  const Number& range = x[first];
  for (int i = 0; i < (range.is_exact() ? 1 : 4); ++i) {
    point[first] = std::array{range.low, range.high, -0.0L, 0.0L}[i];
    if (range.allows(point[first])) include_corners(function, x, first + 1, point, result);
  }
}

template <typename Evaluate>
Number over_ranges(const Evaluate& function, std::span<const Number> x, bool is_irregular) {
  Point point{};
  std::ranges::transform(x, point.begin(), &Number::value);
  Number result = function(point);
  if (is_irregular) return Number::unknown(result.value);
  if (!std::ranges::all_of(x, &Number::is_exact)) include_corners(function, x, 0, point, result);
  return result;
}

Number evaluate(const Formula& formula, DType dtype, std::span<const Number> x) {
  Number result = over_ranges([&](const Point& point) { return formula.at(dtype, point); }, x,
                              is_irregular(formula, dtype, x));
  if (formula.extremes == Extremes::Wave && x[0].low < x[0].high) {
    const Real bulge = (x[0].high - x[0].low) * (x[0].high - x[0].low) / 8;
    result.low -= bulge;
    result.high += bulge;
  }
  return formula.ulps == 0 ? result : widen(result, dtype, formula.ulps);
}

Real cast(DType from, DType to, Real x) {
  if (to == DType::Bool) return x != 0 ? 1 : 0;
  if (is_half(to) && !is_float(from)) return round_to(to, round_to(DType::F32, x));
  if (is_float(to)) return round_to(to, x);
  x = std::trunc(x);
  if (!(x >= -0x1p63L && x < 0x1p64L)) return kNan;
  const Real wrapped = wrap_to(to, bits_of_integer(x));
  return is_float(from) && wrapped != x ? kNan : wrapped;
}

Real bitcast(DType from, DType to, Real x) {
  if (std::isnan(x)) return kNan;  // Its sign and payload are the device's choice.
  Tensor element(from, {});
  element.elements[0] = x;
  return Tensor(to, {}, element.bytes()).elements[0].value;
}

Number choose(const Number& condition, const Number& if_true, const Number& if_false) {
  Number result = condition.value != 0 ? if_true : if_false;
  if (!condition.is_exact()) result.include(condition.value != 0 ? if_false : if_true);
  return result;
}

Number evaluate(Function function, const Formula* formula, DType from, DType to,
                std::span<const Number> x) {
  switch (function) {
    case Function::Where:
      return choose(x[0], x[1], x[2]);
    case Function::Cast:
      return over_ranges([&](const Point& point) { return cast(from, to, point[0]); }, x,
                         is_float(from) ? x[0].is_unknown() : !x[0].is_exact());
    case Function::Bitcast:
      return over_ranges([&](const Point& point) { return bitcast(from, to, point[0]); }, x,
                         !x[0].is_exact());
    case Function::MultiplyAdd: {
      Accumulator sum(ir::Reduction::Sum, to);
      sum.add_product(x[0], x[1]);
      sum.add(x[2]);
      return sum.result();
    }
    case Function::Minimum:
    case Function::Maximum:
      if (is_float(to)) {  // As a reduction, which allows either zero.
        Accumulator best(
            function == Function::Minimum ? ir::Reduction::Minimum : ir::Reduction::Maximum, to);
        best.add(x[0]);
        best.add(x[1]);
        return best.result();
      }
      [[fallthrough]];
    default:
      return evaluate(*formula, from, x);
  }
}

}  // namespace

bool is_direct(Function function, DType operands) {
  return !ir::is_composite(function) || find_formula(ir::info(function).name, operands) != nullptr;
}

Tensor pointwise(Function function, DType result_dtype, const Operands& operands) {
  const DType from = operands.back()->dtype;
  const std::string_view name = ir::info(function).name;
  const Formula* formula = find_formula(name, from);
  ensure(formula != nullptr || function <= Function::Bitcast, "the reference lacks a function");
  Tensor result(result_dtype, operands[0]->shape);
  std::vector<Number> x(operands.size());
  for (int64_t i = 0; i < result.size(); ++i) {
    for (size_t j = 0; j < x.size(); ++j) x[j] = operands[j]->elements[i];
    Number& element = result.elements[i] = evaluate(function, formula, from, result_dtype, x);
    if (name == "copysign" && std::isnan(x[1].value)) forget({&element, 1});  // NaN has any sign.
    if (is_float(result_dtype)) continue;
    // An integer has no sign of zero, and is either exact or unknown.
    const Real value = std::isnan(element.value) ? 0 : element.value + 0;
    element = element.low == element.high ? value : Number::unknown(value);
  }
  return result;
}

Number apply(std::string_view name, DType dtype, std::initializer_list<Number> operands) {
  return evaluate(*find_formula(name, dtype), dtype, operands);
}

}  // namespace kiln::reference
