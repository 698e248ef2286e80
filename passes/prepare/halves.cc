#include "passes/prepare/halves.h"

namespace kiln::passes {

using ir::Op;

ir::NodeId add_positions(ir::Graph& graph, const Shape& shape, size_t axis) {
  return add_spread(graph, add_inferred(graph, {.op = Op::Iota, .shape = {shape[axis]}}), shape,
                    axis);
}

ir::NodeId add_spread(ir::Graph& graph, ir::NodeId vector, const Shape& shape, size_t axis) {
  if (shape.size() == 1) return vector;
  Shape aligned(shape.size(), 1);
  aligned[axis] = shape[axis];
  const ir::NodeId line =
      add_inferred(graph, {.op = Op::Reshape, .shape = aligned, .operands = {vector}});
  return add_inferred(graph, {.op = Op::Broadcast, .shape = shape, .operands = {line}});
}

}  // namespace kiln::passes
