// The host's exp, written out. It is the commonest transcendental by far, a call would cost every
// vector register, and libmvec goes lane by lane for the -infinity of a masked softmax.
#pragma once

#include "codegen/translation_unit.h"

namespace kiln::codegen {

// Defines `type name(type x)`, which gives the same bits at every width.
void define_host_exp(TranslationUnit& unit, Type type, const std::string& name);

}  // namespace kiln::codegen
