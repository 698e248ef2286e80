#include "codegen/gpu/sweeps/threads.h"

#include "codegen/gpu/statements.h"

namespace kiln::codegen {

using ir::Expr;

TileThreads::TileThreads(const ir::Sweep& sweep, GpuTile own_tile, Printer& printer)
    : sweep(sweep),
      tile(std::move(own_tile)),
      print(printer),
      program(printer.program),
      expressions(*printer.program.expressions),
      // With nothing to fold along the rows, each tile is a task.
      frame(sweep, tile.rows.length, tile.columns.length,
            sweep.only_stores() ? program.symbols.divide_up(sweep.columns, tile.columns.length)
                                : Extent(sweep.segments),
            printer),
      rows{tile.rows, frame.top, sweep.rows},
      columns{tile.columns, frame.left, sweep.columns} {}

// A vector that is all past the end is moved back whole, so that it stays one access.
Place TileThreads::place(Expr own, Expr first, Expr lane, int width, Expr start, int64_t length,
                         Extent extent) {
  ir::Expressions& e = expressions;
  const Expr size = e.size(extent), begin = e.add(start, first), exact = e.add(begin, lane);
  Place result{own, e.add(first, lane), exact, exact};
  if (ir::divisor_of(size) % length == 0) return result;
  result.is_even = ir::divisor_of(size) % width == 0;
  result.clamped = result.is_even ? e.add(e.minimum(begin, e.add(size, e.number(-width))), lane)
                                  : e.minimum(exact, e.add(size, e.number(-1)));
  const Expr tested = result.is_even ? begin : exact;
  const DType dtype =
      print.type_of(tested).dtype == DType::I32 && extent.is_static() ? DType::I32 : DType::I64;
  result.exists = e.apply(ir::Function::Less, DType::Bool,
                          {e.cast(e.from_index(tested), dtype), e.cast(e.from_index(size), dtype)});
  return result;
}

Place TileThreads::single(const TileAxis& axis, Expr own) {
  ir::Expressions& e = expressions;
  const Share& share = axis.share;
  const Expr width = e.number(share.width);
  const Expr first = e.add(share.first, e.scale(e.quotient(own, width), share.stride));
  return place(own, e.add(first, e.remainder(own, width)), e.number(0), 1, axis.start, share.length,
               axis.extent);
}

Place TileThreads::vector(const TileAxis& axis, Expr group) {
  ir::Expressions& e = expressions;
  const Share& share = axis.share;
  const Expr lane = frame.variable(ir::kLane, share.width);
  return place(e.add(e.scale(group, share.width), lane),
               e.add(share.first, e.scale(group, share.stride)), lane, share.width, axis.start,
               share.length, axis.extent);
}

Printer::Scope TileThreads::open_unrolled(int slot, int64_t count, Expr& variable) {
  variable = frame.variable(slot, count);
  if (count == 1) return print.open();
  print.out.line("#pragma unroll");
  return print.open_loop(variable);
}

void TileThreads::run(const Statements& statements, int width) {
  if (statements.empty()) return;
  const Schedule alone;
  const std::map<ir::BufferId, ir::BufferId> no_copies;
  print_gpu_statements({.columns = 2, .count = expressions.number(2), .statements = statements},
                       width, {alone, shared, no_copies, print});
}

void TileThreads::for_each(const TileAxis& axis,
                           const std::function<Statements(const Place&)>& make) {
  Expr group = nullptr;
  const auto each_group = open_unrolled(ir::kColumn, axis.share.groups(), group);
  run(make(vector(axis, group)), axis.share.width);
}

void TileThreads::for_each(const TileAxis& outer, const TileAxis& inner,
                           const std::function<Statements(const Place&, const Place&)>& make,
                           bool skips_missing) {
  Expr own = nullptr, group = nullptr;
  const auto each_outer = open_unrolled(ir::kRow, outer.share.each, own);
  const bool is_split = skips_missing && !vector(inner, expressions.number(0)).is_even;
  const auto each_inner =
      open_unrolled(ir::kColumn, is_split ? inner.share.each : inner.share.groups(), group);
  const Place first = single(outer, own);
  const Place second = is_split ? single(inner, group) : vector(inner, group);
  std::vector<std::string> tests;
  for (const Expr exists : {first.exists, second.exists}) {
    if (skips_missing && exists != nullptr) tests.push_back(print(exists));
  }
  const auto present = print.open(tests.empty() ? "" : text("if ({})", join(tests, " && ")));
  run(make(first, second), is_split ? 1 : inner.share.width);
}

Expr TileThreads::masked(const Place& place, Expr value, Expr otherwise) {
  if (place.exists == nullptr) return value;
  return expressions.apply(ir::Function::Where, value->dtype, {place.exists, value, otherwise});
}

Expr TileThreads::zero_if_missing(const Place& place, Expr value) {
  constexpr int64_t kZero = 0;
  return masked(place, value, expressions.constant(value->dtype, &kZero));
}

ir::Statement TileThreads::result(Expr destination, Expr value, const Place& row, int slot,
                                  Expr position) {
  return {.destination =
              ir::Rewriter(expressions).set(ir::kRow, row.exact).set(slot, position)(destination),
          .value = expressions.cast(value, destination->dtype)};
}

Expr TileThreads::cell(ir::BufferId array, const Place& row, Expr column, int across) {
  return program.load(array, {expressions.add(expressions.scale(row.own, across), column)});
}

}  // namespace kiln::codegen
