// Conversions of f16 and bf16, which generated code holds as their sixteen bits.
#pragma once

#include "codegen/print/translation_unit.h"

namespace kiln::codegen {

// To f32.
std::string widen_half(TranslationUnit& unit, const std::string& value, Type half);
// To the nearest, with ties to even. An integer is first rounded to f32.
std::string round_to_half(TranslationUnit& unit, const std::string& value, DType from, Type half);
// CUDA's exponential of an f32, to one part in 2^16, for a result that is rounded to a half.
std::string rough_exponential(TranslationUnit& unit, const std::string& value);

}  // namespace kiln::codegen
