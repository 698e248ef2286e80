// A short row's threads can each keep one element of a Local in a register, and still read each
// other's, if they lie in one warp.
#pragma once

#include <set>

#include "codegen/plan/schedule.h"
#include "codegen/print/printer.h"

namespace kiln::codegen {

// The Locals that some thread reads away from its own column, and for which that would serve. It
// needs a thread for each of their elements.
std::set<ir::BufferId> exchangeable_locals(const ir::Kernel& kernel, const ir::Program& program);

// The access, marked as a read of another thread's register.
ir::Expr as_exchange(ir::Expr access, ir::Program& program);

// Writes the loop's exchanges that differ between its columns, or else those that do not.
void print_exchanges(const ir::ColumnLoop& loop, bool by_column, int row_threads, Printer& printer);

}  // namespace kiln::codegen
