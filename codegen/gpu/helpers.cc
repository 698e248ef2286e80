#include "codegen/gpu/helpers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/dtypes.h"

namespace kiln::codegen {
namespace {

using ir::Reduction;

// The statement that does it in one instruction, if there is one.
std::string native_atomic(const TranslationUnit& unit, Reduction reduction, DType dtype) {
  if (reduction == Reduction::Product) return "";
  const bool sums = reduction == Reduction::Sum;
  if (unit.target.device.backend == Backend::OpenCl) {
    if (is_float(dtype)) return "";
    if (size_of(dtype) == 8) return sums ? "atom_add(address, value);" : "";
    return text("atomic_{}(address, value);", sums                              ? "add"
                                              : reduction == Reduction::Minimum ? "min"
                                                                                : "max");
  }
  if (is_float(dtype) && !sums) return "";
  std::string cast;
  if (is_integer(dtype) && size_of(dtype) == 8) {
    cast = sums || dtype == DType::U64 ? "(unsigned long long*)" : "(long long*)";
  }
  return text("atomic{}({}address, value);",
              sums                              ? "Add"
              : reduction == Reduction::Minimum ? "Min"
                                                : "Max",
              cast);
}

// Within each warp, and then across the warps, each of which has `kept` values left.
void print_reduce_by_warps(const Dialect& dialect, const std::string& type,
                           const std::string& update, SourceWriter& out) {
  const auto shuffle = [&](const std::string& header) {
    out.line("#pragma unroll");
    out.open(header);
    out.line("const {} other = {};", type,
             fmt::format(fmt::runtime(dialect.shuffle), "value", "stride"));
    out.line("value = {};", update);
    out.close();
  };
  out.line("const int kept = stride, left = kept < {0} ? span / {0} * kept : 0;", dialect.warp);
  shuffle(text("for (; stride < span && stride < {}; stride *= 2)", dialect.warp));
  out.open("if (left > kept)");
  out.line("{}", dialect.barrier);
  out.line("if (thread % {0} < kept) scratch[thread / {0} * kept + thread % {0}] = value;",
           dialect.warp);
  out.line("{}", dialect.barrier);
  out.line("scratch += (thread & -span) / {0} * kept + (thread % {0} & (left - 1));", dialect.warp);
  out.line("value = scratch[0];");
  out.line("#pragma unroll");
  out.open(text("for (int offset = {0}; offset < left; offset += {0})", dialect.warp));
  out.line("const {} other = scratch[offset];", type);
  out.line("value = {};", update);
  out.close();
  shuffle(text("for (stride = kept; stride < left && stride < {}; stride *= 2)", dialect.warp));
  out.line("return value;");
  out.close();
}

}  // namespace

std::string helper_name(std::string_view stem, Reduction reduction, DType dtype) {
  constexpr std::array kNames = {"set", "sum", "product", "minimum", "maximum"};
  return text("{}_{}_{}", stem, kNames.at(static_cast<size_t>(reduction)), name_of(dtype));
}

bool needs_scratch(const TranslationUnit& unit, int span) { return span > unit.dialect.warp; }

std::string declare_reduce(TranslationUnit& unit, Reduction reduction, DType dtype) {
  std::string name = helper_name("reduce", reduction, dtype);
  if (!unit.declares(name)) return name;
  const Dialect& dialect = unit.dialect;
  const std::string type = unit.name({dtype});
  const std::string update = unit.combine(reduction, {dtype}, "value", "other");
  SourceWriter& out = unit.helpers;
  out.open(text("\n{0} {1} {2}({1} value, int span, int stride, {3}{1}* scratch)", dialect.function,
                type, name, dialect.shared_pointer));
  out.line("const int thread = {};", dialect.thread);
  if (dialect.warp > 1) print_reduce_by_warps(dialect, type, update, out);
  // Each round combines up to `fan` values, which keeps barriers few without a long serial read.
  const int fan = dialect.warp > 1 ? 32 : 16;
  out.line("#pragma unroll");
  out.open(text("for (; stride < span; stride *= {})", fan));
  out.line("const int reach = span < stride * {0} ? span : stride * {0};", fan);
  out.line("const int first = (thread & -reach) + (thread & (stride - 1));");
  out.line("{}", dialect.barrier);
  out.line("scratch[thread] = value;");
  out.line("{}", dialect.barrier);
  out.line("value = scratch[first];");
  out.open("for (int offset = stride; offset < reach; offset += stride)");
  out.line("const {} other = scratch[first + offset];", type);
  out.line("value = {};", update);
  out.close();
  out.close();
  out.line("return value;");
  out.close();
  return name;
}

std::string declare_total(TranslationUnit& unit, Reduction reduction, DType dtype, int span,
                          int stride) {
  std::string name = text("{}_{}_{}", helper_name("total", reduction, dtype), span, stride);
  if (!unit.declares(name)) return name;
  const std::string reduce = declare_reduce(unit, reduction, dtype);
  unit.helpers.open(text("\n{0} {1} {2}({1} value, {3}{1}* scratch)", unit.dialect.outlined,
                         unit.name({dtype}), name, unit.dialect.shared_pointer));
  unit.helpers.line("return {}(value, {}, {}, scratch);", reduce, span, stride);
  unit.helpers.close();
  return name;
}

void declare_grid_barrier(TranslationUnit& unit) {
  if (!unit.declares("grid_barrier")) return;
  SourceWriter& out = unit.helpers;
  out.open(text("\n{} void grid_barrier(u32* arrived, u32& expected)", unit.dialect.function));
  out.line("expected += gridDim.x;");
  out.line("__syncthreads();");
  out.open("if (threadIdx.x == 0)");
  out.line("u32 seen;");
  out.line(R"(asm volatile("red.release.gpu.add.u32 [%0], 1;" :: "l"(arrived) : "memory");)");
  out.open("do");
  out.line(
      R"(asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(arrived) : "memory");)");
  out.close();
  out.line("while ((i32)(seen - expected) < 0);");
  out.close();
  out.line("__syncthreads();");
  out.close();
}

std::string declare_atomic(TranslationUnit& unit, Reduction reduction, DType dtype,
                           bool in_shared) {
  std::string name = helper_name(in_shared ? "shared" : "global", reduction, dtype);
  if (!unit.declares(name)) return name;
  const Dialect& dialect = unit.dialect;
  const std::string_view space = in_shared ? dialect.shared_pointer : dialect.global_pointer;
  const std::string type = unit.name({dtype});
  // This may declare a helper of its own, which has to come first.
  const std::string update = unit.combine(reduction, {dtype}, "old", "value");
  SourceWriter& out = unit.helpers;
  out.open(text("\n{0} void {1}({2}{3}* address, {3} value)", dialect.function, name, space, type));
  const std::string native = native_atomic(unit, reduction, dtype);
  if (!native.empty() && (dtype != DType::F32 || in_shared)) {
    out.line("{}", native);
    out.close();
    return name;
  }
  if (!native.empty()) {
    // In global memory the instruction flushes subnormal operands and results. With a term this
    // large a subnormal total is lost in rounding anyway, and the new total is normal or zero.
    out.open("if (!(fabsf(value) < 0x1p-100f))");
    out.line("{}", native);
    out.line("return;");
    out.close();
    out.line("if (value == 0) return;");
  }
  const bool is_wide = size_of(dtype) == 8;
  const Type bits = {unsigned_like(dtype)};
  // The first try guesses zero: a plain read would race with the other threads' swaps.
  out.line("{} seen = 0, expected;", unit.name(bits));
  out.open("for (;;)");
  out.line("expected = seen;");
  out.line("const {} old = {};", type, unit.bitcast("expected", {dtype}));
  out.line("const {} next = {};", type, update);
  out.line("seen = {};", fmt::format(fmt::runtime(is_wide ? dialect.compare_and_swap64
                                                          : dialect.compare_and_swap32),
                                     text("({}{}*)address", space, unit.name(bits)), "expected",
                                     unit.bitcast("next", bits)));
  out.line("if (seen == expected) break;");
  out.close();
  out.close();
  return name;
}

// Like the scalar instruction, it flushes subnormals.
std::string declare_vector_atomic(TranslationUnit& unit) {
  std::string name = "global_sum_f32x4";
  if (!unit.declares(name)) return name;
  const std::string scalar = declare_atomic(unit, Reduction::Sum, DType::F32, false);
  const std::string vector = declare_vector(unit, DType::F32, 4).name;
  SourceWriter& out = unit.helpers;
  out.open(text("\n{} void {}_singly(f32* address, f32 a, f32 b, f32 c, f32 d)",
                unit.dialect.outlined, name));
  out.line("{0}(address, a), {0}(address + 1, b), {0}(address + 2, c), {0}(address + 3, d);",
           scalar);
  out.close();
  out.open(text("{} void {}(f32* address, {} values)", unit.dialect.function, name, vector));
  out.line("const f32 a = values.at[0], b = values.at[1], c = values.at[2], d = values.at[3];");
  out.line("const f32 least = fminf(fminf(fabsf(a), fabsf(b)), fminf(fabsf(c), fabsf(d)));");
  // NVRTC 12.0 lacks the instruction.
  out.line("#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0");
  out.line("{}_singly(address, a, b, c, d);", name);
  out.line("#else");
  out.line("if (least < 0x1p-100f) return {}_singly(address, a, b, c, d);", name);
  out.line(R"(asm volatile("red.global.add.v4.f32 [%0], {{%1, %2, %3, %4}};")");
  out.line(R"(    :: "l"(address), "f"(a), "f"(b), "f"(c), "f"(d));)");
  out.line("#endif");
  out.close();
  return name;
}

std::string declare_scatter(TranslationUnit& unit, Reduction reduction, DType dtype,
                            bool in_shared) {
  std::string name = helper_name(in_shared ? "scatter_shared" : "scatter_global", reduction, dtype);
  if (!unit.declares(name)) return name;
  const Dialect& dialect = unit.dialect;
  const std::string atomic = declare_atomic(unit, reduction, dtype, in_shared);
  const std::string reduce = dialect.warp > 1 ? declare_reduce(unit, reduction, dtype) : "";
  SourceWriter& out = unit.helpers;
  out.open(text("\n{0} void {1}({2}{3}* table, i64 index, int copy, {3} value)", dialect.function,
                name, in_shared ? dialect.shared_pointer : dialect.global_pointer,
                unit.name({dtype})));
  if (dialect.warp > 1) {
    out.open(text("if ({})", fmt::format(fmt::runtime(dialect.is_uniform),
                                         in_shared ? "(i32)index" : "index")));
    out.line("value = {}(value, {}, 1, 0);", reduce, dialect.warp);
    out.line("if ({0} % {1} != {0} / {1}) return;", dialect.thread, dialect.warp);
    out.close();
  }
  out.line("{}(table + index + copy, value);", atomic);
  out.close();
  return name;
}

VectorType declare_vector(TranslationUnit& unit, DType dtype, int width) {
  const int bytes = size_of(dtype) * width;
  const VectorType vector = {.name = text("{}x{}", unit.name({dtype}), width),
                             .word = bytes >= 16  ? "uint4"
                                     : bytes == 8 ? "uint2"
                                     : bytes == 4 ? "u32"
                                                  : "u16",
                             .words = std::max(bytes / 16, 1)};
  if (unit.declares(vector.name)) {
    unit.helpers.line("\ntypedef union {{ {} at[{}]; {} raw[{}]; }} {};", unit.name({dtype}), width,
                      vector.word, vector.words, vector.name);
  }
  return vector;
}

}  // namespace kiln::codegen
