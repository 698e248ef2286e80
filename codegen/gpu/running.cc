#include "codegen/gpu/running.h"

#include <algorithm>

#include "codegen/gpu/helpers.h"

namespace kiln::codegen {

using ir::Expr;

std::string declare_scan(TranslationUnit& unit, ir::Reduction reduction, DType dtype) {
  std::string name = helper_name("scan", reduction, dtype);
  if (!unit.declares(name)) return name;
  const Dialect& dialect = unit.dialect;
  const std::string type = unit.name({dtype});
  const std::string identity = unit.literal(ir::Expressions().identity(reduction, dtype));
  const auto joined = [&](const char* left, const char* right) {
    return unit.combine(reduction, {dtype}, left, right);
  };
  const std::string with_other = joined("sum", "other");  // It may declare a helper of its own.
  SourceWriter& out = unit.helpers;
  const auto add_up = [&](const char* count, const char* first, const char* own,
                          const char* before) {
    out.line("sum = {};", identity);
    out.open(text("for (int i = 0; i < {}; ++i)", count));
    out.line("const {} other = scratch[{} + i];", type, first);
    out.line("if (i == {}) {} = sum;", own, before);
    out.line("sum = {};", with_other);
    out.close();
  };
  out.open(text("\n{0} {1} {2}({1} value, int span, {3}{1}* scratch, {1}* total)", dialect.function,
                type, name, dialect.shared_pointer));
  out.line("const int thread = {0}, reach = span < {1} ? span : {1}, own = thread & (reach - 1);",
           dialect.thread, dialect.warp > 1 ? dialect.warp : 16);
  out.line("{0} sum = value, before = {1}, earlier = {1};", type, identity);
  if (dialect.warp > 1) {
    out.line("#pragma unroll");
    out.open("for (int distance = 1; distance < reach; distance *= 2)");
    out.line("const {} other = __shfl_up_sync(~0u, sum, distance, reach);", type);
    out.line("if (own >= distance) sum = {};", with_other);
    out.close();
    out.line("const {} below = __shfl_up_sync(~0u, sum, 1, reach);", type);
    out.line("if (own > 0) before = below;");
    out.line("sum = __shfl_sync(~0u, sum, reach - 1, reach);");
  } else {
    out.line("{0} scratch[thread] = value; {0}", dialect.barrier);
    add_up("reach", "thread - own", "own", "before");
  }
  out.open("if (span > reach)");
  out.line("{0} if (own == 0) scratch[thread / reach] = sum; {0}", dialect.barrier);
  add_up("span / reach", "(thread & -span) / reach", "(thread & (span - 1)) / reach", "earlier");
  out.line("before = {};", joined("earlier", "before"));
  out.close();
  out.line("*total = sum;");
  out.line("return before;");
  out.close();
  return name;
}

RunningPrinter::RunningPrinter(const ir::ColumnLoop& loop, int width, int64_t steps,
                               SharedMemory& shared, const GpuStatements& context)
    : loop_(loop), width_(width), shared_(shared), context_(context), print_(context.printer) {
  for (const Expr running : ir::runnings_of(loop)) {
    const DType dtype = accumulator_dtype(running->reduction, running->dtype, steps);
    carries_.push_back({running, print_.fresh_name("carry"), dtype});
    print_.out.line(
        "{} {} = {};", print_.unit.name({dtype}), carries_.back().name,
        print_.unit.literal(print_.program.expressions->identity(running->reduction, dtype)));
  }
}

void RunningPrinter::print_step(const std::string& is_present) {
  ir::Program& program = print_.program;
  ir::Expressions& expressions = *program.expressions;
  const auto print_where_present = [&](const ir::ColumnLoop& part) {
    const auto present = print_.open(text("if ({})", is_present));
    print_gpu_statements(part, width_, context_);
  };
  const Expr lane = width_ == 1 ? expressions.number(0) : expressions.variable(ir::kLane, width_);
  ir::Rewriter rewriter(expressions);
  for (const auto& [running, carry, wide] : carries_) {
    const ir::BufferId lanes =
        program.add({.kind = ir::Buffer::Kind::Local, .dtype = running->dtype, .name = "running"});
    const std::vector identities(
        width_, print_.unit.literal(expressions.identity(running->reduction, running->dtype)));
    print_.out.line("{} {}[{}] = {{{}}};", print_.unit.name({running->dtype}),
                    print_.buffer_name(lanes), width_, join(identities));
    const Expr own = program.load(lanes, {lane});
    print_where_present({loop_.columns,
                         loop_.count,
                         {{.destination = own, .value = rewriter(running->operands[0])}}});
    scan(running, print_.buffer_name(lanes), carry, wide);
    rewriter.replace(running, own);
  }
  ir::ColumnLoop rest = loop_;
  ir::rewrite(rest, rewriter);
  print_where_present(rest);
}

void RunningPrinter::scan(Expr running, const std::string& lanes, const std::string& carry,
                          DType wide) {
  TranslationUnit& unit = print_.unit;
  const Type type = {running->dtype};
  const auto combined = [&](const std::string& left, const std::string& right) {
    return unit.combine(running->reduction, type, left, right);
  };
  const auto lane = [&](int position) { return text("{}[{}]", lanes, position); };
  const auto scope = print_.open();
  for (int i = 1; i < width_; ++i)
    print_.out.line("{} = {};", lane(i), combined(lane(i - 1), lane(i)));
  print_.out.line("{} total = {};", unit.name(type), lane(width_ - 1));
  std::string start = print_.let(type, unit.convert(carry, wide, type));
  if (const int threads = context_.schedule.row_threads; threads > 1) {
    const std::string scratch = shared_.scratch(type.dtype, threads, context_.schedule.block, unit);
    const std::string before = print_.let(
        type, text("{}(total, {}, {}, &total)", declare_scan(unit, running->reduction, type.dtype),
                   threads, scratch));
    start = print_.let(type, combined(start, before));
  }
  for (int i = 0; i < width_; ++i) print_.out.line("{} = {};", lane(i), combined(start, lane(i)));
  print_.out.line("{} = {};", carry,
                  unit.combine(running->reduction, {wide}, carry,
                               print_.let({wide}, unit.convert("total", type.dtype, {wide}))));
}

}  // namespace kiln::codegen
