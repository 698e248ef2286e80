#pragma once

#include <functional>
#include <vector>

namespace kiln {

class Array;

// A function that a compiled one calls; see kiln::callback in kiln/custom.h.
using Callback = std::function<std::vector<Array>(const std::vector<Array>& arguments)>;

}  // namespace kiln
