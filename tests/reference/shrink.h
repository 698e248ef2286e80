// Cutting a failing case down to a few nodes.
#pragma once

#include <functional>

#include "tests/reference/random_graph.h"

namespace kiln::reference {

// Drops outputs, and turns inner values into inputs, for as long as the case still `fails`.
Case shrink(Case failing, const std::function<bool(const Case&)>& fails);

}  // namespace kiln::reference
