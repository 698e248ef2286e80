// What is known of each library routine, apart from how a back end runs it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/module_format.h"

namespace kiln::runtime {

// The libraries that a back end opens to run a routine. Unused entries are empty.
using LibraryNames = std::array<std::string_view, 2>;

struct RoutineInfo {
  std::string_view name;
  size_t buffers, sizes, flags;                 // How many of each a call has.
  bool takes_any_dtype = false;                 // If not, it takes f32 and f64.
  std::optional<LibraryNames> on_cpu, on_cuda;  // Nothing if the back end lacks the routine.
  bool needs_cuda_kernels = false;              // Those of cuda::library_kernels().

  const std::optional<LibraryNames>& on(Backend backend) const;
};

// Null for a number that is no routine, as a damaged module may hold.
const RoutineInfo* find_routine(format::LibraryCall::Routine routine);

// What a machine needs to run the module, beside Kiln and glibc, sorted.
std::vector<std::string> libraries_of(const format::Module& module);

}  // namespace kiln::runtime
