#include "ir/transforms/dependence.h"

#include "ir/bodies.h"
#include "ir/verify.h"

namespace kiln::ir {

bool Dependents::has_variable(const Shape& extents, const Symbols& symbols) const {
  return std::ranges::any_of(extents, [&](Extent extent) {
    return std::ranges::any_of(symbols.variables(extent),
                               [&](int variable) { return variables_.contains(variable); });
  });
}

Flags Dependents::of(const Graph& graph, const Flags& inputs) {
  const std::tuple key(&graph, inputs, variables_.size());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = walk(graph, inputs, [&](NodeId id, const Flags& operands) {
           const Node& node = graph[id];
           Flags results = of(node, operands);
           if (has_variable(joined(node.shape, node.extents), *graph.symbols)) {
             results.assign(results.size(), true);
           }
           if (node.op == Op::Measure && results[0]) variables_.insert(node.extents[0].symbol);
           return results;
         });
}

Flags Dependents::of(const Node& node, const Flags& operands) {
  if (node.op == Op::Loop) return of_loop(node, operands);
  const size_t count = result_count(node);
  if (node.op == Op::Branch && !operands[0]) {
    Flags results = of(*node.bodies[0], part_of(operands, 1));
    const Flags others = of(*node.bodies[1], part_of(operands, 1));
    for (size_t i = 0; i < count; ++i) results[i] = results[i] || others[i];
    return results;
  }
  const bool is_open = through_ == Through::Everything || count > 0 || is_inexact(node.dtype);
  Flags results(std::max<size_t>(count, 1), is_open && has_any(operands));
  return results;
}

Flags Dependents::of_loop(const Node& node, Flags operands) {
  const Graph& body = *node.bodies[0];
  const bool is_while = node.loop().kind == LoopKind::While;
  while (true) {
    Flags results = of(body, operands);
    const Flags before = operands;
    for (int64_t i = 0; i < node.loop().carries; ++i) {
      results[i] = operands[i] = operands[i] || results[i];
    }
    // Everything depends on the number of trips. The rows of a loop that has some stay together.
    const bool has_rows = is_while && !body[body.inputs[0].node].shape.empty();
    const bool is_all = is_while ? results[0] || (has_rows && has_any(results))
                                 : has_variable(node.extents, *body.symbols);
    if (is_all && through_ == Through::Everything) {
      std::fill_n(operands.begin(), node.loop().carries, true);
      results.assign(results.size(), true);
    }
    if (operands == before) return results;
  }
}

}  // namespace kiln::ir
