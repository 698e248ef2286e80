// Estimates the time of some operations as sweeps, and as libraries and ordinary kernels would run
// them. The unit is the step of ir/kernel/sweep_cost.h.
#pragma once

#include "passes/kernel/sweeps/tiled.h"

namespace kiln::passes {

double steps_of(const ir::Sweep& sweep, const Target& target, const Matrices& matrices);

// Whether the sweeps should replace the definitions, which are linked by their matrices.
bool prefers_sweeps(std::span<const ir::Sweep* const> sweeps,
                    const std::set<const Definition*>& replaced, const Matrices& matrices);

// How many segments to cut its columns into, to keep the device busy.
int64_t segments_for(const ir::Sweep& sweep, const Target& target, const Matrices& matrices);

// The dtype in which tensor cores could do all the contractions of these sweeps.
std::optional<DType> tensor_core_dtype(std::span<const ir::Sweep* const> sweeps,
                                       const Target& target);

}  // namespace kiln::passes
