// Walking a module's plan, and checking that a module makes sense.
#pragma once

#include <functional>

#include "runtime/module_format.h"

namespace kiln::runtime {

inline constexpr int kMaxPlanDepth = 80;

// One visitor made of several lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

// Each step, and then the steps inside it.
void for_each_step(const std::vector<format::Step>& steps,
                   const std::function<void(const format::Step&)>& visit);

// Lets `edit` fill in each of the user's kernels and callbacks.
void for_each_custom_call(format::Module& module,
                          const std::function<void(format::CustomCall&)>& edit);

// A File error unless every position, count and enumerator in the module is in range, so that the
// executor may index without checking. What the binaries do cannot be checked.
void validate(const format::Module& module);

// "f32[2*n, ?]": a size that is not a multiple of a dim has no name.
std::string describe_type(const format::Port& port, std::span<const Symbol> symbols);

// What a machine needs to run the module, beside Kiln and glibc, sorted.
std::vector<std::string> libraries_of(const format::Module& module);

}  // namespace kiln::runtime
