// From source to binary. Each compiler is opened on first need, and any thread may call these.
#pragma once

#include <string>

#include "runtime/module_format.h"

namespace kiln::runtime {

// Fills the binary of each unit that has source. Only OpenCL needs its device to be present.
// Source that a compiler rejects is an Internal error, with the diagnostics.
void compile_units(format::Module& module);

// Changes whenever the compiler that serves `target` does. Loads no compiler.
std::string compiler_identity(const Target& target);

}  // namespace kiln::runtime
