// The compilers behind compile.h.
#pragma once

#include <string>

#include "runtime/module_format.h"

namespace kiln::runtime {

std::string compile_with_clang(const format::Unit& unit);
std::string clang_identity();

std::string compile_with_nvrtc(const format::Unit& unit);
std::string nvrtc_identity(const Target& target);

}  // namespace kiln::runtime
