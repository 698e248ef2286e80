#include "ir/scalar.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/dispatch.h"
#include "base/dtypes.h"

namespace kiln::ir {
namespace {

template <typename T>
Scalar scalar_of(T number) {
  Scalar scalar{dtype_of<T>()};
  std::memcpy(&scalar.bits, &number, sizeof(T));
  return scalar;
}

// The bits of a half after its sign are an exponent and a fraction, as in any IEEE format.
struct HalfFormat {
  explicit HalfFormat(DType dtype)
      : fraction_bits(info(dtype).precision - 1),
        lowest_exponent(2 - (1 << (14 - fraction_bits))),
        infinity(0x7FFF >> fraction_bits << fraction_bits) {}

  double decode(uint64_t bits) const {
    const int magnitude = static_cast<int>(bits & 0x7FFF);
    const int steps = std::max((magnitude >> fraction_bits) - 1, 0);
    double number =
        std::ldexp(magnitude - (steps << fraction_bits), lowest_exponent + steps - fraction_bits);
    if (magnitude >= infinity) number = magnitude == infinity ? HUGE_VAL : std::nan("");
    return (bits & 0x8000) != 0 ? -number : number;
  }

  uint64_t encode(double number) const {
    const uint64_t sign = std::signbit(number) ? 0x8000 : 0;
    if (std::isnan(number)) return sign | infinity | 1 << (fraction_bits - 1);
    const double size = std::min(std::abs(number), 0x1p200);
    const int exponent = size == 0 ? lowest_exponent : std::max(std::ilogb(size), lowest_exponent);
    const auto digits = static_cast<int>(std::rint(std::ldexp(size, fraction_bits - exponent)));
    return sign | std::min(((exponent - lowest_exponent) << fraction_bits) + digits, infinity);
  }

