// Prints loops and branches: those of a launch, around kernels, and those within a kernel.
#pragma once

#include "codegen/print/interrupts.h"

namespace kiln::codegen {

// `condition` returns the text of the control's condition.
void print_control(const ir::Control& control, Printer& printer, InterruptPrinter& interrupts,
                   const std::function<std::string()>& condition,
                   const std::function<void(const ir::Step&)>& print_step);

// What differs between targets within a kernel.
struct NestParts {
  std::function<void(size_t first, size_t end)> print_column_loops;
  std::function<std::string(ir::BufferId)> condition;  // Whether it holds for any row in hand.
};
// The work of a row, or of a vector of them.
void print_nests(const ir::Kernel& kernel, Printer& printer, InterruptPrinter& interrupts,
                 const NestParts& parts);

// Sets the variable of a Measure to `value`, which after a failed check may be anything.
void print_measure(const ir::Call& measure, const std::string& value, Printer& printer);

}  // namespace kiln::codegen
