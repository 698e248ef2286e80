// The rules of passes/simplify.h for the ops that only move elements.
#pragma once

#include "ir/builder.h"

namespace kiln::passes {

// Whether it is a constant, or a scalar one that is broadcast.
inline bool is_known(const Value& x) { return ir::is(x, ir::Op::Constant) || ir::uniform_value(x); }

// What stands for a constant, view or concatenation; undefined if no rule applies.
Value simplify_view(const kiln::Graph& builder, const ir::Node& node, const Values& operands);

// The shape of what a Broadcast stretches, with as many axes as its result.
Shape source_shape(const Value& broadcast);

}  // namespace kiln::passes
