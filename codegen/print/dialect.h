// How host C++, CUDA C and OpenCL C differ. One printer serves all three.
#pragma once

#include <string_view>

#include "kiln/device.h"

namespace kiln::codegen {

struct Dialect {
  std::string_view preamble;  // Declares Status and `report(status, check, value)`.
  std::string_view function;  // Before a helper function.
  std::string_view bitcast;   // Of {1} to the type {0}.

  // GPUs only.
  std::string_view kernel;    // Before a kernel of {0} threads a block; {1} is more launch bounds.
  std::string_view outlined;  // Before a helper with barriers that need not be inlined.
  std::string_view global_pointer, shared_pointer, shared_array;
  std::string_view thread, block, barrier;
  std::string_view compare_and_swap32, compare_and_swap64;
  std::string_view shuffle;     // {0} from the thread whose number differs by {1}, within a warp.
  std::string_view is_uniform;  // Whether the whole warp is here, with the same integer {0}.
  int warp = 1;
};

const Dialect& dialect_of(Backend backend);

}  // namespace kiln::codegen
