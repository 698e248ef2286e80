#include "codegen/gpu/rereads.h"

#include <map>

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

}  // namespace kiln::codegen
