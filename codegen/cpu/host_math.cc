#include "codegen/cpu/host_math.h"

#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <numbers>

#include "base/dtypes.h"
#include "ir/functions/polynomial.h"

namespace kiln::codegen {
namespace {

using Text = std::string;

struct Format {
  int mantissa_bits, bias;
  double lowest, highest;    // Beyond these, exp is 0 or infinity.
  double ln2_high, ln2_low;  // The first is short enough for its multiples to be exact.
  uint64_t root_half;        // The bits of sqrt(1 / 2).
};

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr Format kSingle = {23,
                            127,
                            -105,
                            89,
                            0x1.62e4p-1,
                            0x1.7f7d1cf79abcap-20,
                            std::bit_cast<uint32_t>(static_cast<float>(kRootHalf))};
constexpr Format kDouble = {52,
                            1023,
                            -746,
                            710,
                            0x1.62e42feep-1,
                            0x1.a39ef35793c76p-33,
                            std::bit_cast<uint64_t>(kRootHalf)};

// (exp(r) - 1 - r) / r^2, for |r| <= ln 2 / 2.
const ir::Fit& exp_tail() {
  static const ir::Fit kFit(
      [](long double r) {
        long double sum = 0;
        for (int k = 24; k >= 2; --k) sum = (1 + r * sum) / k;
        return sum;
      },
      -0.3466, 0.3466, 8);
  return kFit;
}

// (2 atanh(s) - 2 s) / s^3, in z = s^2. It has no trouble with the negative half of the interval,
// which only keeps the fit in powers of z.
const ir::Fit& atanh_tail() {
  static const ir::Fit kFit(
      [](long double z) {
        long double sum = 0;
        for (int k = 41; k >= 3; k -= 2) sum = 2.0L / k + z * sum;
        return sum;
      },
      -0.0295, 0.0295, 32);
  return kFit;
}

// Each function takes `x`. Equal steps are spelled alike, so that the compiler merges them.
class MathWriter {
 public:
  MathWriter(TranslationUnit& unit, Type type)
      : unit_(unit),
        type_(type),
        bits_{unsigned_like(type.dtype), type.width},
        format_(*by_precision(type.dtype, &kSingle, &kDouble)) {}

  // The power is applied in two halves, so that the last multiplication itself overflows or rounds
  // to a subnormal. A NaN passes through r.
  Text exp() {
    if (type_.width == 1) {
      open_usual_case(text("__builtin_elementwise_abs(x) < {}", number(0.65 * format_.bias)));
      const Text shifted = shifted_exponent("x"), rest = rest_of("x", shifted);
      close_usual_case(text("({} + 1) * {}", rest, power_of(shifted)));
    }
    const Reduced parts = reduce();
    return text("({} + 1) * {} * {}", parts.rest, parts.half, parts.other_half);
  }

  // 2^n (rest + 1) - 1, with half of the power taken out of both terms.
  Text expm1() {
    const Reduced parts = reduce();
    const Text start = let(text("{} - {}", parts.half, reciprocal_of_power(parts.other_half)));
    const Text result = text("{} * {}", fma(parts.rest, parts.half, start), parts.other_half);
    return text("x == 0 ? x : {}", result);
  }

  // e / (e + 2), with e = expm1(2 |x|). Beyond 20 that is 1, so the power cannot overflow.
  Text tanh() {
    const Text sign = text("({} & {})", bits("x"), bits(number(-0.0)));
    const Text size = let(real(bits("x") + " ^ " + sign));
    const Text twice = let(text("{0} > {1} ? {2} : {0} + {0}", size, number(20), number(40)));
    const Text shifted = shifted_exponent(twice), power = power_of(shifted);
    const Text e = let(fma(rest_of(twice, shifted), power, "(" + power + " - 1)"));
    return real(text("{} | {}", bits(let(text("{0} / ({0} + 2)", e))), sign));
  }

  Text log() {
    const Text least_normal = number(std::ldexp(1, 1 - format_.bias));
    if (type_.width == 1) {
      const uint64_t normals = uint64_t{2} * format_.bias << format_.mantissa_bits;
      open_usual_case(text("{} - {} < {}{}", bits("x"), bits(least_normal), normals, suffix()));
      close_usual_case(log_of_normal("x", number(0)));
    }
    const Text tiny = "x < " + least_normal;
    const Text normal = let(text("{} ? x * {} : x", tiny, number(0x1p60)));
    return with_limits("x",
                       log_of_normal(normal, text("({} ? {} : {})", tiny, number(60), number(0))));
  }

