#include "ir/transforms/rules.h"

#include <algorithm>
#include <array>

namespace kiln::ir {
namespace {

struct Rules {
  constexpr Rules(Op op, Vjp vjp) : op(op), vjp(vjp) {}  // So that no rule can be left out.
  Op op;
  Vjp vjp;
};

constexpr NoVjp kNoOperands{"it has no operands"};

constexpr std::array<Rules, kOpCount> kRules = std::to_array<Rules>({
    {Op::Input, kNoOperands},
    {Op::Constant, kNoOperands},
    {Op::Iota, kNoOperands},
    {Op::Size, kNoOperands},
    {Op::Pointwise, pull_back_pointwise},
    {Op::Reshape, pull_back_reshape},
    {Op::Transpose, pull_back_transpose},
    {Op::Broadcast, pull_back_broadcast},
    {Op::Slice, SweepVjp::Slice},
    {Op::Concatenate, SweepVjp::Concatenate},
    {Op::Reduce, pull_back_reduce},
    {Op::Cumulative, pull_back_cumulative},
    {Op::Index, pull_back_read},
    {Op::IndexUpdate, pull_back_update},
    {Op::Gather, pull_back_read},
    {Op::Scatter, pull_back_update},
    {Op::Matmul, pull_back_matmul},
    {Op::Routine, NoVjp{"each routine has a row of its own"}},
    {Op::Determinant, pull_back_determinant},
    {Op::Transfer, SweepVjp::Transfer},
    {Op::Check, pull_back_check},
    {Op::Measure, NoVjp{"it takes an integer"}},
    {Op::Loop, pull_back_loop},
    {Op::Branch, pull_back_branch},
    {Op::Result, SweepVjp::Result},
    {Op::Custom, pull_back_custom},
});
static_assert(std::ranges::adjacent_find(kRules, std::greater_equal(), &Rules::op) == kRules.end(),
              "the table needs a row for each Op, in order");

}  // namespace

Vjp vjp_of(const Node& node) {
  if (node.op == Op::Routine) return vjp_of(node.routine());
  return kRules.at(static_cast<size_t>(node.op)).vjp;
}

}  // namespace kiln::ir
