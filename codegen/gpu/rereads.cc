#include "codegen/gpu/rereads.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/kernel/cost.h"

namespace kiln::codegen {

void keep_rereads(ir::Kernel& kernel, int64_t longest_ignored, ir::Program& program) {
  using ir::Expr;
  ir::Expressions& expressions = *program.expressions;
  std::map<int, std::pair<Expr, std::vector<size_t>>> readers;
  for (size_t i = 0; i < kernel.loops.size(); ++i) {
    const Extent columns = kernel.loops[i].columns;
    if (!columns.is_static() || columns.factor <= longest_ignored) continue;
    for (const Expr part : ir::subexpressions(ir::roots_of(kernel.loops[i]))) {
      if (part->kind != ir::Expression::Kind::Load || part->operands.size() != 1 ||
          part->dependence != ir::kRowOrColumn) {
        continue;
      }
      readers[part->id].first = part;
      readers[part->id].second.push_back(i);
    }
  }
  int64_t room = cost::kLargestLocal.gpu;
  for (const auto& [id, entry] : readers) {
    const auto& [load, loops] = entry;
    const Extent columns = kernel.loops[loops[0]].columns;
    const int64_t bytes = columns.factor * size_of(load->dtype);
    if (loops.size() < 2 || bytes > room) continue;
    room -= bytes;
    const ir::BufferId local =
        program.add({ir::Buffer::Kind::Local, load->dtype, {columns}, kernel.device_index});
    const Expr copy = program.load(local, {expressions.variable(ir::kColumn, columns),
                                           expressions.variable(ir::kRow, kernel.rows)});
    ir::Rewriter rewriter(expressions, [&](Expr other) { return other == load ? copy : other; });
    for (const size_t i : std::span(loops).subspan(1)) {
      for (ir::Statement& statement : kernel.loops[i].statements) {
        statement.value = rewriter(statement.value);
        // An update in place writes the very element that it read, and must still do so.
        if (statement.destination != nullptr && statement.destination != load)
          statement.destination = rewriter(statement.destination);
      }
    }
    kernel.loops[loops[0]].statements.push_back({.destination = copy, .value = load});
  }
}

std::vector<ir::Expr> streamed_rows(const ir::Kernel& kernel, ir::Program& program) {
  ir::Expressions& expressions = *program.expressions;
  std::vector<ir::Expr> loads;
  if (program.targets[kernel.device_index].device.backend != Backend::Cuda) return loads;
  std::set<ir::Expr> seen;
  int64_t cycles = 0, streamed = 0;
  bool has_barrier = false;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    if (!loop.columns.is_static() || !loop.count->is_number() || loop.columns == 1) continue;
    cycles += loop.columns.factor * cost_of(loop, program, ir::bit(ir::kColumn));
    has_barrier |= std::ranges::count(loop.statements, ir::Statement::Kind::RowTotal,
                                      &ir::Statement::kind) > 0;
    const ir::Expr own = expressions.add(
        expressions.scale(expressions.variable(ir::kRow, kernel.rows), loop.columns.factor),
        expressions.variable(ir::kColumn, loop.columns));
    const std::vector<ir::Expr> read = ir::loads_of(ir::roots_of(loop));
    for (const ir::Expr access : accesses_of(loop)) {
      const int64_t size = size_of(access->dtype);
      const int64_t elements = program.estimate(program.elements(access->buffer()));
      if (access->operands != std::vector{own} ||
          elements < cost::gpu::kSmallestPrefetchedBytes / size || !seen.insert(access).second) {
        continue;
      }
      streamed += loop.columns.factor * size;
      if (std::ranges::count(read, access) > 0) loads.push_back(access);
    }
  }
  if (!has_barrier || cycles < cost::gpu::kCyclesToPrefetchAByte * streamed) loads.clear();
  return loads;
}

void print_prefetches(const ir::Kernel& kernel, const Schedule& schedule, Printer& printer) {
  for (const ir::Expr load : schedule.prefetches) {
    const int64_t columns = stride_along(load, ir::kRow);
    const int64_t line = cost::gpu::kCacheLineBytes / size_of(load->dtype);
    const std::string next =
        printer.let({DType::I64}, text("(i64)row + {} * {}", printer.size(schedule.grid),
                                       schedule.block / schedule.row_threads));
    const auto each_line =
        printer.open(text("for (int i = member * {}; i < {} && {} < {}; i += {})", line, columns,
                          next, printer.size(kernel.rows), line * schedule.row_threads));
    printer.out.line(R"(asm volatile("prefetch.global.L2 [%0];" :: "l"({} + {} * {} + i));)",
                     printer.buffer_name(load->buffer()), next, columns);
  }
}

}  // namespace kiln::codegen
