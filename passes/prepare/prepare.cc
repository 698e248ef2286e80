#include "passes/prepare/prepare.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/custom.h"
#include "ir/kernel/cost.h"
#include "ir/ops/table.h"
#include "ir/scalar.h"
#include "ir/specialize.h"
#include "passes/indexing.h"
#include "passes/prepare/halves.h"
#include "passes/simplify.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Extent::is_static); }

// Control flow and users' code are left alone, since they may have effects or never end.
bool may_run_once(const Node& node) {
  return node.op != Op::Transfer && node.op != Op::Measure && ir::result_count(node) == 0 &&
         is_static(node.shape) && is_static(node.extents);
}

class Splitter {
 public:
  Splitter(const ir::Graph& graph, const std::vector<bool>& is_fixed, bool on_host)
      : graph_(graph),
        on_host_(on_host),
        halves_{ir::Graph(graph.name + "_once", graph.symbols),
                ir::Graph(graph.name, graph.symbols)},
        facts_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const bool fixed =
          node.op == Op::Input
              ? is_fixed[node.position()]
              : may_run_once(node) && std::ranges::all_of(node.operands, [&](NodeId x) {
                  return facts_[x].once >= 0;
                });
      fixed ? add_fixed(id) : add_varying(id);
    }
    halves_.each_call.outputs = graph.outputs;
    for (ir::Output& output : halves_.each_call.outputs)
      output.node = facts_[output.node].each_call;
  }

  std::optional<Prepared> finish(double least_saving) {
    const std::vector<bool> live = halves_.each_call.live();
    std::erase_if(halves_.held, [&](const auto& entry) { return !live[entry.first]; });
    double saved = 0;
    for (const auto& [input, value] : halves_.held) saved += savings_[input];
    if (on_host_) saved += static_cast<double>(sort_rows(halves_));
    if (saved < least_saving) return std::nullopt;
    std::vector<int> sources = list_held();
    const std::vector<ir::Input>& inputs = halves_.each_call.inputs;
    std::map<NodeId, int64_t> positions;
    for (const ir::Input& input : inputs) positions.emplace(input.node, positions.size());
    ir::Graph each_call = halves_.each_call.pruned([&](NodeId id, Node& node) {
      if (node.op == Op::Input) node.attributes = ir::PositionAttributes{positions.at(id)};
    });
    return Prepared{halves_.once.pruned(), std::move(each_call), std::move(sources)};
  }

 private:
  struct Facts {
    NodeId once = -1, each_call = -1;  // Its copies. It has the first only if it is fixed.
    double work = 0;                   // Of computing it from the inputs.
    double source_bytes = 0;           // Of the largest input behind it.
  };

  double elements(const Node& node) const {
    return graph_.symbols->estimate(graph_.symbols->product(node.shape));
  }

  // A cheap result is still worth keeping if it takes the place of its source.
  bool is_worth_holding(const Node& node, const Facts& facts) const {
    if (node.op == Op::Input) return true;
    if (is_view(node.op) || node.operands.empty()) return false;
    if (facts.source_bytes == 0 && elements(node) == 1) return false;
    if (facts.work > cost::kCyclesOfARead * elements(node)) return true;
    const double bytes = elements(node) * size_of(node.dtype);
    return elements(node) > 1 &&
           bytes <= std::min<double>(facts.source_bytes, cost::kLargestHeldCheapResult);
  }

  Node copied(NodeId id, NodeId Facts::* half) const {
    Node node = graph_[id];
    for (NodeId& operand : node.operands) operand = facts_[operand].*half;
    if (node.op != Op::Input && node.op != Op::Transfer) node.device = {};
    return node;
  }

  void add_fixed(NodeId id) {
    const Node& node = graph_[id];
    Facts& facts = facts_[id];
    Node copy = copied(id, &Facts::once);
    facts.work = ir::info(node.op).work(graph_, node);
    for (const NodeId operand : node.operands) {
      facts.work = std::min(facts.work + facts_[operand].work, 1e18);
      facts.source_bytes = std::max(facts.source_bytes, facts_[operand].source_bytes);
    }
    if (node.op == Op::Input) {
      if (!is_static(node.shape) || node.device.specified()) {
        fail(ErrorKind::Value, "a fixed input must have a static shape, and no device of its own");
      }
      facts.source_bytes = elements(node) * size_of(node.dtype);
      copy.attributes = ir::PositionAttributes{std::ssize(halves_.once.inputs)};
    }
    facts.once = halves_.once.add(std::move(copy));
    if (node.op == Op::Input)
      halves_.once.inputs.push_back({graph_.inputs[node.position()].name, facts.once});
    facts.each_call = is_worth_holding(node, facts)
                          ? hold_laid_out(facts.once, facts.work / cost::kTypicalLanes)
                          : halves_.each_call.add(copied(id, &Facts::each_call));
  }

  void add_varying(NodeId id) {
    const Node& node = graph_[id];
    Node copy = copied(id, &Facts::each_call);
    if (node.op == Op::Gather || node.op == Op::Scatter) {
      const Shape& shape = graph_[node.operands[0]].shape;
      for (size_t axis = 0, i = node.operands.size() - shape.size(); axis < shape.size();
           ++axis, ++i) {
        const NodeId index =
            checked_once(node.operands[i], shape[axis], node.axes()[axis], node.origin);
        if (index >= 0) copy.operands[i] = index;
      }
    }
    facts_[id].each_call = halves_.each_call.add(std::move(copy));
    if (node.op != Op::Input) return;
    halves_.each_call.inputs.push_back(graph_.inputs[node.position()]);
    halves_.each_call.inputs.back().node = facts_[id].each_call;
  }

  NodeId hold(NodeId value, double saving) {
    const Node& node = halves_.once[value];
    const NodeId input = halves_.each_call.add({.op = Op::Input,
                                                .dtype = node.dtype,
                                                .shape = node.shape,
                                                .attributes = ir::PositionAttributes{-1 - value}});
    halves_.held[input] = value;
    savings_[input] = saving;
    return input;
  }

  // With more than two axes, a vector can run along the last unless that is very short.
  bool is_narrow(const Node& node) const {
    if (node.shape.size() < 2 || !(is_float(node.dtype) || node.dtype == DType::Bool)) return false;
    const int64_t columns = node.shape.back().factor;
    const bool is_matrix = std::ssize(node.shape) - std::ranges::count(node.shape, 1) == 2;
    const int64_t widest = is_matrix ? cost::kWidestByColumns : cost::cpu::kShortestVectorRow - 1;
    return columns > 1 && columns <= widest &&
           elements(node) >= static_cast<double>(columns * cost::kShortestByColumns) &&
           elements(node) * size_of(node.dtype) <= cost::kLargestByColumns;
  }

  // The CPU takes several short rows in a vector, so it wants each column contiguous.
  NodeId hold_laid_out(NodeId value, double saving) {
    const Node& node = halves_.once[value];
    if (!on_host_ || !is_narrow(node)) return hold(value, saving);
    const int64_t rank = std::ssize(node.shape);
    const auto rotated = [rank](ir::Graph& graph, NodeId x, int64_t first) {
      std::vector<int64_t> order;
      for (int64_t i = 0; i < rank; ++i) order.push_back((first + i) % rank);
      return add_inferred(
          graph, {.op = Op::Transpose, .operands = {x}, .attributes = ir::AxesAttributes{order}});
    };
    saving += elements(node) / 2;
    return rotated(halves_.each_call, hold(rotated(halves_.once, value, rank - 1), saving), 1);
  }

  // The index, wrapped and checked once, or -1 if it is not data. Clamping it tells the kernels
  // that it is in range, and keeps them safe whatever they are passed.
  NodeId checked_once(NodeId index, Extent length, int64_t axis, int32_t origin, int views = 3) {
    const Node& node = graph_[index];
    if (facts_[index].once < 0 || facts_[index].source_bytes == 0 ||
        elements(node) < cost::kFewestIndicesCheckedOnce || !length.is_static() ||
        length.factor < 1 || length.factor > INT32_MAX) {
      return -1;
    }
    ir::Graph &once = halves_.once, &each_call = halves_.each_call;
    if ((node.op == Op::Broadcast || node.op == Op::Reshape) && views > 0) {
      const NodeId source = checked_once(node.operands[0], length, axis, origin, views - 1);
      return source < 0 ? -1
                        : add_inferred(each_call,
                                       {.op = node.op, .shape = node.shape, .operands = {source}});
    }
    const NodeId positions = add_inferred(once, {.op = Op::Pointwise,
                                                 .dtype = DType::U32,
                                                 .operands = {add_positions(once, {length}, 0)},
                                                 .function = ir::Function::Cast});
    const NodeId wrapped = add_inferred(once, {.op = Op::Gather,
                                               .operands = {positions, facts_[index].once},
                                               .attributes = ir::AxesAttributes{{axis}},
                                               .origin = origin});
    const NodeId last = each_call.add(
        {.op = Op::Constant,
         .dtype = DType::U32,
         .bytes = std::make_shared<std::string>(
             ir::Scalar::of(static_cast<double>(length.factor - 1)).cast(DType::U32).bytes())});
    const NodeId lasts =
        add_inferred(each_call, {.op = Op::Broadcast, .shape = node.shape, .operands = {last}});
    return add_inferred(each_call,
                        {.op = Op::Pointwise,
                         .operands = {hold(wrapped, elements(node) / cost::kTypicalLanes), lasts},
                         .function = ir::Function::Minimum});
  }

  // Makes ports for what is held. An input that is held as it is need not be copied.
  std::vector<int> list_held() {
    ir::Graph& once = halves_.once;
    std::vector<int> sources;
    for (const auto& [input, value] : halves_.held) {
      const std::string name = "prepared" + std::to_string(sources.size());
      halves_.each_call.inputs.push_back({name, input});
      const bool is_input = once[value].op == Op::Input;
      sources.push_back(static_cast<int>(
          is_input ? once[value].position() : std::ssize(once.inputs) + std::ssize(once.outputs)));
      if (!is_input) once.outputs.push_back({name, value});
    }
    return sources;
  }

  const ir::Graph& graph_;
  const bool on_host_;
  Halves halves_;
  std::vector<Facts> facts_;
  std::map<NodeId, double> savings_;  // By held input.
};

}  // namespace

std::optional<Prepared> prepare(const ir::Graph& graph, const std::vector<bool>& is_fixed,
                                Device device, double least_saving) {
  ensure(is_fixed.size() == graph.inputs.size(), "each input is either fixed or not");
  const auto is_state = [](const ir::Input& input) {
    return input.role != ir::Input::Role::Argument;
  };
  if (std::ranges::count(is_fixed, true) == 0 || std::ranges::any_of(graph.inputs, is_state))
    return std::nullopt;
  const ir::Graph plain =
      lower_indexing(simplify(ir::without_derivatives(ir::specialize(graph, {}))));
  return Splitter(plain, is_fixed, device.is_host()).finish(least_saving);
}

}  // namespace kiln::passes
