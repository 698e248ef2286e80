// Running a graph on many rows at once, and the rules that widen each op to do so.
#pragma once

#include <map>

#include "ir/builder.h"

namespace kiln::ir {

// What stands for a value of the graph. If that differs from row to row, the rows lie along axis 0.
struct Mapped {
  Value value;
  bool has_rows = false;
  // Which array this is, of those that all the rows update together, each in a part of its own.
  int shared = -1;
  Shape shape;  // In the graph, for the operands of a rule. It may differ from row to row.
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

  // Sizes that differ from row to row, in batch_sizes.cc. An axis of such a length is padded.
  bool differs(Extent extent) const;
  bool follows_data(Extent extent) const;  // Rather than only the row's number.
  Value of_each_row(Extent extent) const;
  Extent padded(Extent extent) const;
  void require_padding(Extent extent) const;
  // For a value with the axis of rows: whether each element is no padding on any of those axes.
  // Undefined if they have none.
  Value unpadded(const Shape& shape, const std::vector<int64_t>& axes) const;
  Mapped measure(const Node& node, const Mapped& size);
  // Refuses a node that would mix padding with its elements. It masks that of the others' operands.
  void hide_padding(const Graph& graph, const Node& node, MappedValues& operands) const;

  kiln::Graph builder;
  Extent size;
  // In a branch or loop that only some rows take: bool[size], true for those. The rest are computed
  // too, so they must neither fail a check nor keep a loop going.
  Value running;
  bool may_all_rest = false;
  // Whether the rows are the trips of a loop. There may then be none, and padding to a length that
  // follows the data is refused, since it could cost far more than the loop.
  bool is_loop = false;
  std::map<int, Value> lengths;   // The variables that differ from row to row, as i64[size].
  std::map<int, Extent> renamed;  // Those that do not, but whose bounds did.
  mutable std::map<Extent, Extent> paddings;
};

// The error for sizes or updates that differ between rows in a way that padding cannot express.
struct Ragged : Error {
  Ragged();
};
// The identity, which for a sum is the zero that changes no sign.
Value neutral(const kiln::Graph& builder, Reduction reduction, DType dtype);

// The rules that ir/transforms/rules.cc lists. Each gives all the results of an op, when some
// operand has rows.
using BatchRule = MappedValues(const Batch& batch, const Node& node, const MappedValues& operands);
BatchRule batch_leading_axes, batch_transpose, batch_broadcast, batch_slice, batch_along_axis,
    batch_reduce, batch_indexing, batch_matmul, batch_solve, batch_check, batch_size, batch_loop,
    batch_branch, batch_custom, batch_convolution;
// For any op: a loop over the rows that run.
BatchRule batch_row_by_row;

}  // namespace kiln::ir
