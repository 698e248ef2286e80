#include "passes/kernel/lowering.h"

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "ir/kernel/cost.h"
#include "ir/verify.h"
#include "passes/size_rules.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Node;
using ir::Op;
using ir::Reduction;
using Kind = ir::Expression::Kind;

ir::Graph with_symbols(const ir::Graph& graph, const std::shared_ptr<Symbols>& symbols) {
  ir::Graph copy = graph.pruned([&](ir::NodeId, Node& node) {
    for (auto& body : node.bodies) body = std::make_shared<ir::Graph>(with_symbols(*body, symbols));
  });
  copy.symbols = symbols;
  return copy;
}

}  // namespace

std::vector<Block> lower(const ir::Graph& original, ir::Program& program, bool are_products_large) {
  // Analyses of the graph make new symbols, which must be the program's.
  const ir::Graph graph = with_symbols(original, {std::shared_ptr<void>(), &program.symbols});
  Lowering::Shared shared = {.are_products_large = are_products_large};
  Lowering lowering(graph, program, shared, false);
  std::vector<Expr> inputs;
  for (const ir::Input& input : graph.inputs) {
    const Node& node = graph[input.node];
    const auto target = std::ranges::find(program.targets, node.device, &Target::device);
    const BufferId buffer =
        program.add({.kind = ir::Buffer::Kind::Input,
                     .dtype = node.dtype,
                     .shape = node.shape,
                     .device_index = static_cast<int>(target - program.targets.begin()),
                     .name = input.name});
    program.inputs.push_back({input.name, node.shape, buffer, input.role, -1, input.is_paired});
    inputs.push_back(lowering.foreign(buffer));
  }
  for (const ir::Output& output : graph.outputs) {
    if (output.updates >= 0) lowering.own_state(inputs[output.updates]);
  }
  lowering.run(inputs);
  for (const ir::Output& output : graph.outputs) {
    BufferId buffer = output.updates < 0 ? -1 : program.inputs[output.updates].buffer;
    if (!lowering.has_overwritten(buffer)) {
      buffer = lowering.claim_as_output(output.node);
      program.buffers[buffer].name = output.name;
    }
    program.outputs.push_back({.name = output.name,
                               .shape = graph[output.node].shape,
                               .buffer = buffer,
                               .updates = output.updates,
                               .is_paired = output.is_paired});
  }
  lowering.finish_states();
  return lowering.take_blocks();
}

Lowering::Lowering(const ir::Graph& graph, ir::Program& program, Shared& shared, bool is_body)
    : graph_(graph),
      program_(program),
      expressions_(*program.expressions),
      shared_(shared),
      elements_(graph.size()),
      is_body_(is_body),
      progress_(graph.size()),
      users_(graph.size()) {}

void Lowering::run(std::span<const Expr> inputs) {
  inputs_ = inputs;
  const std::vector<bool> live = graph_.live();
  for (ir::NodeId id = 0; id < graph_.size(); ++id) {
    if (!live[id]) continue;
    for (const ir::NodeId operand : graph_[id].operands) users_[operand].push_back(id);
    if (graph_[id].op == Op::Measure || graph_[id].op == Op::Barrier) fences_.insert(id);
  }
  // An input may hold an owned buffer, which must be known before anything takes that.
  for (const ir::Input& input : graph_.inputs) lower(input.node);
  for (ir::NodeId id = 0; id < graph_.size(); ++id) {
    if (live[id]) lower(id);
  }
}

void Lowering::lower(ir::NodeId id) {
  if (progress_[id] != Progress::Waiting) return;
  progress_[id] = Progress::Begun;
  const Node& node = graph_[id];
  for (const ir::SizeRule& rule : local_size_rules(graph_, node))
    require(rule, device_index_of(node));
  Expr element = node.op == Op::Input ? inputs_[node.position()] : lower_node(node, id);
  if (element != nullptr && element->depth > cost::kDeepestView) {
    element = compute(node.dtype, node.shape, device_index_of(node), element);
  }
  elements_[id] = element;
  progress_[id] = Progress::Done;
  note_holder(id);
  if (ir::result_count(node) == 0) return;
  for (const ir::NodeId result : users_[id]) lower(result);
}

BufferId Lowering::claim_as_output(ir::NodeId id) {
  const Node& node = graph_[id];
  BufferId buffer = in_memory(id);
  if (program_.buffers[buffer].kind != ir::Buffer::Kind::Temporary) {
    buffer = compute(node.dtype, node.shape, device_index_of(node), elements_[id])->buffer();
  }
  program_.buffers[buffer].kind = ir::Buffer::Kind::Output;
  return buffer;
}

