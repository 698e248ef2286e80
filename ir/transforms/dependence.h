// Which results of a graph depend on some of its inputs, through any number of trips of its loops.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "ir/graph.h"

namespace kiln::ir {

using Flags = std::vector<bool>;

class Dependents {
 public:
  enum class Through : uint8_t { Everything, Floats };

  // What has one of `variables` in a size counts as dependent.
  explicit Dependents(Through through, std::set<int> variables = {})
      : through_(through), variables_(std::move(variables)) {}

  Flags of(const Graph& graph, const Flags& inputs);
  // For each result. A loop's carry counts if it is dependent in any trip.
  Flags of(const Node& node, const Flags& operands);

 private:
  Flags of_loop(const Node& node, Flags operands);
  bool has_variable(const Shape& extents, const Symbols& symbols) const;

  Through through_;
  std::set<int> variables_;
  // Without this, each level of nested loops would multiply the work.
  std::map<std::tuple<const Graph*, Flags, size_t>, Flags> known_;
};

inline bool has_any(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

}  // namespace kiln::ir
