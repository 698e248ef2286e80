// Orders a block's operations into stages, and makes a kernel of those that share a stage and rows.
// There is no search over pairs, and the result cannot have a cycle.
#pragma once

#include <string>

#include "passes/kernel/rows.h"

namespace kiln::passes {

// Operations for one kernel, in an order that respects their edges, or else one opaque item.
struct Group {
  std::vector<size_t> items;
  std::string reason;  // As in ir::Kernel, as is `stage`.
  int stage = -1;
};

// In the order to run. Without `fuse`, each item is a group.
std::vector<Group> group_items(const std::vector<RowItem>& items, Context& context, bool fuse);

}  // namespace kiln::passes
