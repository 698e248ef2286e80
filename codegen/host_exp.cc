#include "codegen/host_exp.h"

#include <array>
#include <numbers>

namespace kiln::codegen {
namespace {

struct Format {
  int mantissa_bits, bias;
  double lowest, highest;    // Beyond these the result is 0 or infinity.
  double ln2_high, ln2_low;  // The first is short enough for its multiples to be exact.
  int degree;  // Of the Taylor series, whose rest is below a tenth of an ulp on |r| <= ln 2 / 2.
};

constexpr Format kSingle = {23, 127, -105, 89, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, 7};
constexpr Format kDouble = {52, 1023, -746, 710, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, 13};

}  // namespace

// exp(x) = exp(r) * 2^n, with r = x - n ln 2. The power is applied in two halves, so that the last
// multiplication itself overflows or rounds to a subnormal. A NaN passes through r.
void define_host_exp(TranslationUnit& unit, Type type, const std::string& name) {
  const bool single = type.dtype == DType::F32;
  const Format& format = single ? kSingle : kDouble;
  const std::string real = unit.name(type);
  const auto number = [&](double value) {
    return unit.splat(text("({}){}", unit.name({type.dtype}), value), type);
  };
  const auto multiply_add = [&](const std::string& a, const std::string& b, const std::string& c) {
    return unit.apply(ir::Function::MultiplyAdd, type, type.dtype, std::array{a, b, c});
  };
  const auto power_of_two = [&](const std::string& shifted) {
    const std::string bits = unit.bitcast(shifted, {single ? DType::U32 : DType::U64, type.width});
    return unit.bitcast(text("{} << {}", bits, format.mantissa_bits), type);
  };
  SourceWriter& out = unit.helpers;
  out.open(text("\n{0} {1} {2}({1} x)", unit.dialect.function, real, name));
  out.line("x = x < {0} ? {0} : x;", number(format.lowest));
  out.line("x = x > {0} ? {0} : x;", number(format.highest));
  out.line(
      "// Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.");
  out.line("const {} shift = {};", real,
           number(static_cast<double>((int64_t{3} << (format.mantissa_bits - 1)) + format.bias)));
  out.line("const {} shifted = {}, n = shifted - shift;", real,
           multiply_add("x", number(std::numbers::log2e), "shift"));
  out.line("{} r = {};", real, multiply_add("n", number(-format.ln2_high), "x"));
  out.line("r = {};", multiply_add("n", number(-format.ln2_low), "r"));
  double factorial = 1;
  for (int k = 2; k <= format.degree; ++k) factorial *= k;
  out.line("{} series = {};", real, number(1 / factorial));
  for (int k = format.degree; k > 0; --k) {
    factorial /= k;
    out.line("series = {};", multiply_add("series", "r", number(1 / factorial)));
  }
  out.line("const {} half = {}, rest = shifted - (half - shift);", real,
           multiply_add("n", number(0.5), "shift"));
  out.line("return series * {} * {};", power_of_two("half"), power_of_two("rest"));
  out.close();
}

}  // namespace kiln::codegen
