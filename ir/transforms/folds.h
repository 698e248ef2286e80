// Carries that only gather what each trip gives them, as a sum or a maximum does.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

struct Fold {
  // `start` with each row of `terms`.
  Value finish(const Value& start, const Value& terms) const;

  // That of a carry which only passes through checks is a Maximum.
  Reduction reduction = Reduction::Maximum;
  bool skips_nan = false;   // As `if x > best: best = x` does.
  bool is_checked = false;  // Whether it is a sum of Python's integers, which may not wrap.
};

// Nothing if a trip does anything else with the carry.
std::optional<Fold> fold_of(const Graph& body, size_t carry);

}  // namespace kiln::ir
