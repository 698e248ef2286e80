// Taking the variables out of an extent: by giving them values, or by their bounds.
#pragma once

#include <functional>

#include "base/symbols.h"

namespace kiln {

// Gives extents of `from` in terms of `to`, which may be the same table. A symbol in `values`
// stands for that extent. Any other variable is made anew if its bound changes, or the table does.
class Substitution {
 public:
  Substitution(const Symbols& from, Symbols& to, std::map<int, Extent> values)
      : from_(from), to_(to), values_(std::move(values)) {}

  Extent operator()(Extent extent);

 private:
  Extent value_of(int position);

  const Symbols& from_;
  Symbols& to_;
  std::map<int, Extent> values_;
};

using VariableTest = std::function<bool(int variable)>;

// What the extent is never above, or never below, whatever values the variables that pass the test
// take. Nothing if they leave it unbounded.
std::optional<Extent> highest(Symbols& symbols, Extent extent, const VariableTest& is_free);
std::optional<Extent> lowest(Symbols& symbols, Extent extent, const VariableTest& is_free);
// The same over all the variables that have a bound, or else the extent itself.
Extent widest(Symbols& symbols, Extent extent);

}  // namespace kiln
