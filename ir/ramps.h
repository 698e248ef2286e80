// Integer arrays whose elements follow from their positions, as the indices of a slice do.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

// The element at position p is start + the sum of steps[axis] * p[axis].
struct Ramp {
  Extent start;
  Shape steps;
};

// The least and the greatest element of an array, if it has any.
struct Span {
  Extent low, high;
};

std::optional<Ramp> ramp_of(const Graph& graph, NodeId id);
std::optional<Ramp> ramp_of(const Value& value);
Value from_ramp(const kiln::Graph& builder, const Ramp& ramp, const Shape& shape);

std::optional<Span> span_of(const Graph& graph, NodeId id);
// Whether each element is known to lie from 0 to before `length`.
bool is_within(const Graph& graph, NodeId id, Extent length);
bool is_within(const Value& value, Extent length);

// The axes of x that the arrays of an Index, IndexUpdate, Gather or Scatter stand for.
std::vector<int64_t> indexed_axes(const Node& node);
// Whether a call could raise in the node. An index that is known to be in range cannot.
bool may_fail(const Graph& graph, const Node& node);

// Whether index arrays of one shape are known to name a different element at each position.
bool are_distinct(const Values& arrays);

}  // namespace kiln::ir
