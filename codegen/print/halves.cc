#include "codegen/print/halves.h"

namespace kiln::codegen {
namespace {

// A function of `x`, whose statements `write` gives. They serve scalars and vectors alike.
std::string call_helper(TranslationUnit& unit, Type from, Type to, const std::string& value,
                        const std::function<void(SourceWriter&)>& write) {
  const std::string name = text("{}_from_{}", unit.name(to), unit.name(from));
  if (unit.declares(name)) {
    unit.helpers.open(
        text("\n{} {} {}({} x)", unit.dialect.function, unit.name(to), name, unit.name(from)));
    write(unit.helpers);
    unit.helpers.close();
  }
  return text("{}({})", name, value);
}

bool has_f16c(const Target& target) { return target.device.is_host() && target.has_fma; }

void declare_native(SourceWriter& out, int width) {
  out.line("typedef _Float16 Native{};",
           width == 1 ? "" : text(" __attribute__((vector_size({})))", 2 * width));
}

// Truncates, and sets the last bit if that lost anything. Rounding the result to a half then gives
// what rounding the double would.
std::string round_to_odd(TranslationUnit& unit, const std::string& value, int width) {
  const Type wide = {DType::F64, width}, real = {DType::F32, width}, word = {DType::U32, width};
  return call_helper(unit, wide, real, value, [&](SourceWriter& out) {
    const auto flag = [&](const char* test) {
      return text("({} & 1u)", unit.convert(test, DType::I64, word));
    };
    out.line("const {} near = {};", unit.name(real), unit.convert("x", wide.dtype, real));
    out.line("const {} back = {};", unit.name(wide), unit.convert("near", real.dtype, wide));
    out.line("const {} bits = ({} - {}) | {};", unit.name(word), unit.bitcast("near", word),
             flag("((back > x) & (x > 0)) | ((back < x) & (x < 0))"), flag("back != x"));
    out.line("return {};", unit.bitcast("bits", real));
  });
}

// For a device that has no instruction for it.
void round_by_integers(TranslationUnit& unit, SourceWriter& out, Type half) {
  const Type real = {DType::F32, half.width}, word = {DType::U32, half.width};
  const std::string words = unit.name(word);
  out.line("const {0} bits = {1}, size = bits & 0x7fffffffu;", words, unit.bitcast("x", word));
  if (half.dtype == DType::BF16) {
    out.line(
        "const {} rounded = (size > 0x7f800000u ? bits | 0x400000u : "
        "bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;",
        words);
  } else {
    // Adding 0.5 leaves a subnormal's digits at the bottom of the sum.
    out.line("const {} sum = {} + 0.5f;", unit.name(real), unit.bitcast("size", real));
    out.line(
        "const {} plain = size < 0x38800000u ? {} - 0x3f000000u : "
        "(size - 0x37fff001u + (size >> 13 & 1u)) >> 13;",
        words, unit.bitcast("sum", word));
    out.line("const {} capped = size >= 0x47800000u ? 0x7c00u : plain;", words);
    out.line("const {} rounded = (size > 0x7f800000u ? 0x7e00u : capped) | (bits >> 16 & 0x8000u);",
             words);
  }
  out.line("return {};", unit.convert("rounded", word.dtype, {DType::U16, half.width}));
}

}  // namespace

std::string widen_half(TranslationUnit& unit, const std::string& value, Type half) {
  const Type real = {DType::F32, half.width}, word = {DType::U32, half.width};
  return call_helper(unit, half, real, value, [&](SourceWriter& out) {
    if (half.dtype == DType::F16 && has_f16c(unit.target)) {
      declare_native(out, half.width);
      out.line("return {};", unit.convert("__builtin_bit_cast(Native, x)", DType::U16, real));
      return;
    }
    if (half.dtype == DType::F16 && unit.target.device.backend == Backend::Cuda) {
      out.line(R"(f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;)");
      return;
    }
    const std::string words = unit.name(word);
    out.line("const {} bits = {};", words, unit.convert("x", DType::U16, word));
    if (half.dtype == DType::BF16) return out.line("return {};", unit.bitcast("bits << 16", real));
    out.line("const {0} size = (bits & 0x7fffu) << 13, raised = size + 0x38800000u;", words);
    out.line("const {} small = {} - 0x1p-14f;", unit.name(real), unit.bitcast("raised", real));
    out.line("const {} plain = size < 0x800000u ? {} : size + 0x38000000u;", words,
             unit.bitcast("small", word));
    out.line(
        "const {} wide = (size >= 0xf800000u ? size | 0x7f800000u : plain) | "
        "(bits & 0x8000u) << 16;",
        words);
    out.line("return {};", unit.bitcast("wide", real));
  });
}

std::string round_to_half(TranslationUnit& unit, const std::string& value, DType from, Type half) {
  const Type real = {DType::F32, half.width};
  const std::string single = from == DType::F64 && unit.target.has_f64
                                 ? round_to_odd(unit, value, half.width)
                                 : unit.convert(value, from, real);
  return call_helper(unit, real, half, single, [&](SourceWriter& out) {
    if (half.dtype == DType::F16 && has_f16c(unit.target)) {
      declare_native(out, half.width);
      return out.line("return {};",
                      unit.bitcast(half.width == 1 ? "(Native)x" : "convert(Native, x)", half));
    }
    const bool is_cuda = unit.target.device.backend == Backend::Cuda;
    if (is_cuda && half.dtype == DType::F16)
      return out.line(R"(u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;)");
    if (is_cuda) {
      // The instruction for a pair is the faster one, and beside a zero it gives the float32 too.
      out.line("#if __CUDA_ARCH__ >= 800");
      out.line(R"(u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(x), "f"(0.0f));)");
      out.line("__builtin_assume((y & 0xffffu) == 0);");
      out.line("return y >> 16;");
      out.line("#else");
    }
    round_by_integers(unit, out, half);
    if (is_cuda) out.line("#endif");
  });
}

std::string rough_exponential(TranslationUnit& unit, const std::string& value) {
  // The instruction flushes subnormal results, and the square of its result does not.
  constexpr std::string_view kHelper = R"(
__device__ __forceinline__ f32 rough_exp(f32 x) {
  f32 root;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x * 0.72134752f));
  return root * root;
})";
  if (unit.declares("rough_exp")) unit.helpers.line("{}", kHelper);
  return text("rough_exp({})", value);
}

}  // namespace kiln::codegen
