// Looks for schedules that beat the cost model's, by timing their neighbours.
#pragma once

#include <span>

#include "ir/kernel/program.h"
#include "kiln/array.h"
#include "runtime/module_format.h"

namespace kiln::api {

// The fastest module found for calls like the one on `arguments`, which are left unchanged. It has
// its binaries.
format::Module tune(const ir::Program& program, std::span<const Array> arguments);

}  // namespace kiln::api
