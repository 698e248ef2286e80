// What the printers of a sweep share: which tiles a block or task takes, and its private arrays.
#pragma once

#include "codegen/plan/schedule.h"
#include "codegen/print/printer.h"
#include "ir/kernel/sweep.h"

namespace kiln::codegen {

class SweepFrame {
 public:
  // A task has `height` rows of one matrix, and the columns of one of `segments`.
  SweepFrame(const ir::Sweep& sweep, int64_t height, int64_t width, Extent segments,
             Printer& printer);

  Extent tasks() const;
  // Declares the variables of the task with that number.
  void print_task(const std::string& number);
  [[nodiscard]] Printer::Scope open_column_tiles();
  // Declares, and names, how many of the present tile's columns exist.
  std::string columns_in_tile();

  // Declares an array of the thread's own, filled with `value` unless that is null.
  ir::BufferId array(std::string name, DType dtype, int64_t size, ir::Expr value = nullptr);
  // The variable, or 0 if it takes no other value.
  ir::Expr variable(int slot, Extent extent) const;

  // The first row of the task, and the first column of the present tile.
  ir::Expr top = nullptr, left = nullptr;

 private:
  const ir::Sweep& sweep_;
  Printer& print_;
  ir::Expressions& expressions_;
  const int64_t width_;
  const Extent segments_, row_tiles_, column_tiles_;
};

// The dtype in which a contraction of that many terms is kept between its chunks.
DType total_dtype(const ir::Sweep::Contraction& contraction, Extent terms,
                  const ir::Program& program);

// `bool f(T a, T b)`: whether a Best with this reduction ranks a strictly before b.
std::string declare_ranking(TranslationUnit& unit, ir::Reduction reduction, DType dtype);
// `void f(T* values, P* places, int last, T value, P place)`: moves those of the `last` entries
// that rank after the value up by one, and puts it in the gap.
std::string declare_insertion(TranslationUnit& unit, ir::Reduction reduction, DType dtype,
                              DType place);

}  // namespace kiln::codegen
