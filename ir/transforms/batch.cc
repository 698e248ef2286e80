// The sweep of vmap, and its rules for all but indexing, control flow and the user's own code.
#include "ir/transforms/batch.h"

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/scope.h"
#include "ir/transforms/rules.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

MappedValues same_for_all(const Batch& batch, const Node& node, const MappedValues& operands,
                          bool can_fail) {
  Values values;
  for (const Mapped& operand : operands) values.push_back(operand.value);
  Value runs;
  if (can_fail && batch.may_all_rest) {
    runs = any(batch.running);
  } else if (can_fail && batch.is_loop && !symbols_of(batch.builder).at_most(1, batch.size)) {
    runs = batch.builder.size(batch.size) > 0;
  }
  MappedValues shared;
  for (const Value& result : emit_if(runs, batch.builder, node, values)) shared.push_back({result});
  return shared;
}

// Whether a node needs its rule even if no operand has rows.
bool is_affected(const Batch& batch, const Node& node, const MappedValues& operands) {
  const bool updates = node.op == Op::IndexUpdate || node.op == Op::Check || !node.bodies.empty();
  if (updates && std::ranges::any_of(operands, [](const Mapped& x) { return x.shared >= 0; }))
    return true;
  const auto changes = [&](Extent extent) {
    return std::ranges::any_of(symbols_of(batch.builder).variables(extent), [&](int variable) {
      return batch.lengths.contains(variable) ||
             (!node.bodies.empty() && batch.renamed.contains(variable));
    });
  };
  const bool indexes = node.op != Op::Check && node.op != Op::Custom && info(node.op).can_fail;
  if (indexes && node.bodies.empty()) return std::ranges::any_of(operands.back().shape, changes);
  bool is_found = false;
  if (node.op == Op::Size || node.op == Op::Slice || !node.bodies.empty())
    for_each_extent(node, [&](Extent extent) { is_found = is_found || changes(extent); });
  return is_found;
}

MappedValues run_node(Batch& batch, const Graph& graph, const Node& node, MappedValues operands) {
  if (node.op == Op::Measure) return {batch.measure(node, operands[0])};
  for (size_t i = 0; i < operands.size(); ++i) operands[i].shape = graph[node.operands[i]].shape;
  batch.hide_padding(graph, node, operands);
  const bool is_plain =
      !is_affected(batch, node, operands) && std::ranges::none_of(operands, &Mapped::has_rows);
  Node own = node;
  // These rules need the sizes of each row.
  if (is_plain || (node.op != Op::Size && node.op != Op::Slice && node.op != Op::Loop)) {
    for (Shape* extents : {&own.shape, &own.extents}) {
      for (Extent& extent : *extents) extent = batch.padded(extent);
    }
  }
  if (is_plain) return same_for_all(batch, own, operands, may_fail(graph, node));
  BatchRule* const rule = rules_of(node).batch;
  ensure(rule != nullptr, "rows have reached an op that has no rule for them");
  return rule(batch, own, operands);
}

MappedValues emit_spread(const Batch& batch, const Node& node, const MappedValues& operands) {
  Values values;
  for (const Mapped& operand : operands) values.push_back(batch.spread(operand));
  MappedValues results;
  for (const Value& y : emit_all(batch.builder, node, values)) results.push_back({y, true});
  return results;
}

std::vector<int64_t> shifted(std::vector<int64_t> axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

}  // namespace

Value neutral(const kiln::Graph& builder, Reduction reduction, DType dtype) {
  const bool is_zero = reduction == Reduction::Sum && is_float(dtype);
  return constant(builder, is_zero ? Scalar::of(-0.0).cast(dtype) : identity_of(reduction, dtype));
}

Shape Batch::with_rows(Shape shape) const { return joined({size}, shape); }

Value Batch::spread(const Mapped& x) const {
  if (x.has_rows) return x.value;
  return broadcast_to(materialize(builder, x.value), with_rows(x.value.shape()));
}

Value Batch::if_running(const Mapped& x, const Value& otherwise) const {
  if (x.has_rows && running.defined()) return where_rows(running, x.value, otherwise);
  return may_all_rest ? where(any(running), x.value, otherwise) : x.value;
}