  // The mantissa of 1 + x, less one, comes from x itself, and so is not rounded while x is small.
  Text log1p() {
    const Text sum = let("x + 1");
    const Text biased = biased_exponent(sum);
    // Four times the scale is normal even for the largest x.
    const Text scale =
        let(real(text("({} - {}) << {}", 2 * format_.bias + 2, biased, format_.mantissa_bits)) +
            " * " + number(0.25));
    const Text result = logarithm(let(fma("x", scale, "(" + scale + " - 1)")), exponent_of(biased));
    return text("x == 0 ? x : {}", with_limits(sum, result));
  }

  // One correction of x * reciprocal by its residual rounds as x / y does, unless the residual
  // underflows or something is not finite. Neither happens while the estimate is in the middle half
  // of the exponent's range, where the exponent's top two bits differ.
  Text quotient() {
    const Text estimate = let("x * reciprocal");
    const uint64_t top = uint64_t{1} << (8 * size_of(type_.dtype) - 2);
    divide_if_any(text("(({0} + {1}{3}) & {2}{3}) == 0", bits(estimate), top / 2, top, suffix()));
    return fma(let(fma("-" + estimate, "y", "x")), "reciprocal", estimate);
  }

  // x times 1 / y in twice the precision. Only two of these steps depend on x, so the others leave
  // the loop. The two parts have one sign, which keeps infinities and zeros as they should be.
  Text quotient_for_sum() {
    divide_if_any("reciprocal != reciprocal");
    const Text high = let(real(bits("reciprocal") + " - 1"));
    const Text low = let(fma("-y", high, number(1)) + " * reciprocal");
    return fma("x", high, let("x * " + low));
  }

 private:
  // A scalar can branch around the steps that only extreme arguments need. The result is the same.
  void open_usual_case(const Text& test) {
    unit_.helpers.open(text("if (__builtin_expect({}, 1))", test));
  }
  void close_usual_case(const Text& result) {
    unit_.helpers.line("return {};", result);
    unit_.helpers.close();
  }

  // Of `normal` over 2^excess.
  Text log_of_normal(const Text& normal, const Text& excess) {
    const Text biased = biased_exponent(normal);
    const Text mantissa = real(
        text("{} - (({} - {}) << {})", bits(normal), biased, format_.bias, format_.mantissa_bits));
    const Text exponent = let(text("{} - {}", exponent_of(biased), excess));
    return logarithm(let(mantissa + " - 1"), exponent);
  }

  void divide_if_any(const Text& test) {
    unit_.helpers.line("if (__builtin_expect(__builtin_reduce_or({}) != 0, 0)) return x / y;",
                       test);
  }

  // exp(x) = (rest + 1) * half * other_half.
  struct Reduced {
    Text rest, half, other_half;
  };

  Reduced reduce() {
    const Text above = let(text("x < {0} ? {0} : x", number(format_.lowest)));
    const Text x = let(text("{1} > {0} ? {0} : {1}", number(format_.highest), above));
    const Text shifted = shifted_exponent(x), shift = exponent_shift();
    const Text half = let(fma(let(shifted + " - " + shift), number(0.5), shift));
    return {rest_of(x, shifted), power_of(half),
            power_of(text("{} - ({} - {})", shifted, half, shift))};
  }

  // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
  Text exponent_shift() { return number(std::ldexp(3, format_.mantissa_bits - 1) + format_.bias); }
  Text shifted_exponent(const Text& x) {
    return let(fma(x, number(std::numbers::log2e), exponent_shift()));
  }
  Text power_of(const Text& shifted) {
    return let(real(text("{} << {}", bits(shifted), format_.mantissa_bits)));
  }

  // exp(x) / power_of(shifted) - 1.
  Text rest_of(const Text& x, const Text& shifted) {
    const Text n = let(shifted + " - " + exponent_shift());
    const Text r = let(fma(n, number(-format_.ln2_low), fma(n, number(-format_.ln2_high), x)));
    const Text square = let(r + " * " + r);
    return let(fma(square, polynomial(exp_tail(), r, square), r));
  }

  Text reciprocal_of_power(const Text& power) {
    return real(text("{}{} - {}", uint64_t{2} * format_.bias << format_.mantissa_bits, suffix(),
                     bits(power)));
  }

  // Of the power of two that leaves a mantissa in [sqrt(1 / 2), sqrt(2)).
  Text biased_exponent(const Text& value) {
    const uint64_t one = static_cast<uint64_t>(format_.bias) << format_.mantissa_bits;
    const Text name = text("t{}", names_++);
    unit_.helpers.line("const {} {} = ({} + {}{}) >> {};", unit_.name(bits_), name, bits(value),
                       one - format_.root_half, suffix(), format_.mantissa_bits);
    return name;
  }

