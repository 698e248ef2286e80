// Element types, and the table of what is known about each. They mean what NumPy's do.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace kiln {

// The numbers are stored in modules: append only.
// clang-format off
enum class DType : uint8_t {
  Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, F16, BF16, C64, C128
};
// clang-format on

struct DTypeInfo {
  enum class Kind : uint8_t { Bool, Signed, Unsigned, Float, Complex };

  std::string_view name, numpy_name;
  Kind kind = Kind::Bool;
  int bytes = 0;
  int precision = 0;          // Binary digits that it holds exactly, the sign aside.
  std::string_view c_type;    // In generated code, where a bool is a u8 and nothing is complex.
  std::string_view c_suffix;  // Of a float's literals and math functions.
};

// The name is empty for a number that is no dtype, as a damaged module may hold. The table is a
// switch, so that a missing row fails the build.
constexpr DTypeInfo info(DType dtype) {
  using enum DTypeInfo::Kind;
  // clang-format off
  switch (dtype) {
    case DType::Bool: return {"bool", "bool",       Bool,     1,  1,  "",               ""};
    case DType::I8:   return {"i8",   "int8",       Signed,   1,  7,  "signed char",    ""};
    case DType::I16:  return {"i16",  "int16",      Signed,   2,  15, "short",          ""};
    case DType::I32:  return {"i32",  "int32",      Signed,   4,  31, "int",            ""};
    case DType::I64:  return {"i64",  "int64",      Signed,   8,  63, "long",           ""};
    case DType::U8:   return {"u8",   "uint8",      Unsigned, 1,  8,  "unsigned char",  ""};
    case DType::U16:  return {"u16",  "uint16",     Unsigned, 2,  16, "unsigned short", ""};
    case DType::U32:  return {"u32",  "uint32",     Unsigned, 4,  32, "unsigned int",   ""};
    case DType::U64:  return {"u64",  "uint64",     Unsigned, 8,  64, "unsigned long",  ""};
    case DType::F32:  return {"f32",  "float32",    Float,    4,  24, "float",          "f"};
    case DType::F64:  return {"f64",  "float64",    Float,    8,  53, "double",         ""};
    case DType::F16:  return {"f16",  "float16",    Float,    2,  11, "unsigned short", ""};
    case DType::BF16: return {"bf16", "bfloat16",   Float,    2,  8,  "unsigned short", ""};
    case DType::C64:  return {"c64",  "complex64",  Complex,  8,  24, "",               ""};
    case DType::C128: return {"c128", "complex128", Complex,  16, 53, "",               ""};
  }
  // clang-format on
  return {};
}

constexpr bool is_valid(DType dtype) { return !info(dtype).name.empty(); }

// Every dtype, in the order of their numbers.
inline constexpr auto kDTypes = [] {
  constexpr size_t kCount = [] {
    size_t count = 0;
    while (is_valid(static_cast<DType>(count))) ++count;
    return count;
  }();
  std::array<DType, kCount> all{};
  for (size_t i = 0; i < kCount; ++i) all[i] = static_cast<DType>(i);
  return all;
}();

// "bool", "i8", ... "c128".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

// Bytes an element.
int size_of(DType dtype);

constexpr bool is_float(DType dtype) { return info(dtype).kind == DTypeInfo::Kind::Float; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && info(dtype).bytes == 2; }
constexpr bool is_complex(DType dtype) { return info(dtype).kind == DTypeInfo::Kind::Complex; }
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
constexpr bool is_signed(DType dtype) { return info(dtype).kind == DTypeInfo::Kind::Signed; }
constexpr bool is_unsigned(DType dtype) { return info(dtype).kind == DTypeInfo::Kind::Unsigned; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }

// The first of that kind and size. It throws std::bad_optional_access if there is none.
constexpr DType dtype_of(DTypeInfo::Kind kind, int bytes) {
  std::optional<DType> found;
  for (const DType dtype : kDTypes) {
    if (!found && info(dtype).kind == kind && info(dtype).bytes == bytes) found = dtype;
  }
  return found.value();
}

// That of the real and imaginary parts of a complex dtype. Any other is its own.
constexpr DType real_dtype(DType dtype) {
  return is_complex(dtype) ? dtype_of(DTypeInfo::Kind::Float, info(dtype).bytes / 2) : dtype;
}

// A half is only stored: arithmetic on it is done in f32, and each result is rounded.
constexpr DType computes_in(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

// Of std::complex.
template <typename T>
  requires std::is_floating_point_v<decltype(T().imag())>
constexpr DType dtype_of() {
  constexpr DType kDType = dtype_of(DTypeInfo::Kind::Complex, sizeof(T));
  return kDType;
}

template <typename T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr DType dtype_of() {
  using enum DTypeInfo::Kind;
  constexpr DType kDType = dtype_of(std::is_same_v<T, bool>       ? Bool
                                    : std::is_floating_point_v<T> ? Float
                                    : std::is_signed_v<T>         ? Signed
                                                                  : Unsigned,
                                    sizeof(T));
  return kDType;
}

}  // namespace kiln