Expr Lowering::lower_node(const Node& node, ir::NodeId id) {
  switch (node.op) {
    case Op::Constant:
      if (program_.symbols.product(node.shape) == 1) {
        return expressions_.constant(node.dtype, node.bytes->data());
      }
      return whole(program_.add(
          {ir::Buffer::Kind::Constant, node.dtype, node.shape, device_index_of(node), node.bytes}));
    case Op::Iota:
      return expressions_.from_index(expressions_.axes(node.shape)[0]);
    case Op::Size:
      return expressions_.from_index(index_of(node.extents[0]));
    case Op::Pointwise: {
      if (const Expr positions = ramp(id)) return positions;
      ensure(!ir::is_composite(node.function), "composite functions have been expanded");
      std::vector<Expr> operands;
      for (const ir::NodeId operand : node.operands) operands.push_back(elements_[operand]);
      const Expr value = expressions_.apply(node.function, node.dtype, std::move(operands));
      const bool is_free = value->kind == Kind::FromIndex || value->kind == Kind::Constant;
      return is_free ? value : compute(node.dtype, node.shape, device_index_of(node), value);
    }
    case Op::Reshape:
    case Op::Transpose:
    case Op::Broadcast:
    case Op::Slice:
      // No element of an empty view is ever read, and its index map might divide by zero.
      return is_empty(node.shape) ? expressions_.identity(Reduction::Sum, node.dtype) : view(node);
    case Op::Concatenate:
      return concatenate(node, id);
    case Op::Reduce: {
      ir::Dependence reduced = 0;
      for (const int64_t axis : node.axes()) reduced |= ir::bit(static_cast<int>(axis));
      const ir::NodeId x = node.operands[0];
      return reduce(node, graph_[x].shape, elements_[x], reduced, node.reduction);
    }
    case Op::Cumulative:
      return cumulative(node);
    case Op::Gather:
      return gather(node, id);
    case Op::Scatter:
      return scatter(node, id);
    case Op::Matmul:
      return matmul(node);
    case Op::Transfer:
      return transfer(node);
    case Op::Routine:
      if (node.is(Routine::Sort) || node.is(Routine::ArgSort)) return sort(node, id);
      results_[id] = library_call(node);
      return ir::result_count(node) == 0 ? results_[id][0] : nullptr;
    case Op::Check:
      return check(node);
    case Op::Measure:
      return measure(node);
    case Op::Barrier:
      begin_block();
      return elements_[node.operands[0]];
    case Op::Loop:
    case Op::Branch:
      results_[id] = node.op == Op::Loop ? loop(node, id) : branch(node, id);
      return nullptr;
    case Op::Custom:
      results_[id] = custom_call(node);
      return nullptr;
    case Op::Result:
      return results_.at(node.operands[0])[node.position()];
    case Op::Input:
    case Op::Index:
    case Op::IndexUpdate:
    case Op::Determinant:
      break;
  }
  internal_error("an op reached lowering that an earlier pass should have rewritten");
}

Expr Lowering::view(const Node& node) {
  const Expr element = elements_[node.operands[0]];
  const Shape& from = graph_[node.operands[0]].shape;
  if (node.op == Op::Reshape) return reshape(element, from, node.shape);
  const std::vector<Expr> axes = expressions_.axes(node.shape);
  std::vector<Expr> index(from.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (node.op == Op::Transpose) {
      index[node.axes()[axis]] = axes[axis];
    } else if (node.op == Op::Broadcast) {
      index[axis] = axes[axes.size() - from.size() + axis];
    } else {
      index[axis] = expressions_.add(expressions_.size(node.extents[axis]),
                                     expressions_.scale(axes[axis], node.steps()[axis]));
    }
  }
  return at(element, index);
}

// Leading and trailing axes that both shapes share keep their variables. Flattening them would
// leave divisions by dynamic sizes, which the index algebra cannot cancel.
Expr Lowering::reshape(Expr element, const Shape& from, const Shape& to) {
  const std::vector<Expr> axes = expressions_.axes(to);
  std::vector<Expr> index(from.size(), expressions_.number(0));
  std::ptrdiff_t from_begin = 0, to_begin = 0;
  std::ptrdiff_t from_end = std::ssize(from), to_end = std::ssize(to);
  while (from_begin < from_end && to_begin < to_end) {
    if (from[from_begin] == 1) {
      ++from_begin;
    } else if (to[to_begin] == 1) {
      ++to_begin;
    } else if (from[from_end - 1] == 1) {
      --from_end;
    } else if (to[to_end - 1] == 1) {
      --to_end;
    } else if (from[from_begin] == to[to_begin]) {
      index[from_begin++] = axes[to_begin++];
    } else if (from[from_end - 1] == to[to_end - 1]) {
      index[--from_end] = axes[--to_end];
    } else {
      break;
    }
  }
  const Expr position = expressions_.flatten({axes.begin() + to_begin, axes.begin() + to_end},
                                             {to.begin() + to_begin, to.begin() + to_end});
  std::ranges::copy(
      expressions_.unflatten(position, {from.begin() + from_begin, from.begin() + from_end}),
      index.begin() + from_begin);
  return at(element, index);
}

Expr Lowering::reduce(const Node& node, const Shape& domain, Expr value, ir::Dependence reduced,
                      Reduction reduction) {
  if (is_empty(domain)) return expressions_.identity(reduction, node.dtype);
  const std::vector<Expr> axes = expressions_.axes(domain);
  std::vector<Expr> kept;
  ir::Dependence varying = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    varying |= axes[axis]->dependence;
    if ((reduced & ir::bit(static_cast<int>(axis))) == 0) kept.push_back(axes[axis]);
  }
  const BufferId result = temporary(node.dtype, node.shape, device_index_of(node));
  emit({.kind = (reduced & varying) == 0 ? Operation::Kind::Map : Operation::Kind::Reduce,
        .device_index = device_index_of(node),
        .domain = domain,
        .destination = program_.load(result, kept),
        .value = value,
        .reduction = reduction,
        .reduced = reduced & varying});
  return whole(result);
}

