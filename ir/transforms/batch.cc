// The sweep of vmap, and its rules for all but loops, branches and the user's own code.
#include "ir/transforms/batch.h"

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/transforms/rules.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, Extent(1));
  return shape;
}

// Whether the op leaves the padding of an axis apart from its elements.
bool tolerates_padding(const Graph& graph, const Node& node) {
  if (node.op == Op::Reshape) {
    return without_ones(node.shape) == without_ones(graph[node.operands[0]].shape);
  }
  constexpr Op kOps[] = {Op::Iota,      Op::Size,    Op::Pointwise, Op::Transpose,
                         Op::Broadcast, Op::Barrier, Op::Loop,      Op::Branch};
  return std::ranges::count(kOps, node.op) > 0;
}

[[noreturn]] void refuse_ragged() {
  fail(ErrorKind::Value,
       "under vmap, an array's size cannot differ from row to row: in place of x[mask] use where, "
       "and in place of x[i:i + 3] write x[i + arange(3)]");
}

bool differs(const Batch& batch, Extent extent) {
  return std::ranges::any_of(symbols_of(batch.builder).variables(extent),
                             [&](int variable) { return batch.lengths.contains(variable); });
}

// Whether a size of the node differs from row to row. Only a number of trips may, with the arrays
// that have a row for each trip. Those are padded to the largest.
bool is_ragged(const Batch& batch, const Graph& graph, const Node& node) {
  if (batch.lengths.empty() || node.op == Op::Measure) return false;
  Shape own = joined(node.shape, node.extents);
  for (const NodeId operand : node.operands) own = joined(own, graph[operand].shape);
  for (const Extent extent : own) {
    const bool is_plain = extent.factor == 1 && batch.lengths.contains(extent.symbol);
    if (differs(batch, extent) && !(is_plain && tolerates_padding(graph, node))) refuse_ragged();
  }
  bool is_found = false;
  for_each_extent(node, [&](Extent extent) { is_found = is_found || differs(batch, extent); });
  return is_found;
}

MappedValues measure_largest(Batch& batch, const Node& node, const Mapped& size) {
  const Value lengths = batch.if_running(size, 0);
  batch.lengths[node.extents[0].symbol] = lengths;
  emit(batch.builder, node, {largest_size(lengths)});
  return {size};
}

MappedValues same_for_all(const Batch& batch, const Node& node, const MappedValues& operands) {
  Values values;
  for (const Mapped& operand : operands) values.push_back(operand.value);
  const bool is_guarded = batch.may_all_rest && info(node.op).can_fail;
  const Values results =
      emit_if(is_guarded ? any(batch.running) : Value(), batch.builder, node, values);
  MappedValues shared;
  for (const Value& result : results) shared.push_back({result});
  return shared;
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
    const bool counts =
        is_ragged(batch, graph, node) && (node.op == Op::Size || !node.bodies.empty());
    if (!counts && std::ranges::none_of(operands, &Mapped::has_rows)) {
      return same_for_all(batch, node, operands);
    }
    if (node.op == Op::Measure) return measure_largest(batch, node, operands[0]);
    BatchRule* const rule = rules_of(node).batch;
    ensure(rule != nullptr, "rows have reached an op that has no rule for them");
    return rule(batch, node, operands);
  });
  std::erase_if(batch.lengths, [&](const auto& entry) { return lengths.contains(entry.first); });
  for (const Mapped& y : results) {
    if (std::ranges::any_of(y.value.shape(), [&](Extent n) { return differs(batch, n); }))
      refuse_ragged();
  }
  return results;
}

MappedValues Batch::run(const Body& function, const MappedValues& arguments) const {
  std::vector<Type> parameters;
  MappedValues all;
  for (const auto& [value, has_rows] : arguments) {
    parameters.push_back({value.dtype(), part_of(value.shape(), has_rows ? 1 : 0)});
    all.push_back({materialize(builder, value), has_rows});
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

MappedValues batch_slice(const Batch& batch, const Node& node, const MappedValues& operands) {
  return {{slice(operands[0].value, joined({0}, node.extents), joined({1}, node.steps()),
                 batch.with_rows(node.shape)),
           true}};
}

MappedValues batch_along_axis(const Batch& batch, const Node& node, const MappedValues& operands) {
  Node wide = node;
  wide.attributes = AxisAttributes{node.axis() + 1};
  return emit_spread(batch, wide, operands);
}

MappedValues batch_reduce(const Batch& /*batch*/, const Node& node, const MappedValues& operands) {
  return {{reduce(operands[0].value, node.reduction, shifted(node.axes())), true}};
}

MappedValues batch_indexing(const Batch& batch, const Node& node, const MappedValues& operands) {
  const bool reads = node.op == Op::Index || node.op == Op::Gather;
  const Mapped& x = operands[0];
  const auto* general = std::get_if<IndexAttributes>(&node.attributes);
  const int rank = x.value.rank() - (x.has_rows ? 1 : 0);
  std::vector<int64_t> axes = general != nullptr ? general->axes : normalize_axes({}, rank);
  const int position = general != nullptr ? static_cast<int>(general->position) : 0;
  const MappedValues indices = part_of(operands, reads ? 1 : 2);
  const bool differ = std::ranges::any_of(indices, &Mapped::has_rows);
  Values arrays;
  for (const Mapped& array : indices) {
    const Mapped safe{batch.if_running(array, 0), array.has_rows};
    arrays.push_back(differ ? batch.spread(safe) : safe.value);
  }
  if (differ && reads && !x.has_rows) {
    return {{moveaxis(index(x.value, arrays, axes, position), position, 0), true}};
  }
  axes = shifted(axes);
  if (differ) {
    arrays.insert(arrays.begin(), iota(batch.builder, arrays[0].shape(), 0));
    axes.insert(axes.begin(), 0);
  }
  // Among the selected elements, the rows stand first, or else with the arrays' own axes.
  const int rows = differ ? position : 0, own = differ ? position : position + 1;
  if (reads) return {{moveaxis(index(x.value, arrays, axes, own), rows, 0), true}};
  const Value updates = moveaxis(batch.spread(operands[1]), 0, rows);
  return {{index_update(batch.spread(x), node.reduction, updates, arrays, axes, own), true}};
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
  return {{emit(batch.builder, node, {operands[0].value, holds}), operands[0].has_rows}};
}

MappedValues batch_size(const Batch& batch, const Node& node, const MappedValues& /*operands*/) {
  return {{batch.lengths.at(node.extents[0].symbol), true}};
}

}  // namespace kiln::ir
