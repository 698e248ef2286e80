#include "codegen/print/translation_unit.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/dtypes.h"
#include "base/processors.h"
#include "codegen/cpu/host_math.h"
#include "codegen/print/halves.h"
#include "ir/scalar.h"

namespace kiln::codegen {
namespace {

using ir::Function;

// Knuth's two-sum. Once the sum is not finite its error term means nothing.
constexpr std::string_view kFloatPairs = R"(typedef float2 f64;
static inline f64 add_pairs(f64 a, f64 b) {
  const f32 sum = a.x + b.x, part = sum - a.x;
  const f32 error = (a.x - (sum - part)) + (b.x - part) + a.y + b.y, high = sum + error;
  return isfinite(high) ? (f64)(high, error - (high - sum)) : (f64)(sum, 0.0f);
}
)";

std::string scalar_types(const Target& target) {
  std::string types;
  for (const DType dtype : kDTypes) {
    if (dtype == DType::Bool || dtype == DType::F64 || is_complex(dtype)) continue;
    types += text("typedef {} {};\n", info(dtype).c_type, name_of(dtype));
  }
  types += "typedef struct { i32 check, caller; i64 value; } Status;\n";
  return types.append(target.has_f64 ? "typedef double f64;\n" : kFloatPairs);
}

}  // namespace

std::string TranslationUnit::name(Type type) {
  std::string element(name_of(type.dtype == DType::Bool ? DType::U8 : type.dtype));
  if (type.width == 1) return element;
  std::string vector = text("{}x{}", element, type.width);
  if (declares(vector)) {
    const int size = size_of(type.dtype);
    types_.line("typedef {} {} __attribute__((vector_size({}), aligned({})));", element, vector,
                size * type.width, size);
  }
  return vector;
}

std::string TranslationUnit::literal(ir::Expr constant) {
  const DType dtype = constant->dtype;
  const auto bits = static_cast<uint64_t>(constant->number);
  if (is_float_pair(dtype)) return "(f64)(0.0f)";  // Only ever the start of a sum.
  std::string digits;
  if (is_float(dtype) && !is_half(dtype)) {
    const double value = ir::Scalar{dtype, bits}.real();
    const bool is_wide = size_of(dtype) == 8;
    if (!std::isfinite(value)) return bitcast(text("{:#x}{}", bits, is_wide ? "ul" : "u"), {dtype});
    digits = is_wide ? text("{}", value) : text("{}", static_cast<float>(value));
    if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
    digits += info(dtype).c_suffix;
  } else if (dtype == DType::I32 && constant->low != INT32_MIN) {
    digits = std::to_string(constant->low);
  } else if (dtype == DType::I64 && constant->low != INT64_MIN) {
    digits = std::to_string(constant->low) + "l";
  } else {
    return text("({}){}{}", name({dtype}), bits, size_of(dtype) == 8 ? "ul" : "u");
  }
  return digits.starts_with('-') ? "(" + digits + ")" : digits;
}

std::string TranslationUnit::splat(const std::string& scalar, Type type) {
  return type.width == 1 ? scalar : text("splat({}, {})", name(type), scalar);
}

std::string TranslationUnit::convert(const std::string& value, DType from, Type to) {
  if (from == to.dtype) return value;
  if (is_half(from)) return convert(widen_half(*this, value, {from, to.width}), DType::F32, to);
  if (is_half(to.dtype)) return round_to_half(*this, value, from, to);
  if (is_float_pair(to.dtype)) return text("(f64)({}, 0.0f)", value);
  if (is_float_pair(from)) return text("({}).x", value);
  if (to.width == 1) return text("({})({})", name(to), value);
  return text("convert({}, {})", name(to), value);
}

// C leaves a float that is out of range undefined, and LLVM would drop the bounds check of an index
// made from one. It becomes the lowest integer here. Narrow types wrap from 32 bits, as in NumPy.
std::string TranslationUnit::truncate(const std::string& value, Type from, DType to) {
  const DType wide = size_of(to) < 4 ? DType::I32 : to;
  const std::string end = text("0x1p{}f", 8 * size_of(wide) - (is_signed(wide) ? 1 : 0));
  const std::string lowest = is_signed(wide) ? "-" + end : "0.0f";
  const std::string held = text("(({0} >= {1}) & ({0} < {2})) ? {0} : {1}", value, lowest, end);
  return convert(convert(held, from.dtype, {wide, from.width}), wide, {to, from.width});
}

std::string TranslationUnit::bitcast(const std::string& value, Type to) {
  return fmt::format(fmt::runtime(dialect.bitcast), name(to), value);
}

