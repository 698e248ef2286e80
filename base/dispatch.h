// From a run-time dtype to a C++ type: dispatch(dtype, []<typename T>() { ... }).
// Halves and complex numbers have none; ir/scalar.h converts them.
#pragma once

#include "base/fail.h"
#include "kiln/dtype.h"

namespace kiln {

template <typename Visitor>
decltype(auto) dispatch(DType dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::Bool: return visitor.template operator()<bool>();
    case DType::I8:   return visitor.template operator()<int8_t>();
    case DType::I16:  return visitor.template operator()<int16_t>();
    case DType::I32:  return visitor.template operator()<int32_t>();
    case DType::I64:  return visitor.template operator()<int64_t>();
    case DType::U8:   return visitor.template operator()<uint8_t>();
    case DType::U16:  return visitor.template operator()<uint16_t>();
    case DType::U32:  return visitor.template operator()<uint32_t>();
    case DType::U64:  return visitor.template operator()<uint64_t>();
    case DType::F32:  return visitor.template operator()<float>();
    case DType::F64:  return visitor.template operator()<double>();
    case DType::F16:
    case DType::BF16:
    case DType::C64:
    case DType::C128: break;
  }
  // clang-format on
  internal_error("C++ has no arithmetic type for this dtype");
}

}  // namespace kiln
