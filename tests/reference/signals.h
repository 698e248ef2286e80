// The reference interpreter's Fourier transforms and convolutions, by their definitions. A fast
// method mixes all the elements, so its range follows the largest of them, and any that is not
// finite leaves the result unknown.
#pragma once

#include "tests/reference/tensor.h"

namespace kiln::reference {

Tensor transform(const ir::RoutineAttributes& routine, const Tensor& x, const Sizes& shape);
// `given` are the node's extents.
Tensor convolve(Routine routine, const Operands& operands, const Sizes& shape, const Sizes& given);

}  // namespace kiln::reference
