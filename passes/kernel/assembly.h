// Builds one kernel from a group of operations: orders its column loops, passes values from
// statement to statement, and keeps out of memory what no other kernel reads.
#pragma once

#include <functional>

#include "passes/kernel/rows.h"

namespace kiln::passes {

struct BufferUse {
  bool read_elsewhere = false;
  bool written_elsewhere = false;
};

// `use_of` tells what other kernels do with a buffer that this one writes.
ir::Kernel assemble(std::span<const RowOperation* const> operations, Context& context,
                    const std::function<BufferUse(ir::BufferId)>& use_of);

}  // namespace kiln::passes