  // A small integer becomes a float by standing in the low bits of a power of two.
  Text exponent_of(const Text& biased) {
    const double power = std::ldexp(1, format_.mantissa_bits);
    return let(text("{} - {}", real(text("{} | {}", biased, bits(number(power)))),
                    number(power + format_.bias)));
  }

  // exponent * ln 2 + log(1 + f), as 2 atanh(s) with s = f / (2 + f), so that 2 s = f - s f.
  Text logarithm(const Text& f, const Text& exponent) {
    const Text s = let(text("{0} / ({0} + 2)", f));
    const Text z = let(s + " * " + s);
    const Text tail = polynomial(atanh_tail(), z, let(z + " * " + z));
    const Text small = let(fma(s, fma(z, tail, "-" + f), f));
    return let(
        fma(exponent, number(format_.ln2_high), fma(exponent, number(format_.ln2_low), small)));
  }

  // The logarithm of what is not a positive finite number.
  Text with_limits(const Text& value, const Text& result) {
    const Text infinity =
        unit_.splat(text("({})__builtin_inf()", unit_.name({type_.dtype})), type_);
    const Text nan = unit_.splat(text("({})__builtin_nan(\"\")", unit_.name({type_.dtype})), type_);
    const Text finite = let(text("{0} < {1} ? {2} : {0}", value, infinity, result));
    const Text signless = let(text("{} == 0 ? -{} : {}", value, infinity, finite));
    return text("({} < 0 ? {} : {})", value, nan, signless);
  }

  // The even and the odd terms are two chains, which halves the latency.
  Text polynomial(const ir::Fit& fit, const Text& x, const Text& square) {
    const std::vector<double>& coefficients = fit.coefficients(type_.dtype);
    std::array<Text, 2> chains;
    for (size_t i = coefficients.size(); i-- > 0;) {
      Text& chain = chains.at(i % 2);
      chain = chain.empty() ? number(coefficients[i])
                            : let(fma(chain, square, number(coefficients[i])));
    }
    return let(fma(chains[1], x, chains[0]));
  }

  Text let(const Text& value) {
    Text name = text("t{}", names_++);
    unit_.helpers.line("const {} {} = {};", unit_.name(type_), name, value);
    return name;
  }
  Text number(double value) {
    return unit_.splat(text("({}){:a}", unit_.name({type_.dtype}), value), type_);
  }
  Text fma(const Text& a, const Text& b, const Text& c) {
    return "(" + unit_.apply(ir::Function::MultiplyAdd, type_, type_.dtype, std::array{a, b, c}) +
           ")";
  }
  Text bits(const Text& value) { return unit_.bitcast(value, bits_); }
  Text real(const Text& value) { return unit_.bitcast(value, type_); }
  const char* suffix() const { return size_of(type_.dtype) == 8 ? "ul" : "u"; }

  TranslationUnit& unit_;
  const Type type_, bits_;
  const Format& format_;
  int names_ = 0;
};

}  // namespace

bool define_host_math(TranslationUnit& unit, std::string_view function, Type type,
                      const std::string& name) {
  static const std::map<std::string_view, Text (MathWriter::*)()> kWriters = {
      {"exp", &MathWriter::exp},
      {"expm1", &MathWriter::expm1},
      {"log", &MathWriter::log},
      {"log1p", &MathWriter::log1p},
      {"tanh", &MathWriter::tanh}};
  const auto found = kWriters.find(function);
  if (found == kWriters.end()) return false;
  // Scalars are many and rarely hot, so inlining each would only slow the compile.
  const std::string_view prefix = type.width == 1 ? "static inline" : unit.dialect.function;
  unit.helpers.open(text("\n{0} {1} {2}({1} x)", prefix, unit.name(type), name));
  unit.helpers.line("return {};", (MathWriter(unit, type).*found->second)());
  unit.helpers.close();
  return true;
}

std::string declare_host_quotient(TranslationUnit& unit, ir::Function function, Type type) {
  const std::string own = unit.name(type);
  std::string name = text("{}_{}", ir::info(function).name, own);
  if (!unit.declares(name)) return name;
  unit.helpers.open(
      text("\n{0} {1} {2}({1} x, {1} y, {1} reciprocal)", unit.dialect.function, own, name));
  MathWriter writer(unit, type);
  const bool is_exact = function == ir::Function::DivideByReciprocal;
  unit.helpers.line("return {};", is_exact ? writer.quotient() : writer.quotient_for_sum());
  unit.helpers.close();
  return name;
}

}  // namespace kiln::codegen
