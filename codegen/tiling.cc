#include "codegen/tiling.h"

#include <algorithm>

#include "codegen/schedule.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using Form = ir::Statement::Kind;

bool ignores_order(const ir::Statement& statement) {
  if (statement.kind == Form::Total) return !is_column_total(statement);
  return statement.kind == Form::Evaluate ||
         (statement.kind == Form::Store && statement.place->operands.size() == 1);
}

}  // namespace

bool runs_across_rows(Expr access) {
  if (access->depends_on(ir::kIndirect | ir::bit(ir::kSerial))) return false;
  bool rows_are_close = false;
  bool columns_are_far = false;
  for (const auto& [atom, coefficient] : ir::terms_of(access->operands[0])) {
    const bool is_far = std::abs(coefficient) >= 16 || atom->kind == ir::Expression::Kind::Product;
    if (atom->dependence == ir::bit(ir::kRow)) rows_are_close |= !is_far;
    if (atom->dependence == ir::bit(ir::kColumn) && !is_far) return false;
    columns_are_far |= atom->dependence == ir::bit(ir::kColumn);
  }
  return rows_are_close && columns_are_far;
}

void tile_if_transposed(ir::Kernel& kernel, ir::Program& program) {
  const bool on_host = program.targets[kernel.unit].device.is_host();
  const int64_t height = 32;
  const int64_t width = on_host ? 64 : 32;
  if (kernel.loops.size() != 1) return;
  ir::ColumnLoop& loop = kernel.loops[0];
  if (ir::estimate(kernel.rows) < height / 2 || ir::estimate(loop.columns) < 2 * width ||
      loop.count->depends_on(ir::bit(ir::kRow)) ||
      !std::ranges::all_of(loop.statements, ignores_order) ||
      std::ranges::none_of(accesses_of(loop), runs_across_rows)) {
    return;
  }
  ir::Expressions& e = *program.expressions;
  Symbols& symbols = program.symbols;
  const Expr rows = e.size(kernel.rows);
  const Extent across = symbols.divide_up(loop.columns, width);
  const Extent tiles = symbols.multiply(symbols.divide_up(kernel.rows, height), across);
  kernel.rows = symbols.multiply(tiles, height);

  const Expr piece = e.variable(ir::kRow, kernel.rows);
  const Expr tile = e.quotient(piece, e.number(height));
  const Expr row = e.add(e.scale(e.quotient(tile, e.size(across)), height),
                         e.remainder(piece, e.number(height)));
  const Expr start = e.scale(e.remainder(tile, e.size(across)), width);
  // The last tiles reach past the last row. Their pieces there have no columns.
  const Expr rows_left = e.add(rows, e.scale(e.minimum(row, rows), -1));
  const Expr count = e.minimum(e.minimum(e.number(width), e.add(loop.count, e.scale(start, -1))),
                               e.scale(rows_left, width));
  ir::Rewriter rewriter(e);
  rewriter.set(ir::kRow, e.minimum(row, e.add(rows, e.number(-1))));
  rewriter.set(ir::kColumn, e.add(start, e.variable(ir::kColumn, width)));
  ir::rewrite(loop, rewriter);
  loop.columns = width;
  loop.count = count;
}

}  // namespace kiln::codegen
