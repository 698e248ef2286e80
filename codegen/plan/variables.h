// The variables that are set where no memory can be allocated: by generated code, or by a loop that
// counts. What depends on them is sized for the most that they can be.
#pragma once

#include <set>

#include "ir/kernel/program.h"

namespace kiln::codegen {

// Counters, and with `with_measured` those of Measure steps too, at any depth.
std::set<int> variables_set_in(const ir::Step& step, bool with_measured);

// The most that an extent can be, whatever those variables are. Nothing if it has no bound.
std::optional<Extent> room_for(Extent extent, const std::set<int>& variables, ir::Program& program);

// Whether generated code can set the variables of a loop or branch: no buffer that depends on them
// is then unbounded, or far larger than the program's others.
bool can_set_variables(const ir::Step& step, const ir::Footprint& footprint, ir::Program& program);

}  // namespace kiln::codegen
