// Getting a row from a GPU's memory: only once, though several loops read it, and ahead of need.
#pragma once

#include "codegen/plan/schedule.h"
#include "codegen/print/printer.h"

namespace kiln::codegen {

// Has the first of those loops copy the row into a Local, and the others read that.
void keep_rereads(ir::Kernel& kernel, int64_t longest_ignored, ir::Program& program);

// The loads that go along the kernel's rows of an array too large for the cache, if memory would be
// idle while a block works on one of them. Such a block fetches its next rows meanwhile.
std::vector<ir::Expr> streamed_rows(const ir::Kernel& kernel, ir::Program& program);

// Prints those fetches, where `row` and `member` are in scope.
void print_prefetches(const ir::Kernel& kernel, const Schedule& schedule, Printer& printer);

}  // namespace kiln::codegen