Expr Lowering::cumulative(const Node& node) {
  const Expr value = elements_[node.operands[0]];
  if (node.shape[node.axis()] == 1) return value;
  const Expr result = whole(temporary(node.dtype, node.shape, device_index_of(node)));
  emit({.kind = Operation::Kind::Cumulative,
        .device_index = device_index_of(node),
        .domain = node.shape,
        .destination = result,
        .value = value,
        .reduction = node.reduction,
        .reduced = ir::bit(node.axis())});
  return result;
}

Expr Lowering::check(const Node& node) {
  const int number =
      check_number({node.as<ir::CheckAttributes>().kind, *node.bytes, 0, node.origin});
  emit({.kind = Operation::Kind::Check,
        .device_index = device_index_of(node),
        .domain = graph_[node.operands[1]].shape,
        .value = expressions_.assertion(elements_[node.operands[1]], number)});
  return elements_[node.operands[0]];
}

Expr Lowering::transfer(const Node& node) {
  const BufferId from = in_memory(node.operands[0]);
  const BufferId to = temporary(node.dtype, node.shape, device_index_of(node));
  const Expr element = whole(to);
  emit(ir::Call{.kind = ir::Call::Kind::Copy,
                .device_index = device_index_of(node),
                .reads = {from},
                .writes = {to}});
  return element;
}

int Lowering::device_index_of(const Node& node) const {
  const auto target = std::ranges::find(program_.targets, node.device, &Target::device);
  ensure(target != program_.targets.end(), "every node has been placed on a known device");
  return static_cast<int>(target - program_.targets.begin());
}

// Equal checks share a number, so that a gather and the scatter of its gradient share the work.
int Lowering::check_number(ir::Check check) {
  // The host, which words the error, does not learn of what a body sets.
  constexpr std::string_view kSize = "{size}";
  if (const size_t at = check.message.find(kSize);
      is_body_ && at != std::string::npos && !program_.symbols.variables(check.size).empty()) {
    check.message.replace(at, kSize.size(), "(not known)");
  }
  const auto [entry, is_new] = shared_.check_numbers.try_emplace(
      {check.kind, check.message, check.size}, program_.checks.size());
  if (is_new) program_.checks.push_back(std::move(check));
  return entry->second;
}

BufferId Lowering::temporary(DType dtype, const Shape& shape, int device_index) {
  return program_.add({.dtype = dtype, .shape = shape, .device_index = device_index});
}

Expr Lowering::whole(BufferId buffer) {
  return program_.load(buffer, expressions_.axes(program_.buffers[buffer].shape));
}

Expr Lowering::foreign(BufferId buffer) {
  const Expr element = whole(buffer);
  if (element->dtype != DType::Bool) return element;
  const Expr zero = expressions_.identity(Reduction::Maximum, DType::Bool);
  return expressions_.apply(ir::Function::NotEqual, DType::Bool, {element, zero});
}

Expr Lowering::at(Expr element, std::span<const Expr> index) {
  return ir::Rewriter(expressions_).set_axes(index)(element);
}

Expr Lowering::compute(DType dtype, const Shape& shape, int device_index, Expr value) {
  const Expr destination = whole(temporary(dtype, shape, device_index));
  store(destination, shape, value);
  return destination;
}

// Whether the element reads the whole of a buffer as a row-major array of `shape`, at `index`.
bool Lowering::is_laid_out(Expr element, std::span<const Expr> index, const Shape& shape) {
  if (element->kind != Kind::Load) return false;
  const Shape& stored = program_.buffers[element->buffer()].shape;
  return program_.symbols.product(stored) == program_.symbols.product(shape) &&
         expressions_.flatten(element->operands, stored) == expressions_.flatten(index, shape);
}

BufferId Lowering::in_memory(ir::NodeId id) {
  const Node& node = graph_[id];
  if (!is_laid_out(elements_[id], expressions_.axes(node.shape), node.shape)) {
    elements_[id] = compute(node.dtype, node.shape, device_index_of(node), elements_[id]);
  }
  return elements_[id]->buffer();
}

void Lowering::store(Expr destination, const Shape& domain, Expr value) {
  const int device_index = program_.buffers[destination->buffer()].device_index;
  emit(
      {.device_index = device_index, .domain = domain, .destination = destination, .value = value});
}

void Lowering::emit(Operation operation) {
  if (!is_empty(operation.domain)) blocks_.back().items.emplace_back(std::move(operation));
}

void Lowering::emit(ir::Call call) {
  Opaque opaque{.reads = call.reads, .writes = call.writes};
  opaque.step.action = std::move(call);
  blocks_.back().items.emplace_back(std::move(opaque));
}

}  // namespace kiln::passes