namespace {

// One instruction in place of three, on the GPUs that have it. It drops a NaN's payload.
std::string declare_extreme(TranslationUnit& unit, bool is_minimum) {
  std::string name = is_minimum ? "least_f32" : "greatest_f32";
  if (!unit.declares(name)) return name;
  unit.helpers.open(text("\n{} f32 {}(f32 a, f32 b)", unit.dialect.function, name));
  unit.helpers.line("#if __CUDA_ARCH__ >= 800");
  unit.helpers.line(R"(asm("{}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));)",
                    is_minimum ? "min" : "max");
  unit.helpers.line("return a;");
  unit.helpers.line("#else");
  unit.helpers.line("return ((a != a) | (a {} b)) ? a : b;", is_minimum ? "<" : ">");
  unit.helpers.line("#endif");
  unit.helpers.close();
  return name;
}

}  // namespace

std::string TranslationUnit::combine(ir::Reduction reduction, Type type, const std::string& left,
                                     const std::string& right) {
  const bool is_minimum = reduction == ir::Reduction::Minimum;
  if (target.device.backend == Backend::Cuda && type.dtype == DType::F32 &&
      (is_minimum || reduction == ir::Reduction::Maximum)) {
    return text("{}({}, {})", declare_extreme(*this, is_minimum), left, right);
  }
  return apply(ir::function_of(reduction), type, type.dtype, std::array{left, right});
}

std::string TranslationUnit::apply(Function function, Type from, DType to,
                                   std::span<const std::string> operands) {
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const auto truth = [&](const std::string& comparison) {
    if (from.width == 1) return comparison;
    return text("-convert({}, {})", name({DType::Bool, from.width}), comparison);
  };
  switch (function) {
    case Function::Less:
    case Function::LessEqual:
    case Function::Equal:
    case Function::NotEqual:
      return truth(text("{} {} {}", a, ir::info(function).spelling, b));
    case Function::Minimum:
    case Function::Maximum: {
      const char* beats = function == Function::Minimum ? "<" : ">";
      if (!is_float(to)) return text("{0} {2} {1} ? {0} : {1}", a, b, beats);
      // Not two nested choices: LLVM 19 gets those wrong when a is a magnitude and b is zero.
      return text("(({0} != {0}) | ({0} {2} {1})) ? {0} : {1}", a, b, beats);
    }
    case Function::Where: {
      const Type mask = {signed_like(to), from.width};
      const std::string condition = from.width == 1 ? a : convert(a, DType::Bool, mask);
      return text("{} ? {} : {}", condition, operands[1], b);
    }
    case Function::Cast:
      if (is_half(from.dtype)) {
        return apply(function, {DType::F32, from.width}, to,
                     std::array{widen_half(*this, a, from)});
      }
      if (is_float(from.dtype) && is_integer(to)) return truncate(a, from, to);
      return to == DType::Bool ? truth(a + " != 0") : convert(a, from.dtype, {to, from.width});
    case Function::Bitcast:
      return bitcast(a, {to, from.width});
    case Function::MultiplyAdd:
      if (!target.has_fma) return text("{} * {} + {}", a, operands[1], b);
      return text("{}({})", library_function("fma", from, 3), join(operands));
    case Function::DivideByReciprocal:
    case Function::QuotientForSum:
      if (!target.has_fma || from.width == 1) return text("{} / {}", a, operands[1]);
      return text("{}({})", declare_host_quotient(*this, function, from), join(operands));
    default:
      return arithmetic(function, from, operands);
  }
}

std::string TranslationUnit::arithmetic(Function function, Type type,
                                        std::span<const std::string> operands) {
  const std::string_view spelling = ir::info(function).spelling;
  if (is_float_pair(type.dtype)) return text("add_pairs({})", join(operands));
  if (std::isalpha(spelling.front()) != 0) {
    return text("{}({})", library_function(spelling, type, operands.size()), join(operands));
  }
  // The host compiler is told that integers wrap. Elsewhere only unsigned ones do.
  const bool wraps = function <= Function::Negative || function == Function::ShiftLeft;
  std::string cast;
  if (wraps && is_integer(type.dtype) && !target.device.is_host()) {
    cast = size_of(type.dtype) == 8 ? "(u64)" : "(u32)";
  }
  if (operands.size() == 1) return text("{}{}{}", spelling, cast, operands[0]);
  std::string right = operands[1];
  if (function == Function::ShiftLeft || function == Function::ShiftRight) {
    right = text("({} & {})", right, 8 * size_of(type.dtype) - 1);
  } else if (function == Function::TruncatedQuotient || function == Function::TruncatedRemainder) {
    right = is_signed(type.dtype) ? text("((({0} == 0) | ({0} == -1)) ? 1 : {0})", right)
                                  : text("({0} == 0 ? 1 : {0})", right);
  }
  return text("{0}{1} {2} {0}{3}", cast, operands[0], spelling, right);
}

