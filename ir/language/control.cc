// Loops, branches, checks and transfers.
#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/verify.h"

namespace kiln {
namespace {

using ir::LoopKind;
using ir::next_carries;
using ir::Op;

Value as_condition(const Value& value) {
  if (value.rank() > 0)
    fail(ErrorKind::Value, "a condition must be a scalar, not {}", ir::describe(value));
  return value.astype(DType::Bool);
}

// Where a branch returns a weak number, that takes the other branch's dtype.
std::shared_ptr<const ir::Graph> promote_weak_results(const ir::Graph& body, const Values& own,
                                                      const Values& other) {
  auto copy = std::make_shared<ir::Graph>(body);
  for (size_t i = 0; i < std::min(own.size(), other.size()); ++i) {
    const DType dtype = result_type({own[i], other[i]});
    if (!own[i].is_weak() || own[i].dtype() == dtype) continue;
    ir::NodeId& result = copy->outputs[i].node;
    result = copy->add({.op = Op::Pointwise,
                        .dtype = dtype,
                        .operands = {result},
                        .function = ir::Function::Cast,
                        .device = body[result].device});
  }
  return copy;
}

}  // namespace

Value transfer(const Value& x, Device device) {
  return ir::emit(x.graph(), {.op = Op::Transfer, .device = device}, {x});
}

Value check(const Value& x, const Value& condition, const std::string& message, ErrorKind kind) {
  // A condition that is a plain number is settled now.
  if (const auto number = ir::uniform_value(condition); number && !ir::node_of(condition)) {
    if (number->real() == 0) fail(kind, "{}", message);
    return x;
  }
  return ir::emit(ir::builder_of({x, condition}),
                  {.op = Op::Check,
                   .attributes = ir::CheckAttributes{kind},
                   .bytes = std::make_shared<std::string>(message)},
                  {x, condition.astype(DType::Bool)});
}

Scanned scan(const ScanBody& body, const Values& initial, const Values& sequences,
             const Value& length, bool reverse) {
  if (sequences.empty() && !length.defined())
    fail(ErrorKind::Value, "scan needs a sequence or a length");
  const Graph graph = ir::builder_of(ir::joined(ir::joined(initial, sequences), {length}));
  for (const Value& sequence : sequences) {
    if (sequence.rank() == 0) fail(ErrorKind::Value, "scan cannot run over a scalar");
  }
  const Extent count = length.defined() ? graph.extent(length) : sequences[0].shape()[0];
  const size_t carries = initial.size();
  const auto step = [&](const Values& arguments) {
    const Values now = ir::part_of(arguments, 0, carries);
    const Scanned next = body(now, ir::part_of(arguments, carries));
    return ir::joined(next_carries(next.carries, now), next.rows);
  };
  const LoopKind kind = reverse ? LoopKind::Reverse : LoopKind::Forward;
  const Values results = ir::emit_loop(graph, kind, {count}, initial, sequences, step);
  return {ir::part_of(results, 0, carries), ir::part_of(results, carries)};
}

Values while_loop(const std::function<Value(const Values&)>& condition, const Body& body,
                  const Values& initial) {
  const Graph graph = ir::builder_of(initial);
  const auto with_condition = [&](Values carries) {
    for (Value& carry : carries) carry = ir::materialize(graph, carry);
    carries.insert(carries.begin(), as_condition(condition(carries)));
    return carries;
  };
  const auto step = [&](const Values& arguments) {
    const Values now = ir::part_of(arguments, 1);
    return with_condition(next_carries(body(now), now));
  };
  return ir::part_of(ir::emit_loop(graph, LoopKind::While, {}, with_condition(initial), {}, step),
                     1);
}

Values cond(const Value& predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false) {
  const Graph graph = predicate.graph();
  const Value condition = as_condition(predicate);
  Values first, second;
  ir::Traced traced = ir::trace_bodies(graph, {},
                                       {[&](const Values&) { return first = if_true(); },
                                        [&](const Values&) { return second = if_false(); }});
  traced.bodies = {promote_weak_results(*traced.bodies[0], first, second),
                   promote_weak_results(*traced.bodies[1], second, first)};
  return ir::emit_with_bodies(graph, {.op = Op::Branch}, {condition}, traced);
}

}  // namespace kiln
