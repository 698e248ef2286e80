// Relations between dtypes. They follow from the rows of kiln/dtype.h, never from their order.
#pragma once

#include "base/fail.h"
#include "kiln/dtype.h"

namespace kiln {

// NumPy's promotion: the least dtype that holds every value of both, or else the widest.
DType promote(DType left, DType right);
// The same for Python's numbers, among which the later kind wins.
DType promote_weak(DType left, DType right);

// The integers of a dtype's size.
inline DType signed_like(DType dtype) { return dtype_of(DTypeInfo::Kind::Signed, size_of(dtype)); }
inline DType unsigned_like(DType dtype) {
  return dtype_of(DTypeInfo::Kind::Unsigned, size_of(dtype));
}

// For formulas that are written for these two floats alone. Any other dtype is an error.
template <typename T>
T by_precision(DType dtype, T for_f32, T for_f64) {
  ensure(dtype == DType::F32 || dtype == DType::F64, "a formula is for f32 and f64 alone");
  return dtype == DType::F32 ? for_f32 : for_f64;
}

}  // namespace kiln
