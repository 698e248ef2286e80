// The host's commonest transcendentals, written out. A call into the math library would make the
// loop around it spill every vector register, and could share no work with a neighbour.
#pragma once

#include "codegen/print/translation_unit.h"

namespace kiln::codegen {

// Writes the helper `name` for a function of one argument, unless that is left to the library.
bool define_host_math(TranslationUnit& unit, std::string_view function, Type type,
                      const std::string& name);

// Returns the name of a function of vectors for DivideByReciprocal or QuotientForSum. The target
// must have fused multiply-adds.
std::string declare_host_quotient(TranslationUnit& unit, ir::Function function, Type type);

}  // namespace kiln::codegen
