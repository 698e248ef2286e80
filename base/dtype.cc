#include "kiln/dtype.h"

#include <array>

#include "base/dispatch.h"

namespace kiln {
namespace {

constexpr std::array<std::string_view, 11> kNames = {"bool", "i8",  "i16", "i32", "i64", "u8",
                                                     "u16",  "u32", "u64", "f32", "f64"};

}  // namespace

std::string_view name_of(DType dtype) { return kNames.at(static_cast<size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int size_of(DType dtype) {
  return dispatch(dtype, []<typename T>() { return static_cast<int>(sizeof(T)); });
}

}  // namespace kiln
