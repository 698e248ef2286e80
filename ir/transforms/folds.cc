#include "ir/transforms/folds.h"

#include <algorithm>

#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

// A value does not depend on the carry, is the carry with some terms, or is anything else.
enum class Role : uint8_t { Free, Total, Other };
using Roles = std::vector<Role>;

class Follower {
 public:
  Roles follow(const Graph& graph, const Roles& inputs) {
    return walk(graph, inputs, [&](NodeId id, const Roles& operands) {
      const Node& node = graph[id];
      const size_t count = std::max<size_t>(result_count(node), 1);
      if (std::ranges::count(operands, Role::Free) == std::ssize(operands))
        return Roles(count, Role::Free);
      is_lost |= node.op == Op::Measure;
      if (node.op == Op::Loop) return through_loop(node, operands);
      if (node.op == Op::Branch && operands[0] == Role::Free) return through_branch(node, operands);
      return Roles(count, is_total(graph, node, operands) ? Role::Total : Role::Other);
    });
  }

  std::optional<Fold> fold;
  bool is_checked = false, is_lost = false;

 private:
  Roles through_branch(const Node& node, const Roles& operands) {
    Roles results = follow(*node.bodies[0], part_of(operands, 1));
    const Roles others = follow(*node.bodies[1], part_of(operands, 1));
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] != others[i]) results[i] = Role::Other;
    }
    return results;
  }

  Roles through_loop(const Node& node, const Roles& operands) {
    const auto [carries, sequences, kind] = node.loop();
    Roles results = follow(*node.bodies[0], operands);
    Roles expected = part_of(operands, 0, carries);
    expected.resize(results.size(), Role::Free);
    is_lost |= results != expected ||
               std::ranges::count(part_of(operands, carries), Role::Total) > 0 ||
               (kind == LoopKind::While && operands[0] != Role::Free);
    return results;
  }

  bool joins(Reduction reduction, bool skips_nan = false) {
    if (!fold) fold = {reduction, skips_nan};
    return fold->reduction == reduction && fold->skips_nan == skips_nan;
  }

  bool is_total(const Graph& graph, const Node& node, const Roles& operands) {
    if (node.op == Op::Check) {
      is_checked |= checks_overflow(node);
      return operands[0] == Role::Total && (operands[1] == Role::Free || checks_overflow(node));
    }
    if (node.op != Op::Pointwise) return false;
    if (node.function == Function::Where) return is_chosen_total(graph, node, operands);
    const bool is_first = operands == Roles{Role::Total, Role::Free};
    if (!is_first && operands != Roles{Role::Free, Role::Total}) return false;
    const bool is_bool = node.dtype == DType::Bool;
    const Function function = node.function;
    if (function == Function::Add || (function == Function::Subtract && is_first))
      return joins(Reduction::Sum);
    // In another order, a product of floats could overflow or underflow.
    if (function == Function::Multiply) return !is_inexact(node.dtype) && joins(Reduction::Product);
    if (function == Function::Maximum || (function == Function::Or && is_bool))
      return joins(Reduction::Maximum);
    return (function == Function::Minimum || (function == Function::And && is_bool)) &&
           joins(Reduction::Minimum);
  }

  bool is_chosen_total(const Graph& graph, const Node& node, const Roles& operands) {
    if (operands == Roles{Role::Free, Role::Total, Role::Total}) return true;
    for (const size_t side : {1, 2}) {
      const Node& term = graph[node.operands[side]];
      if (operands[0] == Role::Free && operands[3 - side] == Role::Total &&
          term.op == Op::Constant && term.dtype == DType::Bool && term.shape.empty()) {
        return joins((*term.bytes)[0] != 0 ? Reduction::Maximum : Reduction::Minimum);
      }
    }
    const Node& test = graph[node.operands[0]];
    if (operands[1] != Role::Free || operands[2] != Role::Total || test.op != Op::Pointwise)
      return false;
    const std::string_view name = info(test.function).name;
    const std::vector<NodeId> in_order = part_of(node.operands, 1);
    const bool is_swapped = test.operands == std::vector{in_order[1], in_order[0]};
    if ((!name.starts_with("less") && !name.starts_with("greater")) ||
        (!is_swapped && test.operands != in_order)) {
      return false;
    }
    return joins(name.starts_with("less") == is_swapped ? Reduction::Maximum : Reduction::Minimum,
                 is_inexact(node.dtype));
  }
};

}  // namespace

Value Fold::finish(const Value& start, const Value& terms) const {
  const Value all = reduce(terms, reduction, {0});
  if (skips_nan)
    return where(reduction == Reduction::Maximum ? all > start : all < start, all, start);
  return is_checked ? checked_total(start, terms) : combine(reduction, start, all);
}

std::optional<Fold> fold_of(const Graph& body, size_t carry) {
  Roles inputs(body.inputs.size(), Role::Free);
  inputs[carry] = Role::Total;
  Follower follower;
  if (follower.follow(body, inputs) != part_of(inputs, 0, body.outputs.size()) || follower.is_lost)
    return std::nullopt;
  Fold fold = follower.fold.value_or(Fold());
  fold.is_checked = follower.is_checked && fold.reduction == Reduction::Sum;
  return fold;
}

}  // namespace kiln::ir
