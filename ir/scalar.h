// One element of any dtype, and the primitive pointwise functions on it, for folding constants.
#pragma once

#include <bit>
#include <optional>
#include <span>
#include <string>

#include "ir/pointwise.h"
#include "kiln/dtype.h"

namespace kiln::ir {

// A complex one has no imaginary part, and neither has any Op::Constant.
struct Scalar {
  DType dtype = DType::F64;
  uint64_t bits = 0;  // As in memory, then zeros.

  static Scalar load(DType dtype, const std::string& elements, size_t position = 0);
  static Scalar of(double number) { return {DType::F64, std::bit_cast<uint64_t>(number)}; }
  static Scalar of(int64_t number) { return {DType::I64, static_cast<uint64_t>(number)}; }

  std::string bytes() const;
  Scalar cast(DType to) const;
  double real() const { return std::bit_cast<double>(cast(DType::F64).bits); }
  int64_t integer() const { return static_cast<int64_t>(cast(DType::I64).bits); }
  __int128 exact() const;  // Of an integer or bool.
  bool operator==(const Scalar&) const = default;
};

// Nothing for a composite function.
std::optional<Scalar> evaluate(Function function, DType result, std::span<const Scalar> operands);

}  // namespace kiln::ir
