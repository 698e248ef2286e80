// Behind kiln::Graph and kiln::Value: how the language's functions, the parser and the passes add
// nodes. A node always goes to the innermost body being built, which captures outer operands.
#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"
#include "ir/scalar.h"
#include "kiln/ops.h"

namespace kiln::ir {

inline constexpr int kMaxRank = 32;
inline constexpr int kMaxNesting = 32;          // Of loops and branches.
inline constexpr int64_t kMaxOps = 10'000'000;  // Added to a builder, counting bodies and repeats.

const Graph& graph_of(const kiln::Graph& builder);
Symbols& symbols_of(const kiln::Graph& builder);
// The graph of the first value that has one. Numbers alone are a Value error.
kiln::Graph builder_of(const Values& values);
// The origin of the nodes added from now on. A merged node keeps its first.
void set_origin(const kiln::Graph& builder, int32_t origin);
// Lowers kMaxOps for one builder.
void limit_ops(const kiln::Graph& builder, int64_t most);
// A Value error unless the builder has room for `count` more ops.
void expect_ops(const kiln::Graph& builder, int64_t count);

// Adds exactly this node, with no promotion, broadcasting or rewriting, after checking it as
// ir/verify.h's `infer` does, which also says which of dtype and shape must be filled in.
Value emit(const kiln::Graph& builder, Node node, const Values& operands = {});
// The same for any op. It gives each Result of one that has several.
Values emit_all(const kiln::Graph& builder, Node node, const Values& operands);

// The node of a value, and its operands. A number has none; see `materialize`.
const Node* node_of(const Value& value);
Value operand_of(const Value& value, size_t position = 0);
inline bool is(const Value& value, Op op) { return node_of(value) && node_of(value)->op == op; }
inline bool is(const Value& value, Function function) {
  return is(value, Op::Pointwise) && node_of(value)->function == function;
}
// The value as a node of the innermost body, and so no longer weak.
Value materialize(const kiln::Graph& builder, const Value& value);
// Whether the two are one node.
bool same(const Value& left, const Value& right);
// The element of a number, or of a scalar constant that is perhaps broadcast.
std::optional<Scalar> uniform_value(const Value& value);
Value constant(const kiln::Graph& builder, Scalar scalar);

struct Type {
  DType dtype;
  Shape shape;
  bool operator==(const Type&) const = default;
};
inline Type type_of(const Value& value) { return {value.dtype(), value.shape()}; }

// The bodies of one Loop or Branch. Each takes `parameters`, then `captures`: all the outer values
// that any of them used, so none if they use only their parameters.
struct Traced {
  std::vector<std::shared_ptr<const Graph>> bodies;
  Values captures;
};
// There is a body for each function, or else `count` of them, in which the functions run by turns.
// A body returns what its last function does.
Traced trace_bodies(const kiln::Graph& builder, const std::vector<Type>& parameters,
                    const std::vector<Body>& functions, size_t count = 0);

// Adds a copy of the live nodes of `graph`, which shares the builder's symbols, on `arguments`.
Values inline_graph(const kiln::Graph& builder, const Graph& graph, const Values& arguments);

// Offered each node before it is added, with its type inferred. Returns what stands for its
// results, or nothing to keep it. The nodes that a rule adds are offered to it in turn, and get the
// origin and device of the one they replace.
using Rule =
    std::function<Values(const kiln::Graph& builder, const Node& node, const Values& operands)>;
// A copy of the live nodes through `rule`, bodies included.
Graph rewrite(const Graph& graph, const Rule& rule);

}  // namespace kiln::ir
