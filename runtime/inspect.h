// Looking inside a module: its plan as text, and the time that each step takes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/function.h"
#include "runtime/module_format.h"

namespace kiln::runtime {

// Units, buffers, ports and steps, one a line. Needs no binaries.
std::string describe_plan(const format::Module& module);

struct StepTime {
  std::string name;         // A kernel's entry, a library routine, or "copy cpu -> cuda:0".
  int64_t runs = 0;         // In one call; more than one inside a loop.
  double seconds = 0;       // The total of those runs, in the call where that was least.
  int64_t bytes_moved = 0;  // Their total too.
};

// Calls the function `repeats` times, waiting after each step. The arguments are left unchanged.
std::vector<StepTime> time_steps(const Function& function, std::span<const Array> arguments,
                                 int repeats = 10);

}  // namespace kiln::runtime
