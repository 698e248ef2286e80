// The graph IR: immutable SSA nodes in an arena, in topological order, merged as they are added.
// Nothing is implicit here: broadcasts and casts are nodes, which the builder inserts. A
// rule for sizes that only a call can settle is left to passes/size_rules.h.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/symbols.h"
#include "ir/ops/attributes.h"
#include "ir/pointwise.h"
#include "kiln/device.h"
#include "kiln/dtype.h"
#include "kiln/error.h"

namespace kiln::ir {

using NodeId = int32_t;
class Graph;
struct Custom;

// Each comment gives the operands, then the fields of Node that the op uses. Each op has a row in
// ir/ops/table.cc, and one in ir/transforms/rules.cc.
enum class Op : uint8_t {
  Input,      // (); position, in Graph::inputs.
  Constant,   // (); bytes: the elements, row-major. A filled array is a broadcast scalar.
  Iota,       // (): i64[n] holding 0, 1, ... n - 1.
  Size,       // (); extents {e}: the i64 scalar e.
  Pointwise,  // (operands, each of the node's shape); function.

  // Views. The result's shape is the node's.
  Reshape,    // (x)
  Transpose,  // (x); axes: for each axis of the result, the axis of x.
  Broadcast,  // (x), by NumPy's rule. Only a static 1 is stretched.
  Slice,      // (x); for each axis, extents: the start, and a step. Must be in range.

  Concatenate,  // (pieces); axis.
  Reduce,       // (x); reduction; axes, ascending, which are dropped. Same dtype.
  Cumulative,   // (x); reduction; axis. Inclusive.

  // NumPy's indexing by integer arrays, which a pass rewrites to Gather and Scatter. The arrays
  // share one shape. IndexAttributes.
  Index,        // (x, arrays...)
  IndexUpdate,  // (x, updates, arrays...); reduction. `updates` has the shape Index would give.

  // There is one integer operand for each axis of x, of the result's (or the updates') shape; an
  // axis that is merely carried along is indexed by a broadcast Iota. Negative indices wrap, and
  // those out of range raise. axes: for each operand, the axis that its error names.
  Gather,   // (x, indices...)
  Scatter,  // (x, updates, indices...); reduction. With Reduction::Assign no index may repeat.

  Matmul,  // (a[batch..., m, k], b[batch..., k, n]), with equal batch shapes. Not bool.

  // These work on the last axis or two, and are batched over the rest.
  Routine,      // (operands, as base/routine.h has them); RoutineAttributes; extents.
  Determinant,  // (a). A pass rewrites it to an LU, which has no derivative if `a` is singular.

  Transfer,  // (x), to the node's device.
  Check,     // (x, bool array): x, or an error if any is false. CheckAttributes; bytes: text.
  Measure,   // (i64 scalar): the same scalar. extents {v} or {v, its bound}: it also sets the
             // variable v, clipped to that, and is live whenever a live node's extents depend on v.
             // A loop's counter is the Measure of its row of an Iota.
  Barrier,   // (x): x. What is computed from it is computed anew, and after all earlier nodes.

  // (carries..., sequences..., captures...); LoopAttributes; bodies {body}.
  // The body takes the same list, with one row of each sequence, and returns (carries...,
  // rows...). The results are the last carries and the stacked rows. extents {trip count}, except
  // for LoopKind::While.
  Loop,
  Branch,  // (bool scalar, captures...); bodies {if true, if false}, which take the captures.
  Result,  // (an op with several results); position. The operand's type means nothing.

  Custom,  // (operands); custom, which ir/custom.h explains; extents; bytes: its description.
};

inline constexpr size_t kOpCount = static_cast<size_t>(Op::Custom) + 1;

// On bool only Minimum (all) and Maximum (any) occur. Over nothing, each gives its identity.
// Assign is for IndexUpdate, where the last update wins, and for Scatter.
enum class Reduction : uint8_t { Assign, Sum, Product, Minimum, Maximum };

struct Node {
  Op op = Op::Input;
  DType dtype = DType::F64;
  Shape shape;
  std::vector<NodeId> operands;
  Function function = Function::Add;
  Reduction reduction = Reduction::Assign;
  Attributes attributes;
  std::vector<Extent> extents;
  std::shared_ptr<const std::string> bytes;
  std::vector<std::shared_ptr<const Graph>> bodies;
  // Before placement only inputs and transfers may have one. After it every node does, the same
  // as its operands' unless it is a transfer, and a body's nodes have their owner's.
  Device device;
  // Which of the user's ops this came from, for run-time errors; -1 if none. Passes carry it along.
  // It is no part of a node's identity.
  int32_t origin = -1;
  std::shared_ptr<const Custom> custom;

  // The attributes, which must be of that struct.
  template <typename Struct>
  const Struct& as() const {
    return std::get<Struct>(attributes);
  }
  int64_t position() const { return as<PositionAttributes>().position; }
  int axis() const { return static_cast<int>(as<AxisAttributes>().axis); }
  const std::vector<int64_t>& axes() const { return as<AxesAttributes>().axes; }
  const std::vector<int64_t>& steps() const { return as<SliceAttributes>().steps; }
  const LoopAttributes& loop() const { return as<LoopAttributes>(); }
  Routine routine() const { return as<RoutineAttributes>().routine; }
  bool is(Routine wanted) const { return op == Op::Routine && routine() == wanted; }
};

// Of an op: "reshape".
std::string_view name_of(Op op);
// That of its pointwise function or routine, or else of its op.
std::string_view name_of(const Node& node);
using kiln::name_of;

// Calls `visit` on each extent of a node, and of the nodes of its bodies.
void for_each_extent(const Node& node, const std::function<void(Extent)>& visit);

struct Input {
  // The caller gives up the memory of a State or Donated input, so an output may overwrite it.
  enum class Role : uint8_t { Argument, State, Donated };
  std::string name;
  NodeId node;
  Role role = Role::Argument;
  bool is_paired = false;  // The caller sees complex numbers: the pairs on the node's last axis.
};

struct Output {
  std::string name;
  NodeId node;
  int updates = -1;  // The position of the State input whose next value this is, or -1.
  bool is_paired = false;
};

// Something that can go wrong in a call.
struct Check {
  ErrorKind kind = ErrorKind::Index;
  std::string message;  // May hold "{value}" and "{size}".
  Extent size;
  int origin = -1;
};

// A call fails if `size` is not positive while `work` is.
struct SizeRule {
  Extent size, work;
  Check error;
};

class Graph {
 public:
  explicit Graph(std::string name = "main",
                 std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>());

  // Returns the id of an equal node if there is one. Operands must already be in the graph.
  NodeId add(Node node);
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  // Which nodes the outputs need. Inputs are always live.
  std::vector<bool> live() const;
  // A copy with only those nodes. `edit` may change each, and sees its id in this graph.
  Graph pruned(const std::function<void(NodeId, Node&)>& edit = {}) const;
  // Takes the inputs and outputs of a graph whose nodes have the `ids` here.
  void take_ports(const Graph& from, const std::vector<NodeId>& ids);
  // Whether any node, here or in a body, is like this.
  bool has(const std::function<bool(const Node&)>& is_wanted) const;

  std::string name;
  std::shared_ptr<Symbols> symbols;  // Shared with the bodies of loops and branches.
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<SizeRule> size_rules;  // Only the result of the pipeline has any.

 private:
  std::deque<Node> nodes_;  // So that adding a node moves no other.
  std::unordered_multimap<size_t, NodeId> by_hash_;
};

}  // namespace kiln::ir
