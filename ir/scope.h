// The state of a builder, and the way into kiln::Graph and kiln::Value.
#pragma once

#include <unordered_set>

#include "ir/builder.h"

namespace kiln::ir {

// A graph being built: the user's, which is the root, or the body of a loop or branch.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(Graph graph) : graph(std::move(graph)) {}

  Graph graph;
  std::shared_ptr<Scope> parent;
  Scope* root = this;
  int depth = 0;
  // The body's last inputs stand for these nodes of the parent.
  std::vector<NodeId> captures;
  std::unordered_map<NodeId, NodeId> input_of_capture;
  std::unordered_map<NodeId, Extent> measured;
  // Of each node that was built twice: the first id that could use it through its second name.
  std::unordered_map<NodeId, NodeId> merged_at;

  // Of an array that a loop started from: the same elements, as that loop's gradient restored them.
  std::unordered_map<NodeId, NodeId> restored;

  // The rest is used in the root only.
  Scope* innermost = this;
  int32_t origin = -1;
  Device device;  // For new nodes, once the graph is placed.
  const Rule* rule = nullptr;
  int64_t ops = 0, most_ops = kMaxOps;
  std::unordered_set<std::string> input_names, output_names;
};

struct Access {
  static Scope& root(const kiln::Graph& builder) { return *builder.root_; }
  static kiln::Graph builder(Scope& scope) { return kiln::Graph(scope.root->shared_from_this()); }

  static Scope* scope(const Value& value) { return value.scope_.get(); }
  static NodeId id(const Value& value) { return value.node_; }
  static Extent number(const Value& value) { return value.number_; }

  static Value value(Scope& scope, NodeId id) {
    Value value;
    value.scope_ = scope.shared_from_this();
    value.node_ = id;
    value.dtype_ = scope.graph[id].dtype;
    return value;
  }
  // `number` is a scalar's bits or a run-time size, and only the latter needs a scope.
  static Value literal(Scope* scope, DType dtype, Extent number) {
    Value value;
    if (scope != nullptr) value.scope_ = scope->root->shared_from_this();
    value.number_ = number;
    value.dtype_ = dtype;
    return value;
  }
  static Value literal(Scope* scope, Scalar scalar) {
    return literal(scope, scalar.dtype, static_cast<int64_t>(scalar.bits));
  }
  static Value weakened(Value value) {
    value.weak_ = true;
    return value;
  }
};

// Gives a variable another value for as long as this lives.
template <typename T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), old_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

// Adds the next input of a scope.
Value add_input(Scope& scope, Input input, const Type& type, Device device);

// Whether they are weak integers of one graph that depend on no data, and some are dynamic.
bool are_sizes(const Values& operands);
// A pointwise function of weak integers of one graph, if a size can express it.
std::optional<Extent> size_arithmetic(std::string_view name, const Values& operands);

// The variable that an i64 scalar, known to be a valid size, sets: the same one each time.
// It is known to be no more than `most`.
Extent measure(const Value& size, std::optional<Extent> most = {});

}  // namespace kiln::ir
