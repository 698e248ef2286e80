// What a Custom node stands for: a kernel, a callback, or a way to differentiate.
#pragma once

#include <map>
#include <optional>

#include "ir/graph.h"
#include "kiln/custom.h"

namespace kiln::ir {

struct Custom {
  std::string name;
  // The dtype and rank of each result. Their shapes are the first of the node's extents.
  std::vector<std::pair<DType, int>> results;

  // A kernel. The node's last seven extents are its grid, its block and its shared bytes.
  std::map<Backend, std::string> sources;
  std::vector<std::optional<DType>> by_value;  // For each operand, unless it goes by its address.
  int outputs_at = 0;

  Callback callback;
  bool on_device = false;
  // Empty, or for each operand and then each result, as for Input::is_paired.
  std::vector<bool> is_paired;

  // A derivative, which has one of these three. The operands are the results, which it passes on
  // unchanged, then `arguments` arguments, then whatever else the results were computed from.
  Pullback pullback;
  Pushforward pushforward;
  std::shared_ptr<const Graph> checkpointed;  // The function, for its gradient to compute again.
  int arguments = 0;
};

inline constexpr int kLaunchExtents = 7;

// Null unless the node holds a function, which `bytes` cannot describe.
inline const Custom* closure_of(const Node& node) {
  return node.custom && node.custom->sources.empty() ? node.custom.get() : nullptr;
}

inline bool is_derivative(const Node& node) {
  const Custom* custom = node.custom.get();
  return custom != nullptr && (custom->pullback || custom->pushforward || custom->checkpointed);
}

// `results`, through a node with that derivative.
Values with_derivative(const kiln::Graph& builder, Custom derivative, const Values& results,
                       const Values& arguments, const Values& captures);

// Such nodes have served once a graph is built.
Graph without_derivatives(Graph graph);

ArrayType custom_result(const Node& node, size_t position);

// What a parameter list says of one parameter. An unknown type, such as a typedef, has no dtype.
struct KernelParameter {
  std::string text;
  bool is_pointer = false;
  std::optional<DType> dtype;
};
// Those of the function `name`, which `source` must define.
std::vector<KernelParameter> kernel_parameters(const std::string& source, const std::string& name);

}  // namespace kiln::ir
