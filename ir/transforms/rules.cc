#include "ir/transforms/rules.h"

#include "base/fail.h"

namespace kiln::ir {

// The table is a switch, so that a missing row fails the build.
Rules rules_of(const Node& node) {
  constexpr NoVjp kNoOperands{"it has no operands"};
  // clang-format off
  switch (node.op) {
    case Op::Input:
    case Op::Constant:
    case Op::Iota:        return {kNoOperands, nullptr, nullptr};
    case Op::Size:        return {kNoOperands, nullptr, batch_size};
    case Op::Pointwise:   return {pull_back_pointwise, push_pointwise, batch_leading_axes};
    case Op::Reshape:     return {pull_back_reshape, push_linear, batch_leading_axes};
    case Op::Transpose:   return {pull_back_transpose, push_linear, batch_transpose};
    case Op::Broadcast:   return {pull_back_broadcast, push_linear, batch_broadcast};
    case Op::Slice:       return {SweepVjp::Slice, push_linear, batch_slice};
    case Op::Concatenate: return {SweepVjp::Concatenate, push_linear, batch_along_axis};
    case Op::Reduce:      return {pull_back_reduce, push_reduction, batch_reduce};
    case Op::Cumulative:  return {pull_back_cumulative, push_reduction, batch_along_axis};
    case Op::Index:
    case Op::Gather:      return {pull_back_read, push_linear, batch_indexing};
    case Op::IndexUpdate:
    case Op::Scatter:     return {pull_back_update, push_reduction, batch_indexing};
    case Op::Matmul:      return rules_of(Routine::Matmul);
    case Op::Routine:     return rules_of(node.routine());
    case Op::Determinant: return {pull_back_determinant, push_transposed, batch_leading_axes};
    case Op::Transfer:    return {SweepVjp::Transfer, push_linear, batch_leading_axes};
    case Op::Check:       return {pull_back_check, push_linear, batch_check};
    case Op::Measure:     return {NoVjp{"it takes an integer"}, nullptr, nullptr};
    case Op::Barrier:     return {pull_back_reshape, push_linear, batch_leading_axes};
    case Op::Loop:        return {pull_back_loop, push_loop, batch_loop};
    case Op::Branch:      return {pull_back_branch, push_branch, batch_branch};
    case Op::Result:      return {SweepVjp::Result, nullptr, nullptr};
    case Op::Custom:      return {pull_back_custom, push_custom, batch_custom};
  }
  // clang-format on
  internal_error("unknown op");
}

}  // namespace kiln::ir
