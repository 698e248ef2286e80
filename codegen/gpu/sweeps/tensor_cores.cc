// A contraction's chunk by CUDA's matrix instructions: a warp's, each for 16 rows and 8 columns, or
// a warpgroup's, each for 16 rows of every warp and all the columns.
#include "codegen/gpu/sweeps/contraction.h"

namespace kiln::codegen {
namespace {

using ir::Expr;

// Ampere takes the two halves of the rows in turn.
constexpr std::string_view kMultiplyDoubles = R"(
__device__ __forceinline__ void multiply_f64(f64* upper, f64* lower, f64 a0, f64 a1, f64 b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1]) : "d"(a0), "d"(a1), "d"(b));
#else
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+d"(upper[0]), "+d"(upper[1]) : "d"(a0), "d"(b));
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+d"(lower[0]), "+d"(lower[1]) : "d"(a1), "d"(b));
#endif
})";

std::string declare_half_product(TranslationUnit& unit, DType dtype) {
  std::string name = text("multiply_{}", name_of(dtype));
  if (!unit.declares(name)) return name;
  SourceWriter& out = unit.helpers;
  out.open(text("\n{} void {}(f32* upper, f32* lower, const u32* a, const u32* b)",
                unit.dialect.function, name));
  out.line(R"(asm("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 ")", name_of(dtype));
  out.line(R"(    "{{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}};")");
  out.line(R"(    : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]))");
  out.line(R"(    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));)");
  out.close();
  return name;
}

// `void f(f32* upper, f32* lower, const u32* left..., const void* right)`, with a left operand for
// each 16 terms. It is one statement, so nothing can touch the registers while the products run.
std::string declare_warpgroup_product(TranslationUnit& unit, const Panel& right) {
  const std::string_view dtype = name_of(right.value->dtype);
  std::string name = text("multiply_{}_{}_by_{}{}", dtype, right.inner, right.outer,
                          right.is_inner_major ? "" : "_transposed");
  if (!unit.declares(name)) return name;
  const int64_t totals = right.outer / 2, steps = right.inner / 16;
  // In units of 16 bytes, from one matrix of 8 by 8 to the next.
  const int64_t band = right.pitch() / Panel::kBand;
  const int64_t along_terms = right.is_inner_major ? band : 8;
  const int64_t along_columns = right.is_inner_major ? 8 : band;
  std::vector<std::string> parameters, sums, outputs, inputs;
  for (int64_t i = 0; i < totals; ++i) {
    sums.push_back(text("%{}", i));
    outputs.push_back(text(R"("+f"({}[{}]))", i % 4 < 2 ? "upper" : "lower", i / 4 * 2 + i % 2));
  }
  for (int64_t step = 0; step < steps; ++step) {
    parameters.push_back(text("const u32* a{}", step));
    for (int i = 0; i < 4; ++i) inputs.push_back(text(R"("r"(a{}[{}]))", step, i));
    inputs.push_back(text(R"("l"(descriptor + {}))", 2 * step * along_terms));
  }
  SourceWriter& out = unit.helpers;
  out.open(text("\n{} void {}(f32* upper, f32* lower, {}, const void* right)",
                unit.dialect.function, name, join(parameters)));
  out.line("const u64 descriptor = ((u32)__cvta_generic_to_shared(right) >> 4 & 0x3fff) + {:#x}ul;",
           along_terms << 16 | along_columns << 32);
  out.line(R"(asm volatile("wgmma.fence.sync.aligned;")");
  for (int64_t first = totals; first < totals + 5 * steps; first += 5) {
    out.line(R"(    "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, ")", right.outer,
             dtype, join(sums));
    out.line(R"(    "{{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, {};")", first, first + 1, first + 2,
             first + 3, first + 4, right.is_inner_major ? 0 : 1);
  }
  out.line(R"(    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;")");
  out.line(R"(    : {} : {} : "memory");)", join(outputs), join(inputs));
  out.close();
  return name;
}

// Four matrices of 8 by 8. Each thread names one line, and gets two neighbours of each matrix.
std::string declare_matrix_load(TranslationUnit& unit, bool transposes) {
  std::string name = transposes ? "load_transposed" : "load_matrices";
  if (!unit.declares(name)) return name;
  SourceWriter& out = unit.helpers;
  out.open(text("\n{} void {}(u32* to, const void* line)", unit.dialect.function, name));
  out.line(R"(asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0,%1,%2,%3}}, [%4];")",
           transposes ? ".trans" : "");
  out.line(R"(    : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]))");
  out.line(R"(    : "r"((u32)__cvta_generic_to_shared(line)) : "memory");)");
  out.close();
  return name;
}

}  // namespace

// Pointers to the two totals that a thread has in each of a pair of rows.
std::string GpuContraction::sums_of(Expr pair, Expr group) {
  ir::Expressions& e = expressions_;
  const int across = other_.share.each;
  const Expr upper = e.add(e.scale(pair, int64_t{2} * across), e.scale(group, 2));
  const auto address = [&](Expr position) {
    return threads_.print.element(threads_.program.load(totals_, {position}));
  };
  return text("&{}, &{}", address(upper), address(e.add(upper, e.number(across))));
}