  int fraction_bits, lowest_exponent, infinity;
};

// Converts from the widest type of a kind, which holds every value of the others.
template <typename Wide>
Scalar narrow(Wide number, DType to) {
  if (is_complex(to)) return {to, narrow(number, real_dtype(to)).bits};
  if (is_half(to)) {
    // As on a device, an integer goes by way of f32.
    using Through = std::conditional_t<std::is_integral_v<Wide>, float, double>;
    return {to, HalfFormat(to).encode(static_cast<Through>(number))};
  }
  return dispatch(to, [&]<typename T>() {
    if constexpr (std::is_floating_point_v<Wide> && std::is_integral_v<T> &&
                  !std::is_same_v<T, bool>) {
      if (!(number >= -0x1p63 && number < 0x1p64)) return scalar_of(T{});
      return scalar_of(number < 0 ? static_cast<T>(static_cast<int64_t>(number))
                                  : static_cast<T>(static_cast<uint64_t>(number)));
    } else {
      return scalar_of(static_cast<T>(number));
    }
  });
}

template <typename T>
std::optional<Scalar> compare(Function function, T x, T y) {
  // clang-format off
  switch (function) {
    case Function::Less:      return scalar_of(x < y);
    case Function::LessEqual: return scalar_of(x <= y);
    case Function::Equal:     return scalar_of(x == y);
    case Function::NotEqual:  return scalar_of(x != y);
    default:                  return std::nullopt;
  }
  // clang-format on
}

std::optional<double> call_library(std::string_view name, DType dtype, double x, double y) {
  static const std::map<std::string_view, double (*)(double)> kUnary = {
      {"sqrt", sqrt},   {"fabs", fabs},   {"floor", floor}, {"ceil", ceil},   {"trunc", trunc},
      {"rint", rint},   {"exp", exp},     {"exp2", exp2},   {"expm1", expm1}, {"log", log},
      {"log2", log2},   {"log10", log10}, {"log1p", log1p}, {"cbrt", cbrt},   {"sin", sin},
      {"cos", cos},     {"tan", tan},     {"asin", asin},   {"acos", acos},   {"atan", atan},
      {"sinh", sinh},   {"cosh", cosh},   {"tanh", tanh},   {"asinh", asinh}, {"acosh", acosh},
      {"atanh", atanh}, {"erf", erf},     {"erfc", erfc}};
  static const std::map<std::string_view, double (*)(double, double)> kBinary = {
      {"copysign", copysign}, {"fmod", fmod},   {"nextafter", nextafter},
      {"pow", pow},           {"hypot", hypot}, {"atan2", atan2}};
  if (name == "nextafter" && by_precision(dtype, true, false)) {
    return std::nextafter(static_cast<float>(x), static_cast<float>(y));
  }
  if (kUnary.contains(name)) return kUnary.at(name)(x);
  if (kBinary.contains(name)) return kBinary.at(name)(x, y);
  return std::nullopt;
}

// Rounding the double result of + - * / or sqrt to float32 gives the float32 result.
std::optional<double> on_reals(Function function, DType dtype, double x, double y, double z) {
  // clang-format off
  switch (function) {
    case Function::Add:         return x + y;
    case Function::Subtract:    return x - y;
    case Function::Multiply:    return x * y;
    case Function::DivideByReciprocal:
    case Function::QuotientForSum:
    case Function::Divide:      return x / y;
    case Function::Negative:    return -x;
    case Function::MultiplyAdd: return std::fma(x, y, z);
    case Function::Minimum:     return x < y || std::isnan(x) ? x : y;
    case Function::Maximum:     return x > y || std::isnan(x) ? x : y;
    default:                    return call_library(info(function).spelling, dtype, x, y);
  }
  // clang-format on
}

// Wide enough that nothing but a product overflows, whatever the operands' signedness.
using Integer = __int128;

std::optional<Integer> on_integers(Function function, int width, Integer x, Integer y) {
  const Integer divisor = y == 0 || y == -1 ? 1 : y, count = y & (width - 1);
  // clang-format off
  switch (function) {
    case Function::Add:                return x + y;
    case Function::Subtract:           return x - y;
    case Function::Multiply:           return static_cast<uint64_t>(x) * static_cast<uint64_t>(y);
    case Function::Negative:           return -x;
    case Function::TruncatedQuotient:  return x / divisor;
    case Function::TruncatedRemainder: return x % divisor;
    case Function::And:                return x & y;
    case Function::Or:                 return x | y;
    case Function::Xor:                return x ^ y;
    case Function::ShiftLeft:          return x << count;
    case Function::ShiftRight:         return x >> count;
    case Function::Minimum:            return x < y ? x : y;
    case Function::Maximum:            return x > y ? x : y;
    default:                           return std::nullopt;
  }
  // clang-format on
}

}  // namespace

Scalar Scalar::load(DType dtype, const std::string& elements, size_t position) {
  Scalar scalar{dtype};
  std::memcpy(&scalar.bits, elements.data() + position * size_of(dtype),
              size_of(real_dtype(dtype)));
  return scalar;
}

std::string Scalar::bytes() const {
  std::string result(size_of(dtype), '\0');
  std::memcpy(result.data(), &bits, size_of(real_dtype(dtype)));
  return result;
}

Scalar Scalar::cast(DType to) const {
  if (to == dtype) return *this;
  if (is_complex(dtype)) return Scalar{real_dtype(dtype), bits}.cast(to);
  if (is_half(dtype)) return narrow(HalfFormat(dtype).decode(bits), to);
  if (is_float(dtype)) {
    return dispatch(dtype, [&]<typename T>() {
      T number;
      std::memcpy(&number, &bits, sizeof number);
      return narrow(static_cast<double>(number), to);
    });
  }
  if (!is_signed(dtype)) return narrow(bits, to);
  const int spare = 64 - 8 * size_of(dtype);
  return narrow(static_cast<int64_t>(bits << spare) >> spare, to);
}

__int128 Scalar::exact() const { return is_signed(dtype) ? Integer{integer()} : Integer{bits}; }

std::optional<Scalar> evaluate(Function function, DType result, std::span<const Scalar> operands) {
  const Scalar x = operands.front(), y = operands[operands.size() > 1 ? 1 : 0], z = operands.back();
  if (function == Function::Where) return x.bits != 0 ? y : z;
  if (function == Function::Cast) return x.cast(result);
  if (function == Function::Bitcast) return Scalar{result, x.bits};
  if (info(function).name == "real_part") return Scalar{result, x.bits};
  if (info(function).name == "imaginary_part") return Scalar{result};
  if (is_complex(x.dtype)) return std::nullopt;
  if (is_float(x.dtype)) {
    if (result == DType::Bool) return compare(function, x.real(), y.real());
    const auto real = on_reals(function, result, x.real(), y.real(), z.real());
    return real ? std::optional(narrow(*real, result)) : std::nullopt;
  }
  if (const auto truth = compare(function, x.exact(), y.exact())) return truth;
  const auto integer = on_integers(function, 8 * size_of(result), x.exact(), y.exact());
  return integer ? std::optional(narrow(static_cast<uint64_t>(*integer), result)) : std::nullopt;
}

}  // namespace kiln::ir
