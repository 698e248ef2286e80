// The part of a GPU function that runs one kernel.
#pragma once

#include <set>

#include "codegen/plan/schedule.h"
#include "codegen/print/interrupts.h"

namespace kiln::codegen {

// A block's shared memory: one array, which kernels that run in turn each use from the same point.
class SharedMemory {
 public:
  // Declares the buffer as a pointer into the array.
  void declare(ir::BufferId buffer, int64_t elements, Printer& printer);
  bool holds(ir::BufferId buffer) const { return buffers_.contains(buffer); }

  int64_t used = 0, peak = 0;  // In bytes.

 private:
  std::set<ir::BufferId> buffers_;
};

// The function has `thread`, and as `block` the block's number within this kernel's grid.
void print_gpu_kernel(const ir::Kernel& kernel, const Schedule& schedule, SharedMemory& shared,
                      Printer& printer, InterruptPrinter& interrupts);

}  // namespace kiln::codegen
