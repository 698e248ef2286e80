#include "ir/embed.h"

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/scope.h"
#include "ir/specialize.h"

namespace kiln::ir {
namespace {

class Embedder {
 public:
  Embedder(const kiln::Graph& builder, const std::function<bool(const Node&)>& is_excused,
           Value passed)
      : builder_(builder), is_excused_(is_excused), passed_(std::move(passed)) {}

  // A value is suspect if it follows from one that may have failed its check.
  Embedded run(const Graph& graph, const Values& arguments, bool are_arguments_suspect) {
    Scope& root = Access::root(builder_);
    std::vector<bool> is_suspect(graph.size());
    for (const Input& input : graph.inputs) is_suspect[input.node] = are_arguments_suspect;
    Values results = walk(graph, arguments, [&](NodeId id, Values operands) {
      const Node& node = graph[id];
      const Override origin(root.origin, node.origin);
      const auto has_check = [&](const auto& body) {
        return body->has([&](const Node& inner) { return is_check(inner); });
      };
      const bool takes_suspects =
          std::ranges::any_of(node.operands, [&](NodeId operand) { return is_suspect[operand]; });
      is_suspect[id] =
          takes_suspects || is_check(node) || std::ranges::any_of(node.bodies, has_check);
      if (is_check(node)) return Values{check(operands[0], operands[1])};
      if (is_suspect[id] && node.op == Op::Loop) return loop(node, operands);
      if (is_suspect[id] && node.op == Op::Branch) return branch(node, operands);
      for (size_t i = 0; i < operands.size(); ++i) {
        if (is_suspect[node.operands[i]]) operands[i] = harmless(node, i, operands[i]);
      }
      return emit_all(builder_, node, operands);
    });
    return {std::move(results), passed_};
  }

 private:
  bool is_check(const Node& node) const { return node.op == Op::Check && is_excused_(node); }

  // Once a check has failed, what it was to guard must not raise in its stead.
  Value harmless(const Node& node, size_t position, const Value& operand) const {
    if (node.op == Op::Check && position == 1) return operand | ~passed_;
    const bool reads = node.op == Op::Index || node.op == Op::Gather;
    const bool updates = node.op == Op::IndexUpdate || node.op == Op::Scatter;
    const bool is_index = (reads && position >= 1) || (updates && position >= 2);
    return is_index ? where(passed_, operand, zeros_like(operand)) : operand;
  }

  // An integer may be a size that the check was to keep in range.
  Value check(const Value& x, const Value& conditions) {
    const Value holds = all(conditions);
    passed_ = passed_ & holds;
    return is_float(x.dtype()) || is_complex(x.dtype()) ? x : where(holds, x, zeros_like(x));
  }

  Embedded body(const Graph& graph, const Values& arguments, const Value& passed) const {
    return Embedder(builder_, is_excused_, passed).run(graph, arguments, true);
  }

  // One more carry says whether all the trips so far have passed.
  Values loop(const Node& node, const Values& operands) {
    const size_t count = node.loop().carries, sequences = node.loop().sequences;
    const bool is_while = node.loop().kind == LoopKind::While;
    Values carries = part_of(operands, 0, count);
    if (is_while) carries[0] = carries[0] & passed_;
    carries.push_back(is_while ? broadcast_to(passed_, carries[0].shape()) : passed_);
    const auto step = [&](Values now) {
      const Value before = now[count];
      now.erase(now.begin() + std::ssize(carries) - 1);
      auto [next, passed] =
          body(*node.bodies[0], joined(now, part_of(operands, count + sequences)), all(before));
      if (is_while) next[0] = next[0] & passed;
      next.insert(next.begin() + std::ssize(carries) - 1, before & passed);
      return next;
    };
    Values results = emit_loop(builder_, node.loop().kind, node.extents, carries,
                               part_of(operands, count, sequences), step);
    passed_ = passed_ & all(results[count]);
    results.erase(results.begin() + std::ssize(carries) - 1);
    return results;
  }

  Values branch(const Node& node, const Values& operands) {
    const auto side = [&](size_t i) {
      const auto [results, passed] = body(*node.bodies[i], part_of(operands, 1), passed_);
      return joined(results, {passed});
    };
    Values results = cond(operands[0], [&] { return side(0); }, [&] { return side(1); });
    passed_ = passed_ & results.back();
    results.pop_back();
    return results;
  }

  const kiln::Graph& builder_;
  const std::function<bool(const Node&)>& is_excused_;
  Value passed_;
};

}  // namespace

Embedded embed(const kiln::Graph& builder, const Graph& graph, const Values& arguments,
               const std::function<bool(const Node&)>& is_excused) {
  const Graph own = specialize(graph, {}, graph_of(builder).symbols);
  std::vector<Type> parameters;
  for (const Input& input : own.inputs)
    parameters.push_back({own[input.node].dtype, own[input.node].shape});
  if (parameters != types_of(arguments))
    fail(ErrorKind::Type, "the graph {:?} takes arguments of other types", graph.name);
  return Embedder(builder, is_excused, materialize(builder, true))
      .run(own, materialized(builder, arguments), false);
}

}  // namespace kiln::ir
