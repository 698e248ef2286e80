// The derivatives of loops and branches. The backward body computes the forward one again.
#include <algorithm>

#include "base/fail.h"
#include "ir/autodiff/cotangent.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

bool selects(const Graph& body) {
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    if (node.op == Op::Branch || (node.op == Op::Pointwise && node.function == Function::Where) ||
        (node.op == Op::Loop && selects(*node.bodies[0]))) {
      return true;
    }
  }
  return false;
}

// Cotangents cross the edge of a body as plain values: each, and then if `has_masks` its mask.
struct Packing {
  void pack(Values& values, const Cotangent& cotangent, const Type& type) const {
    const bool is_zero = !cotangent.value.defined();
    values.push_back(is_zero ? builder.zeros(type.shape, type.dtype) : cotangent.clean());
    if (has_masks)
      values.push_back(
          builder.full(type.shape, cotangent.mask.defined() ? cotangent.mask : !is_zero));
  }
  Cotangent unpack(Values::const_iterator& next) const {
    Cotangent cotangent{*next++};
    if (has_masks) cotangent.mask = *next++;
    return cotangent;
  }

  kiln::Graph builder;
  bool has_masks;
};

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(type_of(value));
  return types;
}

// For each parameter of the body, its cotangent if it is `wanted`.
std::vector<Cotangent> through_body(const Graph& body, const Values& arguments,
                                    const std::vector<bool>& wanted,
                                    const std::vector<Cotangent>& seeds) {
  Values wrt;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (wanted[i]) wrt.push_back(arguments[i]);
  }
  const std::vector<Cotangent> found =
      backpropagate(inline_graph(wrt[0].graph(), body, arguments), seeds, wrt);
  std::vector<Cotangent> cotangents(arguments.size());
  for (size_t i = 0, next = 0; i < arguments.size(); ++i) {
    if (wanted[i]) cotangents[i] = found[next++];
  }
  return cotangents;
}

std::vector<Cotangent> pull_back_branch(const Node& node, const Values& operands,
                                        const std::vector<bool>& wanted,
                                        const std::vector<Cotangent>& cotangents) {
  // What only the other branch uses gets a zero as special as that of `where`.
  const Packing packing{operands[0].graph(), true};
  const Values captures(operands.begin() + 1, operands.end());
  const std::vector<bool> wanted_captures(wanted.begin() + 1, wanted.end());
  std::vector<Body> functions;
  for (const auto& body : node.bodies) {
    functions.emplace_back([&](const Values& arguments) {
      const auto pulled = through_body(*body, arguments, wanted_captures, cotangents);
      Values results;
      for (size_t i = 0; i < captures.size(); ++i) {
        if (wanted_captures[i]) packing.pack(results, pulled[i], type_of(captures[i]));
      }
      return results;
    });
  }
  const Traced traced = trace_bodies(packing.builder, types_of(captures), functions);
  Values all = operands;
  all.insert(all.end(), traced.captures.begin(), traced.captures.end());
  const Values results =
      emit_all(packing.builder, {.op = Op::Branch, .bodies = traced.bodies}, all);
  std::vector<Cotangent> pulled(operands.size());
  auto next = results.cbegin();
  for (size_t i = 1; i < operands.size(); ++i) {
    if (wanted[i]) pulled[i] = packing.unpack(next);
  }
  return pulled;
}

// The carries that each step starts with, stacked. A pass merges this loop with the original.
Values carry_history(const Node& node, const Values& operands) {
  Node recording = node;
  auto body = std::make_shared<Graph>(*node.bodies[0]);
  for (int64_t i = 0; i < node.integers[0]; ++i)
    body->outputs.push_back({.node = body->inputs[i].node});
  recording.bodies = {body};
  const Values results = emit_all(operands[0].graph(), recording, operands);
  return {results.end() - node.integers[0], results.end()};
}

