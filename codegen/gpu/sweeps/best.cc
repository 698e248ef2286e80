#include "codegen/gpu/sweeps/best.h"

#include "base/fail.h"

namespace kiln::codegen {

using ir::Expr;

GpuBestList::GpuBestList(const ir::Sweep::Sink& sink, TileThreads& threads)
    : sink_(sink),
      threads_(threads),
      print_(threads.print),
      place_dtype_(
          print_.type_of(threads.expressions.variable(ir::kColumn, threads.sweep.columns)).dtype),
      values_(
          threads.frame.array("best", sink.term->dtype, sink.depth.factor,
                              ir::worst_of(threads.expressions, sink.reduction, sink.term->dtype))),
      // PoCL lets work-items share an array that is used only between one pair of barriers, even
      // in a loop. Filling it first prevents that.
      places_(threads.frame.array("places", place_dtype_, sink.depth.factor,
                                  threads.expressions.identity(ir::Reduction::Sum, place_dtype_))) {
}

std::string GpuBestList::columns_before(std::string_view tile) const {
  return text("({} - first_tile) * {}", tile, threads_.columns.share.length);
}

// Few terms get into the list, but of a warp's rows nearly always one does. So each thread first
// marks its own candidates, and then all insert one at a time.
void GpuBestList::offer(ir::BufferId panel, int64_t pitch) {
  TranslationUnit& unit = print_.unit;
  const int64_t kept = sink_.depth.factor, width = threads_.columns.share.length;
  ensure(width <= 64, "a word has a bit for each column of a tile");
  const DType dtype = sink_.term->dtype;
  const auto has_row = print_.open(text("if (thread < {})", threads_.rows.share.length));
  const std::string values = print_.buffer_name(values_), count = threads_.frame.columns_in_tile();
  const std::string term = text("{}[i * {} + thread]", print_.buffer_name(panel), pitch);
  const std::string seen = print_.let({place_dtype_}, columns_before("column_tile"));
  const std::string beats =
      text("{}({}, bar)", declare_ranking(unit, sink_.reduction, dtype), term);
  print_.out.line("{} bar = {}[{}];", unit.name({dtype}), values, kept - 1);
  print_.out.line("u64 marks = {} < {} ? ~0ul : 0;", seen, kept);
  print_.out.line("#pragma unroll");
  print_.out.line("for (int i = 0; i < {}; ++i) marks |= (u64){} << i;", width, beats);
  const auto each_mark =
      print_.open(text("for (marks &= ~0ul >> (64 - {}); marks != 0; marks &= marks - 1)", count));
  print_.out.line("const int i = {}(~marks & (marks - 1));",
                  unit.dialect.warp > 1 ? "__popcll" : "popcount");
  print_.out.line("if ({} + i >= {} && !{}) continue;", seen, kept, beats);
  print_.out.line("{0}({1}, {2}, {4} + i < {3} ? {4} + i : {3} - 1, {5}, {6} + i);",
                  declare_insertion(unit, sink_.reduction, dtype, place_dtype_), values,
                  print_.buffer_name(places_), kept, seen, term, print_(threads_.columns.start));
  print_.out.line("bar = {}[{}];", values, kept - 1);
}

void GpuBestList::write() {
  ir::Expressions& e = threads_.expressions;
  const ir::Sweep& sweep = threads_.sweep;
  const Place row = {
      .exact = e.add(threads_.rows.start, e.variable(ir::kThread, threads_.tile.threads))};
  const auto has_row = print_.open(text("if (thread < {} && {} < {})", threads_.rows.share.length,
                                        print_(row.exact), print_.size(sweep.rows)));
  const Expr step = e.variable(ir::kStep, sink_.depth);
  const auto each_step = print_.open_loop(step);
  const Expr place = e.checked(threads_.program.load(places_, {step}), sweep.columns, -1);
  const std::string is_filled =
      text("if (step < {} && first_tile * {} + step < {})", columns_before("end_tile"),
           threads_.columns.share.length, print_.size(sweep.columns));
  for (const auto& [destination, label] : sink_.outputs) {
    const auto scope = print_.open(label == nullptr ? "" : is_filled);
    const Expr value =
        label == nullptr ? threads_.program.load(values_, {step})
                         : ir::Rewriter(e).set(ir::kRow, row.exact).set(ir::kColumn, place)(label);
    threads_.run({threads_.result(destination, value, row, ir::kSerial, step)}, 1);
  }
}

}  // namespace kiln::codegen