Batch Batch::only(const Value& rows) const {
  Batch inner = *this;
  inner.running = running.defined() ? running & rows : rows;
  inner.may_all_rest = true;
  return inner;
}

MappedValues Batch::run(const Graph& graph, const MappedValues& arguments) const {
  Batch batch = *this;
  Scope& root = Access::root(builder);
  MappedValues results = walk(graph, arguments, [&](NodeId id, const MappedValues& operands) {
    const Node& node = graph[id];
    const Override origin(root.origin, node.origin < 0 ? root.origin : node.origin);
    return run_node(batch, graph, node, operands);
  });
  std::erase_if(batch.lengths, [&](const auto& entry) { return lengths.contains(entry.first); });
  for (const Output& output : graph.outputs) {
    if (std::ranges::any_of(graph[output.node].shape, [&](Extent n) { return batch.differs(n); }))
      throw Ragged();
  }
  return results;
}

MappedValues Batch::run(const Body& function, const MappedValues& arguments) const {
  std::vector<Type> parameters;
  MappedValues all;
  for (const Mapped& x : arguments) {
    parameters.push_back({x.value.dtype(), part_of(x.value.shape(), x.has_rows ? 1 : 0)});
    all.push_back({materialize(builder, x.value), x.has_rows});
  }
  const Traced traced = trace_bodies(builder, parameters, {function});
  for (const Value& capture : traced.captures) all.push_back({capture});
  return run(*traced.bodies[0], all);
}

MappedValues batch_leading_axes(const Batch& batch, const Node& node,
                                const MappedValues& operands) {
  Node wide = node;
  wide.shape = batch.with_rows(node.shape);
  return emit_spread(batch, wide, operands);
}

MappedValues batch_transpose(const Batch& batch, const Node& node, const MappedValues& operands) {
  Node wide = node;
  wide.attributes = AxesAttributes{joined({0}, shifted(node.axes()))};
  return emit_spread(batch, wide, operands);
}

MappedValues batch_broadcast(const Batch& batch, const Node& node, const MappedValues& operands) {
  Shape aligned = operands[0].value.shape();
  aligned.insert(aligned.begin() + 1, node.shape.size() + 1 - aligned.size(), 1);
  return {{broadcast_to(reshape(operands[0].value, aligned), batch.with_rows(node.shape)), true}};
}

MappedValues batch_along_axis(const Batch& batch, const Node& node, const MappedValues& operands) {
  Node wide = node;
  wide.attributes = AxisAttributes{node.axis() + 1};
  return emit_spread(batch, wide, operands);
}

MappedValues batch_reduce(const Batch& /*batch*/, const Node& node, const MappedValues& operands) {
  return {{reduce(operands[0].value, node.reduction, shifted(node.axes())), true}};
}

// With one matrix for all the rows, they make one large product.
MappedValues batch_matmul(const Batch& /*batch*/, const Node& node, const MappedValues& operands) {
  const Value &a = operands[0].value, &b = operands[1].value;
  if (operands[0].has_rows || node.shape.size() > 2) return {{matmul(a, b), true}};
  return {{matrix_transpose(matmul(matrix_transpose(b), matrix_transpose(a))), true}};
}

// With one matrix for all the rows, they are more columns of the right side.
MappedValues batch_solve(const Batch& batch, const Node& node, const MappedValues& operands) {
  if (operands[0].has_rows) return emit_spread(batch, node, operands);
  const Value b = moveaxis(operands[1].value, 0, -2);
  const Extent columns = symbols_of(b).multiply(batch.size, node.shape.back());
  const Value wide = reshape(b, with_extent(node.shape, b.rank() - 2, columns));
  const Value solved = emit(batch.builder, node, {operands[0].value, wide});
  return {{moveaxis(reshape(solved, b.shape()), -2, 0), true}};
}

MappedValues batch_check(const Batch& batch, const Node& node, const MappedValues& operands) {
  const Value holds = batch.if_running(operands[1], true);
  Mapped checked = operands[0];
  checked.value = emit(batch.builder, node, {checked.value, holds});
  return {checked};
}

MappedValues batch_size(const Batch& batch, const Node& node, const MappedValues& /*operands*/) {
  return {{batch.of_each_row(node.extents[0]), true}};
}

}  // namespace kiln::ir