std::string TranslationUnit::library_function(std::string_view function, Type type, size_t arity) {
  if (target.device.backend == Backend::OpenCl) return std::string(function);
  if (target.device.backend == Backend::Cuda) {
    return text("{}{}", function, info(type.dtype).c_suffix);
  }
  constexpr std::array kInstructions = {"sqrt", "floor",    "ceil", "trunc",
                                        "rint", "copysign", "fma"};
  if (function == "fabs") return "__builtin_elementwise_abs";
  if (std::ranges::count(kInstructions, function) > 0) {
    return text("__builtin_elementwise_{}", function);
  }
  return host_function(function, type, arity);
}

namespace {

// Declares `pointer`, to a function of the system's that takes and gives the type `type`.
void import_function(TranslationUnit& unit, std::string_view pointer, const std::string& symbol,
                     const std::string& type, size_t arity) {
  if (std::ranges::count(unit.imports, symbol) == 0) unit.imports.push_back(symbol);
  unit.helpers.line("const auto {0} = ({1} (*)({1}{2}))kiln_imports[{3}];  // {4}", pointer, type,
                    arity == 2 ? ", " + type : "",
                    std::ranges::find(unit.imports, symbol) - unit.imports.begin(), symbol);
}

// What runs where the system lacks the vector function `call`.
void call_for_each_lane(TranslationUnit& unit, const std::string& symbol, Type type, size_t arity) {
  const std::string element = unit.name({type.dtype});
  const auto lane = [&](const char* value) { return text("(({}*)&{})[i]", element, value); };
  SourceWriter& out = unit.helpers;
  out.open("if (call == nullptr)");
  import_function(unit, "scalar", symbol, element, arity);
  out.line("{} result;", unit.name(type));
  out.line("#pragma nounroll");
  out.line("for (int i = 0; i < {}; ++i) {} = scalar({}{});", type.width, lane("result"), lane("a"),
           arity == 2 ? ", " + lane("b") : "");
  out.line("return result;");
  out.close();
}

}  // namespace

// Every width, scalars too, calls the same libmvec routine, so a value that is computed twice
// comes out the same.
std::string TranslationUnit::host_function(std::string_view function, Type type, size_t arity) {
  const std::string own = name(type);
  std::string helper = text("{}_{}", function, own);
  if (!declares(helper) || define_host_math(*this, function, type, helper)) return helper;
  const bool is_vector = target.has_vector_math && function != "fmod" && function != "nextafter";
  const int width = is_vector ? target.vector_bytes / size_of(type.dtype) : 1;
  const Processor& processor = processor_named(target.architecture);
  const std::string scalar = text("{}{}", function, info(type.dtype).c_suffix);
  const std::string vector =
      text("{}N{}{}_{}", processor.vector_math, width, std::string(arity, 'v'), scalar);
  const std::string native = name({type.dtype, width});
  helpers.open(text("\n{0} {1} {2}({1} a{3})", dialect.function, own, helper,
                    arity == 2 ? ", " + own + " b" : ""));
  import_function(*this, "call", is_vector ? vector : scalar, native, arity);
  if (is_vector && processor.family->may_lack_vector_math) {
    call_for_each_lane(*this, scalar, type, arity);
  }
  const auto call = [&](auto&& piece) {
    return text("call({}{})", piece("a"), arity == 2 ? ", " + piece("b") : "");
  };
  if (type.width >= width) {
    helpers.line("{} result;", own);
    for (int i = 0; i < type.width / width; ++i) {
      const auto piece = [&](const char* value) {
        return text("(({}*)&{})[{}]", native, value, i);
      };
      helpers.line("{} = {};", piece("result"), call(piece));
    }
    helpers.line("return result;");
  } else {
    helpers.line("{} result = {};", native, call([&](const char* value) {
                   if (type.width == 1) return splat(value, {type.dtype, width});
                   std::string lanes;
                   for (int i = 0; i < width; ++i) lanes += text(", {}", i % type.width);
                   return text("__builtin_shufflevector({0}, {0}{1})", value, lanes);
                 }));
    helpers.line("return *({}*)&result;", own);
  }
  helpers.close();
  return helper;
}

void TranslationUnit::define_kernel(std::string_view name, int block, std::string_view residency,
                                    std::string_view parameters, std::string_view body) {
  functions +=
      text("\n{}\nvoid {}({}) {{\n{}}}\n",
           fmt::format(fmt::runtime(dialect.kernel), block, residency), name, parameters, body);
}

std::string TranslationUnit::source() const {
  if (functions.empty()) return "";
  std::string source;
  if (target.device.backend == Backend::OpenCl) {
    if (target.has_f64) source += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
    if (target.has_atomics64)
      source += "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n";
  }
  source += scalar_types(target);
  source += types_.source() + '\n';
  source += dialect.preamble;
  if (!imports.empty())
    source += text("\nextern \"C\" {{ void* kiln_imports[{}]; }}\n", imports.size());
  return source + helpers.source() + functions;
}

}  // namespace kiln::codegen
