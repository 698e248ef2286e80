// Writing one module for several targets, whether or not this machine can run them.
#pragma once

#include <span>
#include <string>

#include "runtime/module_format.h"

namespace kiln::api {

// What ir-cache shows of a module: its name and targets.
std::string label_of(std::span<const format::Module> variants);

void save_variants(std::span<const format::Module> variants, const std::string& path);
void save_variants_named(std::span<const format::Module> variants, const std::string& name,
                         const std::string& cache);

}  // namespace kiln::api
