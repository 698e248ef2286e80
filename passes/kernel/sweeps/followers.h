// A total that needs a row's maximum can be folded along with it, if its total so far can be
// corrected whenever the maximum so far changes.
#pragma once

#include "passes/kernel/sweeps/tiled.h"

namespace kiln::passes {

// `tiled` as a follower of one of the `members` of a sweep, whose position is then its sink's
// `leader`. Its term reads that one's destination, and no other member's. Nothing if it has neither
// of the two forms:
// - A sum of multiples of exp(x - max(x)), perhaps each divided by the sum of those alone.
// - A reduction over the elements at which x is the maximum or minimum.
std::optional<Tiled> as_follower(Tiled tiled, std::span<const Tiled> members,
                                 ir::Expressions& expressions);

}  // namespace kiln::passes
