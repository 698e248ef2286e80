// Running a graph on many rows at once, and the rules that widen each op to do so.
#pragma once

#include <map>

#include "ir/builder.h"

namespace kiln::ir {

// What stands for a value of the graph. If that differs from row to row, the rows lie along axis 0.
struct Mapped {
  Value value;
  bool has_rows = false;
};
using MappedValues = std::vector<Mapped>;

struct Batch {
  MappedValues run(const Graph& graph, const MappedValues& arguments) const;
  // `function` on values like those of one row.
  MappedValues run(const Body& function, const MappedValues& arguments) const;

  Shape with_rows(Shape shape) const;
  // With the axis of rows, whether or not it had one.
  Value spread(const Mapped& x) const;
  // `x`, but `otherwise` for the rows that do not run.
  Value if_running(const Mapped& x, const Value& otherwise) const;
  // The same rows, of which only some run.
  Batch only(const Value& rows) const;

  kiln::Graph builder;
  Extent size;
  // In a branch or loop that only some rows take: bool[size], true for those. The rest are computed
  // too, so they must neither fail a check nor keep a loop going.
  Value running;
  bool may_all_rest = false;
  // The sizes that differ from row to row, as i64[size]. Each variable itself holds the largest.
  std::map<int, Value> lengths;
};

// The rules that ir/transforms/rules.cc lists. Each gives all the results of an op, when some
// operand has rows.
using BatchRule = MappedValues(const Batch& batch, const Node& node, const MappedValues& operands);
BatchRule batch_leading_axes, batch_transpose, batch_broadcast, batch_slice, batch_along_axis,
    batch_reduce, batch_indexing, batch_matmul, batch_solve, batch_check, batch_size, batch_loop,
    batch_branch, batch_custom;
// For any op: a loop over the rows that run.
BatchRule batch_row_by_row;

}  // namespace kiln::ir
