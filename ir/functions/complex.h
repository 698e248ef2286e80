// Pointwise functions of complex numbers, in terms of their real and imaginary parts.
#pragma once

#include "ir/pointwise.h"
#include "kiln/graph.h"

namespace kiln::ir {

struct Complex {
  Value re, im;
};

// Whether a node of the function may have complex operands. It is then holomorphic, or takes a
// part.
bool takes_complex(Function function);
// Such a function has a formula here, or else an expansion.
bool has_formula_on_parts(Function function);
Complex evaluate_on_parts(Function function, const std::vector<Complex>& operands);
// Any other function that NumPy has for complex operands, built from their parts so that its
// derivative follows from theirs. Undefined if there is none.
Value call_on_parts(Function function, const Values& operands);

}  // namespace kiln::ir
