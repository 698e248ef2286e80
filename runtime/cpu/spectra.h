// LAPACK's eigenvalues, singular values, and QR and Schur forms. A failure gives NaN.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime::cpu {

void factorize(const format::LibraryCall& call, const Frame& frame);

}  // namespace kiln::runtime::cpu
