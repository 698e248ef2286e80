#include "passes/decompose.h"

#include <algorithm>

#include "ir/functions/elementary.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "passes/forms/forms.h"
#include "passes/indexing.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::Op;

// Along any axis but the last, one thread runs along each row. So a GPU needs many short rows:
// blocks, and then their totals.
Values blocked_cumulative(const Node& node, const Value& x) {
  constexpr int64_t kBlock = cost::gpu::kScanBlock;
  Symbols& symbols = ir::symbols_of(x);
  const int axis = node.axis();
  const Extent n = x.shape()[axis], rows = symbols.product(ir::with_extent(x.shape(), axis, 1));
  if (node.device.is_host() || symbols.product(std::span(x.shape()).subspan(axis + 1)) == 1 ||
      symbols.estimate(n) < cost::gpu::kShortestBlockedScan ||
      symbols.estimate(rows) >= cost::gpu::kRowsToFillWithScans)
    return {};
  const auto identities = [&](Extent length) {
    return broadcast_to(ir::constant(x.graph(), identity_of(node.reduction, x.dtype())),
                        ir::with_extent(x.shape(), axis, length));
  };
  const Extent count = symbols.divide_up(n, kBlock);
  const Value padded =
      concatenate({x, identities(symbols.subtract(symbols.multiply(count, kBlock), n))}, axis);
  Shape shape = ir::with_extent(x.shape(), axis, kBlock);
  shape.insert(shape.begin() + axis, count);
  const Value blocks = reshape(padded, shape);
  const Value totals =
      ir::cumulative(ir::reduce(blocks, node.reduction, {axis + 1}), node.reduction, axis);
  const Value before = ir::slice_axis(concatenate({identities(1), totals}, axis), axis, 0, count);
  const Value whole = ir::combine(node.reduction, expand_dims(before, axis + 1),
                                  ir::cumulative(blocks, node.reduction, axis + 1));
  return {ir::slice_axis(reshape(whole, padded.shape()), axis, 0, n)};
}

// cuSOLVER can lose a NaN on its way, and leave finite factors.
Values lu_keeping_nan(const Node& node, const Value& a) {
  const Values factors = ir::emit_all(a.graph(), node, {a});
  return {where(any(isnan(a), {-2, -1}, true), ir::kNaN, factors[0]), factors[1]};
}

// Small arrays are written out, and OpenCL, which has no libraries, takes loops for the rest.
Values decompose_routine(const kiln::Graph& builder, const Node& node, const Values& operands,
                         bool is_in_loop) {
  const Value& a = operands[0];
  const Extent n = a.shape().back();
  const auto is_at_most = [&](int64_t limit) { return n.is_static() && n.factor <= limit; };
  const bool stays_in_loop = is_in_loop && is_at_most(cost::kLargestFactoredInLoop.on(node.device));
  const bool has_library = info(node.routine()).on(node.device.backend) && !stays_in_loop;
  Symbols& symbols = ir::symbols_of(a);
  const bool are_many =
      has_library && a.rank() > 2 &&
      symbols.estimate(symbols.product(std::span(a.shape()).first(a.rank() - 2))) >=
          cost::kFewestFactoredByColumns;
  switch (node.routine()) {
    case Routine::Matmul:
    case Routine::Fourier:
    case Routine::RealFourier:
    case Routine::InverseRealFourier:
    case Routine::Convolution:
    case Routine::ConvolutionInput:
    case Routine::ConvolutionFilter:
    case Routine::Eigh:
    case Routine::Svd:
    case Routine::Qr:
    case Routine::Eig:
    case Routine::Schur:
    case Routine::Qz:
    case Routine::ReorderSchur:
      break;
    case Routine::ArgSort:
      if (is_at_most(1)) return {builder.zeros(node.shape, DType::I64)};
      if (is_at_most(cost::kLongestCountingSort.on(node.device))) return {counting_sort(a)};
      break;
    case Routine::Sort:
      if (is_at_most(1)) return {a};
      if (is_at_most(cost::kLongestSortingNetwork)) return {sorting_network(a)};
      if (is_at_most(cost::kLongestCountingSort.on(node.device)))
        return {take_along_axis(a, counting_sort(a), -1)};
      break;
    case Routine::Lu:
      if (n == 0)
        return {a, builder.zeros(Shape(a.shape().begin(), a.shape().end() - 1), DType::I64)};
      if (is_at_most(stays_in_loop ? cost::kLargestUnrolledMatrix : cost::kLargestUnrolledLu))
        return unrolled_lu(a);
      if (are_many && is_at_most(cost::kLargestLuByColumns)) return lu_by_columns(a);
      if (!has_library) return looped_lu(a);
      break;
    case Routine::Cholesky:
      if (n == 0) return {a};
      if (is_at_most(cost::kLargestUnrolledMatrix)) return {unrolled_cholesky(a)};
      if (are_many && is_at_most(cost::kLargestFactoredByColumns)) return {cholesky_by_columns(a)};
      if (!has_library) return {looped_cholesky(a)};
      break;
    case Routine::TriangularSolve: {
      const auto& flags = node.as<ir::RoutineAttributes>().flags;
      const Value& b = operands[1];
      if (n == 0) return {b};
      if (is_at_most(cost::kLargestUnrolledMatrix))
        return {unrolled_solve(a, b, flags[0], flags[1])};
      if (are_many && is_at_most(cost::kLargestFactoredByColumns)) {
        const Extent sides = b.shape().back();
        if (sides == 1 || sides == 2) return {solve_by_columns(a, b, flags[0], flags[1])};
        if (is_at_most(cost::kLargestLuByColumns))
          return {unrolled_solve(a, b, flags[0], flags[1])};
      }
      if (!has_library) return {looped_solve(a, b, flags[0], flags[1])};
      break;
    }
  }
  return {};
}

// Small factorisations in a loop's body, which would keep it from running as one kernel.
Values factor_in_loop(const kiln::Graph& builder, Node loop, const Values& operands) {
  const auto rule = [](const kiln::Graph& inner, const Node& node, const Values& given) {
    return node.op == Op::Routine ? decompose_routine(inner, node, given, true)
                                  : indexing_rule(inner, node, given);
  };
  loop.bodies = {std::make_shared<ir::Graph>(ir::rewrite(*loop.bodies[0], rule))};
  return ir::emit_all(builder, std::move(loop), operands);
}

}  // namespace

ir::Graph decompose(const ir::Graph& graph) {
  bool is_done = false;  // Whether this node is the one that a rule has just put in its place.
  return ir::rewrite(
      graph, [&](const kiln::Graph& builder, const Node& node, const Values& operands) -> Values {
        if (node.op == Op::Cumulative) return blocked_cumulative(node, operands[0]);
        if (node.op == Op::Determinant) return {ir::LuFactors(operands[0]).determinant()};
        const auto is_routine = [](const Node& inner) { return inner.op == Op::Routine; };
        if (node.op == Op::Loop && !is_done && node.bodies[0]->has(is_routine)) {
          const ir::Override done(is_done, true);
          return factor_in_loop(builder, node, operands);
        }
        if (node.op != Op::Routine) return indexing_rule(builder, node, operands);
        Values results = decompose_routine(builder, node, operands, false);
        if (!results.empty() || !node.is(Routine::Lu) || node.device.is_host() || is_done) {
          return results;
        }
        const ir::Override done(is_done, true);
        return lu_keeping_nan(node, operands[0]);
      });
}

}  // namespace kiln::passes