// A loop in the other direction. It carries the cotangents of the carries and the running sums for
// the captures, reads the history and the cotangents of the rows, and stacks those of the
// sequences.
class BackwardLoop {
 public:
  BackwardLoop(const Node& node, const Values& operands, std::vector<bool> wanted,
               const std::vector<Cotangent>& cotangents)
      : node_(node),
        body_(*node.bodies[0]),
        operands_(operands),
        cotangents_(cotangents),
        wanted_(std::move(wanted)),
        carries_(node.integers[0]),
        first_capture_(carries_ + node.integers[1]),
        packing_{
            operands[0].graph(),
            selects(body_) || std::ranges::any_of(cotangents, &Value::defined, &Cotangent::mask)} {
    for (size_t i = 0; i < carries_; ++i) wanted_[i] = is_float(operands[i].dtype());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (wanted_[i]) (i < carries_ || i >= first_capture_ ? carried_ : stacked_).push_back(i);
    }
  }

  std::vector<Cotangent> run() const {
    Values all;
    for (const size_t i : carried_)
      packing_.pack(all, i < carries_ ? cotangents_[i] : Cotangent(), type_of(operands_[i]));
    const int64_t carries = std::ssize(all);
    for (size_t i = carries_; i < cotangents_.size(); ++i) {
      if (cotangents_[i].value.defined())
        packing_.pack(all, cotangents_[i], type_of(cotangents_[i].value));
    }
    for (const Value& history : carry_history(node_, operands_)) all.push_back(history);
    all.insert(all.end(), operands_.begin() + node_.integers[0], operands_.end());
    const int64_t sequences =
        std::ssize(all) - carries - static_cast<int64_t>(operands_.size() - first_capture_);
    std::vector<Type> parameters = types_of(all);
    for (int64_t i = carries; i < carries + sequences; ++i)
      parameters[i].shape.erase(parameters[i].shape.begin());
    const Traced traced =
        trace_bodies(packing_.builder, parameters, {[&](const Values& now) { return step(now); }});
    const Values results =
        emit_all(packing_.builder,
                 {.op = Op::Loop,
                  .integers = {carries, sequences, node_.integers[2] ^ kLoopReverse},
                  .extents = node_.extents,
                  .bodies = traced.bodies},
                 all);
    std::vector<Cotangent> pulled(operands_.size());
    auto next = results.cbegin();
    for (const size_t i : carried_) pulled[i] = packing_.unpack(next);
    for (const size_t i : stacked_) pulled[i] = packing_.unpack(next);
    return pulled;
  }

 private:
  Values step(const Values& now) const {
    std::vector<Cotangent> seeds(cotangents_.size()), sums(operands_.size());
    auto next = now.cbegin();
    for (const size_t i : carried_) (i < carries_ ? seeds : sums)[i] = packing_.unpack(next);
    for (size_t i = carries_; i < seeds.size(); ++i) {
      if (cotangents_[i].value.defined()) seeds[i] = packing_.unpack(next);
    }
    const Values arguments(next, now.end());
    const std::vector<Cotangent> pulled = through_body(body_, arguments, wanted_, seeds);
    Values results;
    for (const size_t i : carried_)
      packing_.pack(results, sums[i] + pulled[i], type_of(arguments[i]));
    for (const size_t i : stacked_) packing_.pack(results, pulled[i], type_of(arguments[i]));
    return results;
  }

  const Node& node_;
  const Graph& body_;
  const Values& operands_;
  const std::vector<Cotangent>& cotangents_;
  std::vector<bool> wanted_;
  size_t carries_, first_capture_;
  Packing packing_;
  std::vector<size_t> carried_, stacked_;  // The wanted operands, by how their cotangents leave.
};

}  // namespace

std::vector<Cotangent> pull_back_results(const Node& node, const Values& operands,
                                         const std::vector<bool>& wanted,
                                         const std::vector<Cotangent>& cotangents) {
  if (node.op == Op::Branch) return pull_back_branch(node, operands, wanted, cotangents);
  if (node.integers[2] == kLoopWhile) {
    fail(ErrorKind::Value, "while_loop has no gradient: write it as a scan, or use stop_gradient");
  }
  return BackwardLoop(node, operands, wanted, cotangents).run();
}

}  // namespace kiln::ir
