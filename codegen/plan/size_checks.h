// The steps of a plan that enforce a program's rules for sizes.
#pragma once

#include "ir/kernel/program.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

// Each check goes where its sizes are first known, whichever branch they belong to.
void add_size_checks(const ir::Program& program, format::Module& module);

}  // namespace kiln::codegen
