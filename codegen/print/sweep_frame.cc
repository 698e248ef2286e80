#include "codegen/print/sweep_frame.h"

#include <algorithm>

namespace kiln::codegen {

using ir::Expr;

SweepFrame::SweepFrame(const ir::Sweep& sweep, int64_t height, int64_t width, Extent segments,
                       Printer& printer)
    : sweep_(sweep),
      print_(printer),
      expressions_(*printer.program.expressions),
      width_(width),
      segments_(segments),
      row_tiles_(printer.program.symbols.divide_up(sweep.rows, height)),
      column_tiles_(printer.program.symbols.divide_up(sweep.columns, width)) {
  top = expressions_.scale(variable(ir::kRowTile, row_tiles_), height);
  left = expressions_.scale(variable(ir::kColumnTile, column_tiles_), width);
}

Extent SweepFrame::tasks() const {
  return print_.program.symbols.product(Shape{sweep_.batch, segments_, row_tiles_});
}

Expr SweepFrame::variable(int slot, Extent extent) const {
  return extent == 1 ? expressions_.number(0) : expressions_.variable(slot, extent);
}

// Neighbouring tasks have the same columns, whose operands then stay in the cache.
void SweepFrame::print_task(const std::string& number) {
  const auto declare = [&](int slot, Extent extent, const std::string& value) {
    const Expr own = expressions_.variable(slot, extent);
    print_.out.line("const {} {} = {};", print_.unit.name(print_.type_of(own)), print_(own), value);
  };
  const std::string tiles = print_.size(row_tiles_), segments = print_.size(segments_);
  declare(ir::kRowTile, row_tiles_, text("{} % ({})", number, tiles));
  declare(ir::kSegment, segments_, text("{} / ({}) % ({})", number, tiles, segments));
  declare(ir::kBatch, sweep_.batch, text("{} / ({}) / ({})", number, tiles, segments));
  // A list of the best is full after any segment but the last, so its gaps come last of all.
  int64_t fewest = 1;
  for (const ir::Sweep::Sink& sink : sweep_.sinks) {
    if (sink.kind == ir::Sweep::Sink::Kind::Best)
      fewest = std::max(fewest, divide_up(sink.depth.factor, width_));
  }
  Symbols& symbols = print_.program.symbols;
  const Extent each = segments_ == column_tiles_
                          ? fewest
                          : symbols.maximum(symbols.divide_up(column_tiles_, segments_), fewest);
  const Expr tile = expressions_.variable(ir::kColumnTile, column_tiles_);
  const std::string type = print_.unit.name(print_.type_of(tile));
  const std::string length = print_.let(print_.type_of(tile), print_.size(each));
  const std::string all = print_.size(column_tiles_);
  print_.out.line("const {} first_tile = segment * {};", type, length);
  print_.out.line("const {0} end_tile = first_tile + {1} < {2} ? first_tile + {1} : {2};", type,
                  length, all);
}

Printer::Scope SweepFrame::open_column_tiles() {
  print_.out.line("#pragma unroll 1");
  return print_.open_loop(expressions_.variable(ir::kColumnTile, column_tiles_), "first_tile",
                          "end_tile");
}

std::string SweepFrame::columns_in_tile() {
  const Expr columns = expressions_.size(sweep_.columns);
  if (ir::divisor_of(columns) % width_ == 0) return std::to_string(width_);
  const Expr rest = expressions_.add(columns, expressions_.scale(left, -1));
  return print_.let({DType::I32}, print_(expressions_.minimum(expressions_.number(width_), rest)));
}

ir::BufferId SweepFrame::array(std::string name, DType dtype, int64_t size, Expr value) {
  const ir::BufferId buffer = print_.program.add(
      {.kind = ir::Buffer::Kind::Local, .dtype = dtype, .name = std::move(name)});
  const bool on_host = print_.unit.target.device.is_host();
  print_.out.line("{}{} {}[{}];", on_host ? "alignas(64) " : "", print_.unit.name({dtype}),
                  print_.buffer_name(buffer), size);
  if (value == nullptr) return buffer;
  if (!on_host) print_.out.line("#pragma unroll");
  print_.out.line("for (int i = 0; i < {}; ++i) {}[i] = {};", size, print_.buffer_name(buffer),
                  print_.unit.literal(value));
  return buffer;
}

DType total_dtype(const ir::Sweep::Contraction& contraction, Extent terms,
                  const ir::Program& program) {
  const DType dtype = contraction.term->dtype;
  if (contraction.is_product && contraction.depth != 1) return dtype;
  return accumulator_dtype(contraction.reduction, dtype, program.estimate(terms));
}

std::string declare_ranking(TranslationUnit& unit, ir::Reduction reduction, DType dtype) {
  const bool is_ascending = reduction == ir::Reduction::Minimum;
  std::string name = text("{}_{}", is_ascending ? "before" : "after", name_of(dtype));
  if (!unit.declares(name)) return name;
  unit.helpers.line(
      "\n{0} bool {1}({2} {3}, {2} {4}) {{ return (a < b) | ((b != b) & (a == a)); }}",
      unit.dialect.function, name, unit.name({dtype}), is_ascending ? "a" : "b",
      is_ascending ? "b" : "a");
  return name;
}

std::string declare_insertion(TranslationUnit& unit, ir::Reduction reduction, DType dtype,
                              DType place) {
  const std::string ranking = declare_ranking(unit, reduction, dtype);
  std::string name = text("insert_{}_{}", ranking, name_of(place));
  if (!unit.declares(name)) return name;
  SourceWriter& out = unit.helpers;
  out.open(text("\n{0} void {1}({2}* values, {3}* places, int last, {2} value, {3} place)",
                unit.dialect.function, name, unit.name({dtype}), unit.name({place})));
  out.open(text("for (; last > 0 && {}(value, values[last - 1]); --last)", ranking));
  out.line("values[last] = values[last - 1];");
  out.line("places[last] = places[last - 1];");
  out.close();
  out.line("values[last] = value;");
  out.line("places[last] = place;");
  out.close();
  return name;
}

}  // namespace kiln::codegen