void GpuContraction::multiply_doubles(Expr chunk) {
  ir::Expressions& e = expressions_;
  Printer& print = threads_.print;
  if (print.unit.declares("multiply_f64")) print.unit.helpers.line("{}", kMultiplyDoubles);
  const Expr thread = e.variable(ir::kThread, threads_.tile.threads);
  Expr step = nullptr, pair = nullptr, group = nullptr;
  const auto each_step = threads_.open_unrolled(ir::kStep, stage_.chunk / 4, step);
  const Expr inner = e.add(e.scale(step, 4), e.remainder(thread, e.number(4)));
  const auto each_pair = threads_.open_unrolled(ir::kRow, threads_.rows.share.each / 2, pair);
  const auto left = [&](int64_t offset) {
    const Expr row = e.add(threads_.rows.share.first, e.add(e.scale(pair, 16), e.number(offset)));
    return print(
        element(left_[0], row, is_source_ ? inner : e.add(inner, e.scale(chunk, stage_.chunk))));
  };
  const std::string upper = left(0), lower = left(8);
  const auto each_group = threads_.open_unrolled(ir::kColumn, other_.share.groups(), group);
  const Expr column =
      e.add(e.scale(group, 8), e.remainder(e.quotient(thread, e.number(4)), e.number(8)));
  const std::string right = print(element(right_[0], column, inner));
  print.out.line("multiply_f64({}, {}, {}, {});", sums_of(pair, group), upper, lower, right);
}

// Loads 16 by 16 elements, in the order in which the product takes them, and names the registers.
std::string GpuContraction::load_matrices(const Operand& operand, Expr outer, Expr inner,
                                          bool is_left) {
  ir::Expressions& e = expressions_;
  Printer& print = threads_.print;
  const Expr thread = e.variable(ir::kThread, threads_.tile.threads);
  const auto digit = [&](int64_t unit, int64_t count) {
    return e.remainder(e.quotient(thread, e.number(unit)), e.number(count));
  };
  outer = e.add(outer, e.scale(digit(is_left ? 8 : 16, 2), 8));
  inner = e.add(inner, e.scale(digit(is_left ? 16 : 8, 2), 8));
  Expr& line = operand.panel->is_inner_major ? outer : inner;
  line = e.add(line, digit(1, 8));
  std::string name = print.fresh_name("matrices");
  const std::string address = print.element(element(operand, outer, inner));
  print.out.line("u32 {}[4];", name);
  print.out.line("{}({}, &{});", declare_matrix_load(print.unit, !operand.panel->is_inner_major),
                 name, address);
  return name;
}

// Names the registers that have 16 of the warp's rows of the left operand, at 16 terms.
std::string GpuContraction::left_matrices(int64_t pair, Expr step) {
  ir::Expressions& e = expressions_;
  Printer& print = threads_.print;
  if (own_left_ < 0) {
    const Expr warp = e.quotient(e.variable(ir::kThread, threads_.tile.threads), e.number(32));
    const Expr first = e.scale(warp, int64_t{8} * threads_.rows.share.each);
    return load_matrices(left_[0], e.add(first, e.number(16 * pair)), e.scale(step, 16), true);
  }
  std::vector<std::string> words;
  for (int i = 0; i < 4; ++i) {
    const int64_t first = (2 * pair + i % 2) * threads_.columns.share.each + int64_t{i / 2} * 2;
    words.push_back(text("{0}[{1} + 4 * {2}] | (u32){0}[{1} + 1 + 4 * {2}] << 16",
                         print.buffer_name(own_left_), first, print(step)));
  }
  std::string name = print.fresh_name("matrices");
  print.out.line("const u32 {}[4] = {{{}}};", name, join(words));
  return name;
}

void GpuContraction::multiply_in_warpgroups() {
  ir::Expressions& e = expressions_;
  Printer& print = threads_.print;
  const std::string product = declare_warpgroup_product(print.unit, *right_[0].panel);
  for (int64_t pair = 0; pair < threads_.rows.share.each / 2; ++pair) {
    std::vector<std::string> lefts;
    for (int64_t step = 0; step < stage_.chunk / 16; ++step)
      lefts.push_back(left_matrices(pair, e.number(step)));
    print.out.line("{}({}, {}, {});", product, sums_of(e.number(pair), e.number(0)), join(lefts),
                   print.buffer_name(right_[0].shared));
  }
}

void GpuContraction::multiply_halves() {
  ir::Expressions& e = expressions_;
  Printer& print = threads_.print;
  const int rows = threads_.rows.share.each;
  Expr step = nullptr, group = nullptr;
  const auto each_step = threads_.open_unrolled(ir::kStep, stage_.chunk / 16, step);
  const Expr inner = e.scale(step, 16);
  std::vector<std::string> lefts;
  for (int64_t pair = 0; pair < rows / 2; ++pair) lefts.push_back(left_matrices(pair, step));
  const auto each_group = threads_.open_unrolled(ir::kColumn, other_.share.groups() / 2, group);
  const std::string right = load_matrices(right_[0], e.scale(group, 16), inner, false);
  for (int pair = 0; pair < rows / 2; ++pair) {
    for (int half = 0; half < 2; ++half) {
      print.out.line("{}({}, {}, {} + {});",
                     declare_half_product(print.unit, right_[0].panel->value->dtype),
                     sums_of(e.number(pair), e.add(e.scale(group, 2), e.number(half))), lefts[pair],
                     right, 2 * half);
    }
  }
}

}  // namespace kiln::codegen
