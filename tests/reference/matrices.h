// The reference interpreter's linear algebra, batched over the leading axes. The ranges cover the
// textbook algorithms with their inner sums in any order, and division done by a reciprocal.
#pragma once

#include "tests/reference/tensor.h"

namespace kiln::reference {

Tensor multiply_matrices(const Tensor& a, const Tensor& b);
Tensor factor_cholesky(const Tensor& a);
Tensor solve_triangular(const Tensor& a, Tensor b, bool lower, bool unit_diagonal);
std::vector<Tensor> factor_lu(Tensor a);
Tensor determinant(const Tensor& a);

}  // namespace kiln::reference
