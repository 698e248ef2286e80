// The table of transformation rules: one row for each Op. Those of routines are in routines.cc.
#pragma once

#include <variant>

#include "ir/transforms/cotangent.h"

namespace kiln::ir {

// The rule needs more than one node, so the backward sweep has it.
enum class SweepVjp : uint8_t { Slice, Concatenate, Transfer, Result };
// No cotangent can reach an operand, for this reason.
struct NoVjp {
  std::string_view reason;
};
using Vjp = std::variant<OperandVjp*, ResultsVjp*, SweepVjp, NoVjp>;

Vjp vjp_of(const Node& node);
Vjp vjp_of(Routine routine);

}  // namespace kiln::ir
