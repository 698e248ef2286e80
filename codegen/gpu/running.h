// Running reductions along a row's columns, which the row's threads compute together.
#pragma once

#include "codegen/gpu/statements.h"

namespace kiln::codegen {

// `T f(T value, int span, T* scratch, T* total)`: every thread of the block calls it, and gets the
// reduction over the earlier threads of its own run of `span`, and in `total` that over all of
// them. If `needs_scratch`, `scratch` is shared memory with an element for each thread.
std::string declare_scan(TranslationUnit& unit, ir::Reduction reduction, DType dtype);

class RunningPrinter {
 public:
  // Declares what each step of the loop hands to the next.
  RunningPrinter(const ir::ColumnLoop& loop, int width, int64_t steps, SharedMemory& shared,
                 const GpuStatements& context);

  // One step, which all threads reach. `is_present` tests whether this one has columns in it.
  void print_step(const std::string& is_present);

 private:
  void scan(ir::Expr running, const std::string& lanes, const std::string& carry, DType wide);

  const ir::ColumnLoop& loop_;
  const int width_;
  SharedMemory& shared_;
  const GpuStatements& context_;
  Printer& print_;
  struct Carry {
    ir::Expr running;
    std::string name;
    DType dtype;
  };
  std::vector<Carry> carries_;
};

}  // namespace kiln::codegen
