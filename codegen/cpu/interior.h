// A padded or rolled array is read through clamped indices and tests, which matter only at its
// ends.
#pragma once

#include "codegen/print/printer.h"

namespace kiln::codegen {

// Prints the statements of one vector, which the variable in `slot` counts among those of `length`
// elements. If they are simpler for all but the first and last vector, both forms are printed,
// under a branch. A null `length` rules that out.
void print_with_interior(const ir::ColumnLoop& loop, ir::Slot slot, ir::Expr length,
                         Printer& printer, const std::function<void(const ir::ColumnLoop&)>& print);

}  // namespace kiln::codegen
