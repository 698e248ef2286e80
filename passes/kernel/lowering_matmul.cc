// Linear algebra: small and thin products become loops that fuse, and the rest library calls.
#include <algorithm>

#include "ir/kernel/sweep_cost.h"
#include "ir/ops/table.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using ir::Node;

// Whether plain loops match a library's blocked product: there is little to reuse, or little to do.
bool prefers_loops(const Node& node, int64_t batch, int64_t m, int64_t k, int64_t n) {
  const bool on_host = node.device.is_host();
  if (on_host && !is_float(node.dtype)) return true;
  if (std::min({m, k, n}) <= 1 || k <= cost::kLongestThinInnerAxis) return true;
  const double each = static_cast<double>(m) * static_cast<double>(k) * static_cast<double>(n);
  const int64_t middle = std::clamp(k, std::min(m, n), std::max(m, n));
  if (middle <= cost::kLongestThinMiddleAxis) return true;
  // Many small matrices suit a sweep.
  const bool has_tiles =
      std::min(m, n) >= cost::sweep::kShortestSide &&
      each * static_cast<double>(batch) >= static_cast<double>(cost::sweep::kLeastWork.cpu);
  const double work = on_host && !has_tiles ? each : each * static_cast<double>(batch);
  return work <= static_cast<double>(cost::kLargestLoopedProduct.on(node.device));
}

}  // namespace

Expr Lowering::matmul(const Node& node) {
  const size_t rank = node.shape.size();
  const Extent batch = program_.symbols.product(std::span(node.shape).first(rank - 2));
  const Extent m = node.shape[rank - 2];
  const Extent n = node.shape[rank - 1];
  const Extent k = graph_[node.operands[0]].shape[rank - 1];
  const auto estimate = [&](Extent extent) { return program_.estimate(extent); };
  const bool is_forced =
      shared_.are_products_large && std::min({estimate(m), estimate(k), estimate(n)}) > 1;
  if (batch == 0 ||
      (!is_forced && prefers_loops(node, estimate(batch), estimate(m), estimate(k), estimate(n))))
    return inline_matmul(node);
  const Matrix a = matrix(node.operands[0]);
  const Matrix b = matrix(node.operands[1]);
  const ir::BufferId c = temporary(node.dtype, node.shape, device_index_of(node));
  emit(ir::Call{.kind = ir::Call::Kind::Routine,
                .routine = Routine::Matmul,
                .device_index = device_index_of(node),
                .reads = {a.buffer, b.buffer},
                .writes = {c},
                .sizes = {batch, m, n, k},
                .flags = {a.transposed, b.transposed, a.shared, b.shared}});
  Operation product = product_of(node);
  std::vector<Expr> kept = expressions_.axes(product.domain);
  kept.erase(kept.end() - 2);
  product.destination = program_.load(c, std::move(kept));
  std::get<Opaque>(blocks_.back().items.back()).product = std::move(product);
  return whole(c);
}

// The sum over k of a[..., i, k] * b[..., k, j], on the domain [..., i, k, j], with no destination.
Operation Lowering::product_of(const Node& node) {
  const int rank = static_cast<int>(node.shape.size());
  Shape domain = graph_[node.operands[0]].shape;
  domain.push_back(node.shape.back());
  std::vector<Expr> index = expressions_.axes(domain);
  index.erase(index.begin() + rank - 2);
  const DType wide = computes_in(node.dtype);
  const Expr left = expressions_.cast(elements_[node.operands[0]], wide);
  const Expr right = expressions_.cast(at(elements_[node.operands[1]], index), wide);
  return {.kind = Operation::Kind::Reduce,
          .device_index = device_index_of(node),
          .domain = std::move(domain),
          .value = expressions_.apply(ir::Function::Multiply, wide, {left, right}),
          .reduction = ir::Reduction::Sum,
          .reduced = ir::bit(rank - 1)};
}

Expr Lowering::inline_matmul(const Node& node) {
  const Operation product = product_of(node);
  Node total = node;
  total.dtype = product.value->dtype;
  const Expr sum = reduce(total, product.domain, product.value, product.reduced, product.reduction);
  if (total.dtype == node.dtype) return sum;
  return compute(node.dtype, node.shape, device_index_of(node), expressions_.cast(sum, node.dtype));
}

// The library reads a transposed or broadcast operand where it lies.
Lowering::Matrix Lowering::matrix(ir::NodeId id) {
  for (const bool shared : {false, true}) {
    for (const bool transposed : {false, true}) {
      Shape shape = graph_[id].shape;
      std::vector<Expr> index = expressions_.axes(shape);
      if (transposed) {
        std::iter_swap(shape.end() - 2, shape.end() - 1);
        std::iter_swap(index.end() - 2, index.end() - 1);
      }
      if (shared) {
        shape.erase(shape.begin(), shape.end() - 2);
        index.erase(index.begin(), index.end() - 2);
      }
      if (is_laid_out(elements_[id], index, shape)) {
        return {elements_[id]->buffer(), transposed, shared};
      }
    }
  }
  return {in_memory(id)};
}

std::vector<Expr> Lowering::library_call(const Node& node) {
  const int device_index = device_index_of(node);
  const auto& [routine, flags] = node.as<ir::RoutineAttributes>();
  const RoutineInfo row = info(routine);
  ir::Call call{.kind = ir::Call::Kind::Routine, .routine = routine, .device_index = device_index};
  for (const ir::NodeId operand : node.operands) call.reads.push_back(in_memory(operand));
  for (size_t i = 0; i < row.result_count(); ++i) {
    const ir::Type type = ir::info(node.op).results->type(graph_, node, i);
    call.writes.push_back(temporary(type.dtype, type.shape, device_index));
  }
  call.sizes = ir::routine_sizes(graph_, node);
  call.sizes.insert(call.sizes.begin(), program_.symbols.product(ir::routine_batch(graph_, node)));
  call.flags.assign(flags.begin(), flags.begin() + row.flag_count());
  std::vector<Expr> results;
  results.reserve(call.writes.size());
  for (const ir::BufferId buffer : call.writes) results.push_back(whole(buffer));
  emit(std::move(call));
  return results;
}

}  // namespace kiln::passes
