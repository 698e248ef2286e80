// The length of an axis: a number, or a number times a size that is known only at run time.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace kiln {

struct Extent {
  static constexpr int kNoSymbol = -1;

  constexpr Extent(int64_t number = 0) : factor(number) {}
  static constexpr Extent of_symbol(int symbol, int64_t factor = 1) {
    Extent extent(factor);
    if (factor != 0) extent.symbol = symbol;
    return extent;
  }

  constexpr bool is_static() const { return symbol == kNoSymbol; }
  auto operator<=>(const Extent&) const = default;

  int64_t factor;          // The whole value, if static.
  int symbol = kNoSymbol;  // Which run-time size of its graph or module.
};

using Shape = std::vector<Extent>;

}  // namespace kiln
