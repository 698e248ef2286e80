// The type rule of each op, which both builds graphs and checks them.
#pragma once

#include "ir/graph.h"

namespace kiln::ir {

// Checks a node whose operands are in `graph`, and sets its dtype and shape. Those that do not
// follow from the operands are read instead: both for an Input or Constant, the shape for Iota,
// Reshape, Broadcast and Slice, and the dtype for a Cast or Bitcast. A fault is the caller's error.
void infer(const Graph& graph, Node& node);

// How many results Result nodes may pick out of it; 0 if the node is itself a value.
size_t result_count(const Node& node);

// Throws an Internal error that names the first node to break a rule of ir/graph.h. Devices are
// checked if `placed`.
void verify(const Graph& graph, bool placed = false);

// "f32[n, 3]".
std::string describe(const Symbols& symbols, DType dtype, const Shape& shape);

}  // namespace kiln::ir
