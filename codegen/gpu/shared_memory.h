// Hands out a GPU block's shared memory.
#pragma once

#include <set>

#include "codegen/print/printer.h"

namespace kiln::codegen {

// A block's shared memory: one array, which kernels that run in turn each use from the same point.
class SharedMemory {
 public:
  // Declares the buffer as a pointer into the array.
  void declare(ir::BufferId buffer, int64_t elements, Printer& printer);
  // A pointer to an element for each thread of the block, past what is used; or null, if runs of
  // `span` threads need none to work together.
  std::string scratch(DType dtype, int span, int block, TranslationUnit& unit);
  bool holds(ir::BufferId buffer) const { return buffers_.contains(buffer); }

  int64_t used = 0, peak = 0;  // In bytes.

 private:
  std::set<ir::BufferId> buffers_;
};

}  // namespace kiln::codegen
