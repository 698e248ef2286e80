#include "codegen/tiling.h"

#include <algorithm>

#include "codegen/schedule.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using ir::Expr;
using Form = ir::Statement::Kind;

bool ignores_order(const ir::Statement& statement) {
  if (statement.kind == Form::Total) return !is_column_total(statement);
  return statement.kind == Form::Evaluate ||
         (statement.kind == Form::Store && statement.place->operands.size() == 1);
}

// The side of the tiles to copy on chip, or 0 where the cache serves as well. It does not for a
// GPU's rows of odd length, nor for the host's of a round one, whose columns fall into few of its
// sets.
int64_t staged_side(const ir::Kernel& kernel, bool on_host) {
  const ir::ColumnLoop& loop = kernel.loops[0];
  const auto writes_across = [](const ir::Statement& statement) {
    return statement.place != nullptr && runs_across_rows(statement.place);
  };
  int bytes = 0;
  for (const Expr access : accesses_of(loop))
    bytes += runs_across_rows(access) ? size_of(access->dtype) : 0;
  if (!kernel.rows.is_static() || !loop.columns.is_static() || bytes > 16 ||
      std::ranges::any_of(loop.statements, writes_across)) {
    return 0;
  }
  if (!on_host) return loop.columns.factor % 2 != 0 ? 32 : 0;
  const int64_t side = bytes <= 4 ? 128 : 64;
  return kernel.rows.factor % side == 0 && loop.columns.factor % side == 0 ? side : 0;
}

// Makes each square tile a row, which first copies what it reads across rows into a Local.
void stage_tiles(ir::Kernel& kernel, int64_t length, ir::Program& program) {
  const int64_t pitch = length + 1;  // Spreads a column over all banks, or sets.
  ir::Expressions& e = *program.expressions;
  Symbols& symbols = program.symbols;
  ir::ColumnLoop loop = kernel.loops[0];
  const Expr rows = e.size(kernel.rows), side = e.number(length);
  const Extent across = symbols.divide_up(loop.columns, length);
  kernel.rows = symbols.multiply(symbols.divide_up(kernel.rows, length), across);
  const Expr tile = e.variable(ir::kRow, kernel.rows),
             at = e.variable(ir::kColumn, length * length);
  const Expr top = e.scale(e.quotient(tile, e.size(across)), length);
  const Expr left = e.scale(e.remainder(tile, e.size(across)), length);
  const auto clamped = [&](Expr start, Expr offset, Expr end) {
    return e.minimum(e.add(start, offset), e.add(end, e.number(-1)));
  };
  const auto in_tile = [&](BufferId local, Expr row, Expr column) {
    return program.load(local, {e.add(e.scale(row, pitch), column), tile});
  };

  ir::ColumnLoop copies = program.loop(length * length, {});
  ir::Rewriter down(e);
  down.set(ir::kRow, clamped(top, e.remainder(at, side), rows));
  down.set(ir::kColumn, clamped(left, e.quotient(at, side), loop.count));
  const Expr width = e.minimum(side, e.add(loop.count, e.scale(left, -1)));
  const Expr row = e.quotient(at, width), column = e.remainder(at, width);
  ir::Rewriter along(e);
  along.set(ir::kRow, e.add(top, row)).set(ir::kColumn, e.add(left, column));
  std::map<Expr, Expr> staged;
  for (const Expr load : ir::loads_of(ir::roots_of(loop))) {
    if (!runs_across_rows(load)) continue;
    const BufferId local =
        program.add({ir::Buffer::Kind::Local, load->dtype, {length * pitch}, kernel.unit});
    copies.statements.push_back(
        {.place = in_tile(local, e.remainder(at, side), e.quotient(at, side)),
         .value = down(load)});
    staged[along(load)] = in_tile(local, row, column);
  }
  const Expr count = e.multiply(e.minimum(side, e.add(rows, e.scale(top, -1))), width);
  ir::rewrite(loop, along);
  ir::Rewriter unstage(e, [&](Expr load) { return staged.contains(load) ? staged[load] : load; });
  ir::rewrite(loop, unstage);
  kernel.loops = {std::move(copies), {length * length, count, std::move(loop.statements)}};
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
  if (const int64_t side = staged_side(kernel, on_host); side > 0) {
    stage_tiles(kernel, side, program);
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
