// Which parts of a carried array one trip of a loop reads and writes.
#pragma once

#include <set>

#include "ir/ramps.h"

namespace kiln::ir {

struct Touch {
  bool writes = false;
  Reduction reduction = Reduction::Assign;
  // For each axis, in terms of the loop's counter and of sizes from outside the loop. Nothing where
  // it could be anywhere.
  std::vector<std::optional<Span>> box;
  NodeId node = -1;  // In the body, or -1 if it is in a loop or branch of that.
};

// The variables that a body sets, at any depth.
std::set<int> variables_set_in(const Graph& body);

// In order. Nothing unless the carry's next value is the carry itself with some updates by index.
std::optional<std::vector<Touch>> touches_of(const Graph& body, size_t carry, const Node* counter);

}  // namespace kiln::ir
