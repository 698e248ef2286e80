#include "base/dtypes.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace kiln {
namespace {

using Kind = DTypeInfo::Kind;

constexpr bool holds(const DTypeInfo& wide, const DTypeInfo& narrow) {
  // Of the two halves, one has more digits and the other more range.
  if (wide.kind == narrow.kind && wide.bytes == narrow.bytes) return wide.name == narrow.name;
  const bool covers_kind = wide.kind == narrow.kind || narrow.kind == Kind::Bool ||
                           wide.kind >= std::max(narrow.kind, Kind::Float) ||
                           (wide.kind == Kind::Signed && narrow.kind == Kind::Unsigned);
  return covers_kind && wide.precision >= narrow.precision;
}

constexpr DType least_common(DType left, DType right) {
  const auto order = [](DType dtype) {
    return std::tuple(is_complex(dtype), is_float(dtype), info(dtype).precision);
  };
  DType least = is_complex(left) || is_complex(right) ? DType::C128 : DType::F64;
  for (const DType dtype : kDTypes) {
    if (holds(info(dtype), info(left)) && holds(info(dtype), info(right))) {
      least = std::ranges::min(least, dtype, {}, order);
    }
  }
  return least;
}

// Every op that is built promotes, so the answers are worked out at compile time: a row at a time,
// since Clang limits the steps of one constant.
using Row = std::array<DType, kDTypes.size()>;

template <size_t kLeft>
constexpr Row kRow = [] {
  Row row{};
  for (size_t i = 0; i < row.size(); ++i) row[i] = least_common(kDTypes[kLeft], kDTypes[i]);
  return row;
}();

constexpr auto kPromotions = []<size_t... kLefts>(std::index_sequence<kLefts...>) {
  return std::array{kRow<kLefts>...};
}(std::make_index_sequence<kDTypes.size()>());

}  // namespace

std::string_view name_of(DType dtype) { return info(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, [](DType each) { return name_of(each); });
  return found == kDTypes.end() ? std::nullopt : std::optional(*found);
}

int size_of(DType dtype) {
  ensure(is_valid(dtype), "unknown dtype");
  return info(dtype).bytes;
}

DType promote(DType left, DType right) {
  return kPromotions.at(static_cast<size_t>(left)).at(static_cast<size_t>(right));
}

DType promote_weak(DType left, DType right) {
  return std::ranges::max(left, right, {},
                          [](DType dtype) { return std::pair(info(dtype).kind, size_of(dtype)); });
}

}  // namespace kiln
