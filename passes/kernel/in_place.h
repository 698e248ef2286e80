// Lets a new value overwrite the old one that it replaces: state, donated inputs and loop carries.
#pragma once

#include "ir/kernel/program.h"

namespace kiln::passes {

void update_in_place(ir::Program& program);

}  // namespace kiln::passes
