// The reference interpreter's pointwise functions, from C++'s operators and long double libm.
#pragma once

#include <initializer_list>
#include <string_view>

#include "tests/reference/tensor.h"

namespace kiln::reference {

// Whether the function has a formula here for operands of this dtype. Every primitive has.
bool is_direct(ir::Function function, DType operands);

Tensor pointwise(ir::Function function, DType result, const Operands& operands);

// A function whose operands and result are floats of one dtype.
Number apply(std::string_view name, DType dtype, std::initializer_list<Number> operands);

}  // namespace kiln::reference
