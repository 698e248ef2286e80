// The table of transformation rules: one row for each Op. Those of routines are in routines.cc.
#pragma once

#include <variant>

#include "ir/transforms/batch.h"
#include "ir/transforms/tangent.h"

namespace kiln::ir {

// The rule needs more than one node, so the backward sweep has it.
enum class SweepVjp : uint8_t { Slice, Concatenate, Transfer, Result };
// No cotangent can reach an operand, for this reason.
struct NoVjp {
  std::string_view reason;
};
using Vjp = std::variant<OperandVjp*, ResultsVjp*, BodiesVjp*, SweepVjp, NoVjp>;

// A null rule is never asked for: nothing reaches the op's operands, or the sweep itself has it.
struct Rules {
  // So that no rule can be left out.
  constexpr Rules(Vjp vjp, JvpRule* jvp, BatchRule* batch) : vjp(vjp), jvp(jvp), batch(batch) {}
  Vjp vjp;
  JvpRule* jvp;
  BatchRule* batch;
};

Rules rules_of(const Node& node);
Rules rules_of(Routine routine);

}  // namespace kiln::ir
