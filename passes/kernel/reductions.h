// Gives each reduction a shape that rows and columns can serve well.
#pragma once

#include "passes/kernel/operation.h"

namespace kiln::passes {

// Orders a reduction's axes as they lie in memory, and splits those that would run badly whole.
void reshape_reductions(Block& block, Context& context, bool is_in_body);

// For a loop in which each row has a GPU block: cuts the long serial loops that would leave most of
// its threads idle. Unless the rows are trips, the axes before a reduced one may be the rows'.
void cut_for_one_block(Block& block, Context& context, bool are_rows_trips);

}  // namespace kiln::passes
