// Element types. They mean what NumPy's do; a bool is one byte, 0 or 1.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace kiln {

// The numbers are stored in modules: append only.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64 };

// "bool", "i8", ... "f64".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

// Bytes an element.
int size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype == DType::F32 || dtype == DType::F64; }
constexpr bool is_signed(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }

template <typename T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  } else {
    const int narrowest = static_cast<int>(std::is_signed_v<T> ? DType::I8 : DType::U8);
    return static_cast<DType>(narrowest + (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4));
  }
}

}  // namespace kiln
