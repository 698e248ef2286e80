// Forward-mode differentiation: what flows beside each value, and the rules that carry it on.
#pragma once

#include "ir/transforms/cotangent.h"

namespace kiln::ir {

// Its mask is false for the elements that depend on nothing which moves. Those stay zero even where
// a later slope is infinite.
using Tangent = Cotangent;

struct Dual {
  Value primal;
  Tangent tangent;

  bool moves() const { return tangent.value.defined(); }
  Value dense_tangent() const { return moves() ? tangent.clean() : zeros_like(primal); }
};
using Duals = std::vector<Dual>;

Values primals_of(const Duals& duals);
// The outputs of a graph. Only the first `count` get their tangents.
Duals push_forward(const kiln::Graph& builder, const Graph& graph, const Duals& arguments,
                   size_t count = SIZE_MAX);

// The transpose of a linear function of values like `likes`, applied to `seeds`. An undefined value
// stands for zero. Nothing, if the function turns out not to be linear.
std::optional<Values> transposed(const Body& linear, const Values& likes, const Values& seeds);

// The rules that ir/transforms/rules.cc lists. Each gives all the results of an op, when some
// operand moves.
using JvpRule = Duals(const Node& node, const Duals& operands);
JvpRule push_pointwise, push_linear, push_reduction, push_loop, push_branch, push_custom;
// For an op that is linear in its one operand, and mixes its elements.
JvpRule push_transform;
// For any op that has a gradient: the transpose of that.
JvpRule push_transposed;

}  // namespace kiln::ir
