// cuSOLVER's eigenvalues, singular values and QR factors, a matrix at a time.
#pragma once

#include "runtime/cuda/library.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cuda {

struct Solver {
  const SharedLibrary& library;
  void* handle;
};

template <typename T>
void factorize(Routine routine, const Solver& solver, const Site& site,
               const Operands<T>& operands);

}  // namespace kiln::runtime::cuda
