#include "base/symbols.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"

namespace kiln {

using Kind = Symbol::Kind;

int64_t apply(Kind kind, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  switch (kind) {
    case Kind::Sum:
      overflow = __builtin_add_overflow(left, right, &result);
      break;
    case Kind::Product:
      overflow = __builtin_mul_overflow(left, right, &result);
      break;
    case Kind::Quotient:
      if (right == 0) return 0;
      if (right == -1) return apply(Kind::Product, left, -1);
      return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
    case Kind::Minimum:
      return std::min(left, right);
    case Kind::Maximum:
      return std::max(left, right);
    default:
      internal_error("not a derived symbol");
  }
  if (overflow) fail(ErrorKind::Value, "a size is too large: {} and {} overflow", left, right);
  return result;
}

Extent Symbols::dim(const std::string& name) {
  const Symbol symbol{.kind = Kind::Dim, .name = name};
  const auto position = std::ranges::find(symbols_, symbol) - symbols_.begin();
  if (position == std::ssize(symbols_)) symbols_.push_back(symbol);
  return Extent::of_symbol(static_cast<int>(position));
}

Extent Symbols::variable() {
  symbols_.push_back({.kind = Kind::Variable});
  return Extent::of_symbol(static_cast<int>(symbols_.size()) - 1);
}

Extent Symbols::derive(Kind kind, Extent left, Extent right) {
  if (left.is_static() && right.is_static()) return apply(kind, left.factor, right.factor);
  if (kind != Kind::Quotient && left.symbol < right.symbol) std::swap(left, right);
  const auto [entry, is_new] = derived_.try_emplace({kind, left, right}, symbols_.size());
  if (is_new) symbols_.push_back({.kind = kind, .left = left, .right = right});
  return Extent::of_symbol(entry->second);
}

Extent Symbols::add(Extent left, Extent right) {
  if (left == 0) return right;
  if (right == 0) return left;
  if (left.symbol != right.symbol) return derive(Kind::Sum, left, right);
  return Extent::of_symbol(left.symbol, apply(Kind::Sum, left.factor, right.factor));
}

Extent Symbols::multiply(Extent left, Extent right) {
  const int64_t factor = apply(Kind::Product, left.factor, right.factor);
  if (left.is_static() || right.is_static()) {
    return Extent::of_symbol(std::max(left.symbol, right.symbol), factor);
  }
  const Extent product =
      derive(Kind::Product, Extent::of_symbol(left.symbol), Extent::of_symbol(right.symbol));
  return Extent::of_symbol(product.symbol, factor);
}

Extent Symbols::divide(Extent left, Extent right) {
  if (right.is_static() && right.factor > 0 && left.factor % right.factor == 0) {
    return Extent::of_symbol(left.symbol, left.factor / right.factor);
  }
  return derive(Kind::Quotient, left, right);
}

Extent Symbols::minimum(Extent left, Extent right) {
  return left == right ? left : derive(Kind::Minimum, left, right);
}

Extent Symbols::maximum(Extent left, Extent right) {
  return left == right ? left : derive(Kind::Maximum, left, right);
}

Extent Symbols::product(std::span<const Extent> extents) {
  Extent result = 1;
  for (const Extent extent : extents) result = multiply(result, extent);
  return result;
}

std::string Symbols::to_string(Extent extent) const {
  if (extent.is_static()) return std::to_string(extent.factor);
  const Symbol& symbol = symbols_[extent.symbol];
  const std::string factor = extent.factor == 1 ? "" : fmt::format("{}*", extent.factor);
  if (symbol.kind == Kind::Dim) return factor + symbol.name;
  if (symbol.kind == Kind::Variable) return fmt::format("{}size{}", factor, extent.symbol);
  constexpr const char* kPatterns[] = {"({} + {})", "({} * {})", "({} // {})", "min({}, {})",
                                       "max({}, {})"};
  const char* pattern = kPatterns[static_cast<int>(symbol.kind) - static_cast<int>(Kind::Sum)];
  return factor +
         fmt::format(fmt::runtime(pattern), to_string(symbol.left), to_string(symbol.right));
}

}  // namespace kiln
