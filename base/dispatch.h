// From a run-time dtype to a C++ type: dispatch(dtype, []<typename T>() { ... }).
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
  }
  // clang-format on
  internal_error("unknown dtype");
}

}  // namespace kiln
