#include "codegen/plan/tiling.h"

#include <algorithm>
#include <numeric>

#include "codegen/plan/schedule.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using ir::Expr;
using StatementKind = ir::Statement::Kind;

bool ignores_order(const ir::Statement& statement) {
  if (statement.kind == StatementKind::Total) return !is_column_total(statement);
  return statement.kind == StatementKind::Evaluate ||
         (statement.kind == StatementKind::Store && statement.destination->operands.size() == 1);
}

// Whether doing an element twice, from any two threads, is the same as doing it once.
bool may_repeat(const ir::Kernel& kernel, const ir::Program& program) {
  const ir::Footprint footprint = ir::footprint_of(program, kernel);
  return std::ranges::count(kernel.loops[0].statements, StatementKind::Total,
                            &ir::Statement::kind) == 0 &&
         footprint.buffers().size() == footprint.reads.size() + footprint.writes.size();
}

// The side of the tiles to copy on chip, or 0 for none. Copying pays on a GPU if rows have an odd
// length, and so are misaligned. It pays on the CPU if their length is a multiple of a large power
// of two, since a column then falls into few of the cache's sets.
int64_t staged_side(const ir::Kernel& kernel, const ir::Program& program) {
  const ir::ColumnLoop& loop = kernel.loops[0];
  int bytes = 0;
  for (const Expr load : ir::loads_of(ir::roots_of(loop)))
    bytes += runs_across_rows(load) ? size_of(load->dtype) : 0;
  if (!kernel.rows.is_static() || !loop.columns.is_static() || bytes == 0 ||
      bytes > cost::kWidestStagedElement)
    return 0;
  const int64_t rows = kernel.rows.factor, columns = loop.columns.factor;
  const Device device = program.targets[kernel.device_index].device;
  const int64_t most = cost::kStagedTileSide.on(device) / (bytes <= 4 ? 1 : 2);
  if (!device.is_host()) {
    return columns % 2 != 0 && rows >= most && may_repeat(kernel, program) ? most : 0;
  }
  const int64_t side = std::gcd(std::gcd(rows, columns), most);
  return side >= cost::cpu::kSmallestStagedSide ? side : 0;
}

// Makes each square tile a row, which first copies what it reads across rows into a Local. Tiles
// are whole: the last of each direction overlaps the one before it.
void stage_tiles(ir::Kernel& kernel, int64_t side, ir::Program& program) {
  const int64_t pitch = side + 1;  // Spreads a column over all banks, or sets.
  ir::Expressions& e = *program.expressions;
  std::vector<ir::Statement> statements = kernel.loops[0].statements;
  const int64_t rows = kernel.rows.factor, columns = kernel.loops[0].columns.factor;
  const int64_t across = (columns + side - 1) / side;
  const std::vector<Expr> loads = ir::loads_of(ir::roots_of(kernel));
  kernel.rows = (rows + side - 1) / side * across;
  const Expr tile = e.variable(ir::kRow, kernel.rows), at = e.variable(ir::kColumn, side * side);
  const Expr top =
      e.minimum(e.scale(e.quotient(tile, e.number(across)), side), e.number(rows - side));
  const Expr left =
      e.minimum(e.scale(e.remainder(tile, e.number(across)), side), e.number(columns - side));
  const Expr slow = e.quotient(at, e.number(side)), fast = e.remainder(at, e.number(side));
  ir::Rewriter down(e), along(e);
  down.set(ir::kRow, e.add(top, fast)).set(ir::kColumn, e.add(left, slow));
  along.set(ir::kRow, e.add(top, slow)).set(ir::kColumn, e.add(left, fast));

  std::vector<ir::Statement> copies;
  std::map<Expr, Expr> staged;
  for (const Expr load : loads) {
    if (!runs_across_rows(load)) continue;
    const BufferId local =
        program.add({ir::Buffer::Kind::Local, load->dtype, {side * pitch}, kernel.device_index});
    const auto element = [&](Expr row, Expr column) {
      return program.load(local, {e.add(e.scale(row, pitch), column), tile});
    };
    copies.push_back({.destination = element(fast, slow), .value = down(load)});
    staged[along(load)] = element(slow, fast);
  }
  ir::Rewriter unstage(e, [&](Expr load) { return staged.contains(load) ? staged[load] : load; });
  for (ir::Statement& statement : statements) {
    statement.value = unstage(along(statement.value));
    if (statement.destination != nullptr) statement.destination = along(statement.destination);
  }
  kernel.loops = {program.loop(side * side, std::move(copies)),
                  program.loop(side * side, std::move(statements))};
}

}  // namespace

bool runs_across_rows(Expr access) {
  if (access->depends_on(ir::kIndirect | ir::bit(ir::kSerial))) return false;
  bool rows_are_close = false;
  bool columns_are_far = false;
  for (const auto& [atom, coefficient] : ir::terms_of(access->operands[0])) {
    const bool is_far =
        std::abs(coefficient) >= cost::kFarStride || atom->kind == ir::Expression::Kind::Product;
    if (atom->dependence == ir::bit(ir::kRow)) rows_are_close |= !is_far;
    if (atom->dependence == ir::bit(ir::kColumn) && !is_far) return false;
    columns_are_far |= atom->dependence == ir::bit(ir::kColumn);
  }
  return rows_are_close && columns_are_far;
}

void tile_if_transposed(ir::Kernel& kernel, ir::Program& program) {
  const int64_t height = cost::kTileHeight;
  const int64_t width = cost::kTileWidth.on(program.targets[kernel.device_index].device);
  if (kernel.loops.size() != 1 || !kernel.nests.empty()) return;
  ir::ColumnLoop& loop = kernel.loops[0];
  if (program.estimate(kernel.rows) < height / 2 ||
      program.estimate(loop.columns) < cost::kShortestTiledRow ||
      loop.count->depends_on(ir::bit(ir::kRow)) || !ir::runnings_of(loop).empty() ||
      !std::ranges::all_of(loop.statements, ignores_order) ||
      std::ranges::none_of(accesses_of(loop), runs_across_rows)) {
    return;
  }
  if (const int64_t side = staged_side(kernel, program); side > 0) {
    stage_tiles(kernel, side, program);
    return;
  }
  if (program.estimate(loop.columns) < 2 * width) return;
  ir::Expressions& e = *program.expressions;
  Symbols& symbols = program.symbols;
  const Expr rows = e.size(kernel.rows);
  const Extent across = symbols.divide_up(loop.columns, width);
  const Extent tiles = symbols.multiply(symbols.divide_up(kernel.rows, height), across);
  kernel.rows = symbols.multiply(tiles, height);

  const Expr segment = e.variable(ir::kRow, kernel.rows);
  const Expr tile = e.quotient(segment, e.number(height));
  const Expr row = e.add(e.scale(e.quotient(tile, e.size(across)), height),
                         e.remainder(segment, e.number(height)));
  const Expr start = e.scale(e.remainder(tile, e.size(across)), width);
  // The last tiles reach past the last row. Their segments there have no columns.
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
