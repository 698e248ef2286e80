#include "ir/ops/table.h"

#include <algorithm>
#include <array>

#include "ir/kernel/cost.h"
#include "ir/ops/rules.h"

namespace kiln::ir {
namespace {

double elements(const Graph& graph, const Node& node) {
  return graph.symbols->estimate(graph.symbols->product(node.shape));
}

double no_work(const Graph& /*graph*/, const Node& /*node*/) { return 0; }

// A pass over the larger of its result and its first operand.
double one_pass(const Graph& graph, const Node& node) {
  if (node.operands.empty()) return 0;
  return std::max(elements(graph, graph[node.operands[0]]), elements(graph, node));
}

double pointwise_work(const Graph& graph, const Node& node) {
  return elements(graph, node) * info(node.function).cost;
}

double gather_work(const Graph& graph, const Node& node) { return 6 * elements(graph, node); }

double scatter_work(const Graph& graph, const Node& node) {
  return 12 * elements(graph, graph[node.operands[1]]);
}

double matrix_work(const Graph& graph, const Node& node) {
  return elements(graph, graph[node.operands[0]]) * static_cast<double>(node.shape.back().factor);
}

// That of a product for matrices, and of a sort for the rest.
double routine_work(const Graph& graph, const Node& node) {
  const Node& last = graph[node.operands.back()];
  const bool takes_matrices = info(node.routine()).operands[0].size() == 2;
  return elements(graph, graph[node.operands[0]]) *
         (takes_matrices ? static_cast<double>(last.shape.back().factor) : 100);
}

double loop_work(const Graph& graph, const Node& node) {
  return work_of(*node.bodies[0]) *
         (node.extents.empty() ? cost::kTypicalTrips : graph.symbols->estimate(node.extents[0]));
}

double branch_work(const Graph& /*graph*/, const Node& node) {
  return std::max(work_of(*node.bodies[0]), work_of(*node.bodies[1]));
}

// {op, name, type rule, work}, then what the op has.
// clang-format off
constexpr std::array<OpInfo, kOpCount> make_table() {
  using enum Op;
  return std::to_array<OpInfo>({
      {.op = Input, .name = "input", .infer = infer_input, .work = no_work,
       .attributes = PositionAttributes(), .is_called = false},
      {.op = Constant, .name = "constant", .infer = infer_constant, .work = no_work},
      {.op = Iota, .name = "iota", .infer = infer_iota, .work = no_work},
      {.op = Size, .name = "size", .infer = infer_size, .work = no_work, .extents = "of"},
      // It is printed by the name of its function.
      {.op = Pointwise, .name = "pointwise", .infer = infer_pointwise, .work = pointwise_work,
       .is_called = false},

      {.op = Reshape, .name = "reshape", .infer = infer_reshape, .work = no_work, .is_view = true},
      {.op = Transpose, .name = "transpose", .infer = infer_transpose, .work = no_work,
       .attributes = AxesAttributes(), .is_view = true},
      {.op = Broadcast, .name = "broadcast", .infer = infer_broadcast, .work = no_work,
       .is_view = true},
      {.op = Slice, .name = "slice", .infer = infer_slice, .work = no_work,
       .attributes = SliceAttributes(), .extents = "start", .is_view = true},

      {.op = Concatenate, .name = "concatenate", .infer = infer_concatenate, .work = one_pass,
       .attributes = AxisAttributes()},
      {.op = Reduce, .name = "reduce", .infer = infer_reduce, .work = one_pass,
       .attributes = AxesAttributes(), .has_reduction = true},
      {.op = Cumulative, .name = "cumulative", .infer = infer_cumulative, .work = one_pass,
       .attributes = AxisAttributes(), .has_reduction = true},

      {.op = Index, .name = "index", .infer = infer_read, .work = one_pass,
       .attributes = IndexAttributes(), .can_fail = true},
      {.op = IndexUpdate, .name = "index_update", .infer = infer_update, .work = one_pass,
       .attributes = IndexAttributes(), .has_reduction = true, .can_fail = true},
      {.op = Gather, .name = "gather", .infer = infer_read, .work = gather_work,
       .attributes = AxesAttributes(), .can_fail = true},
      {.op = Scatter, .name = "scatter", .infer = infer_update, .work = scatter_work,
       .attributes = AxesAttributes(), .has_reduction = true, .can_fail = true},

      {.op = Matmul, .name = "matmul", .infer = infer_matmul, .work = matrix_work},
      // It is printed by the name of its routine.
      {.op = Op::Routine, .name = "routine", .infer = infer_routine, .work = routine_work,
       .attributes = RoutineAttributes(), .extents = "sizes", .results = &kRoutineResults,
       .is_called = false},
      {.op = Determinant, .name = "determinant", .infer = infer_determinant, .work = one_pass},

      {.op = Transfer, .name = "transfer", .infer = infer_identity, .work = one_pass},
      {.op = Check, .name = "check", .infer = infer_check, .work = one_pass,
       .attributes = CheckAttributes(), .can_fail = true},
      {.op = Measure, .name = "measure", .infer = infer_measure, .work = one_pass,
       .extents = "sets"},
      {.op = Barrier, .name = "barrier", .infer = infer_identity, .work = no_work},

      {.op = Loop, .name = "loop", .infer = infer_loop, .work = loop_work,
       .attributes = LoopAttributes(), .extents = "length", .results = &kBodyResults, .bodies = 1,
       .can_fail = true},
      {.op = Branch, .name = "branch", .infer = infer_branch, .work = branch_work,
       .results = &kBodyResults, .bodies = 2, .can_fail = true},
      {.op = Result, .name = "result", .infer = infer_result, .work = one_pass,
       .attributes = PositionAttributes(), .is_called = false},
      {.op = Custom, .name = "custom", .infer = infer_custom, .work = one_pass,
       .results = &kCustomResults, .can_fail = true, .is_called = false},
  });
}
// clang-format on

constexpr bool is_complete() {
  size_t position = 0;
  return std::ranges::all_of(make_table(), [&](const OpInfo& row) {
    return static_cast<size_t>(row.op) == position++ && !row.name.empty();
  });
}
static_assert(is_complete(), "the table needs a row for each Op, in order");

const std::array<OpInfo, kOpCount>& table() {
  static const std::array<OpInfo, kOpCount> kTable = make_table();
  return kTable;
}

}  // namespace

const OpInfo& info(Op op) { return table().at(static_cast<size_t>(op)); }

double work_of(const Graph& graph) {
  const std::vector<bool> is_live = graph.live();
  double work = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_live[id]) work += info(graph[id].op).work(graph, graph[id]);
  }
  return work;
}

std::string_view name_of(Op op) { return info(op).name; }

std::string_view name_of(const Node& node) {
  if (node.op == Op::Pointwise) return info(node.function).name;
  return node.op == Op::Routine ? info(node.routine()).name : name_of(node.op);
}

std::optional<Op> find_op(std::string_view name) {
  const auto* row = std::ranges::find(table(), name, &OpInfo::name);
  return row != table().end() && row->is_called ? std::optional(row->op) : std::nullopt;
}

std::vector<int64_t> integers_of(const Attributes& attributes) {
  std::vector<int64_t> integers;
  for_each_field(attributes, [&](std::string_view, const auto& field) {
    if constexpr (kIsList<decltype(field)>) {
      integers.insert(integers.end(), field.begin(), field.end());
    } else {
      integers.push_back(static_cast<int64_t>(field));
    }
  });
  return integers;
}

}  // namespace kiln::ir
