// Conversions of f16 and bf16, which generated code holds as their sixteen bits.
#pragma once

#include "codegen/print/translation_unit.h"

namespace kiln::codegen {

// To f32.
std::string widen_half(TranslationUnit& unit, const std::string& value, Type half);
// To the nearest, with ties to even. An integer is first rounded to f32.
std::string round_to_half(TranslationUnit& unit, const std::string& value, DType from, Type half);

}  // namespace kiln::codegen
