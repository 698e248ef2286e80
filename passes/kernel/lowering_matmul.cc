// Linear algebra: small and thin products become loops that fuse, and the rest library calls.
#include <algorithm>

#include "passes/kernel/lowering.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using ir::Node;
using ir::Op;

// Whether loops do as well as a blocked routine: there is little to reuse, or little to do.
bool prefers_loops(const Node& node, int64_t batch, int64_t m, int64_t k, int64_t n) {
  const bool on_host = node.device.is_host();
  if (on_host && !is_float(node.dtype)) return true;
  if (std::min({m, k, n}) <= 1 || k <= 4) return true;
  const double each = static_cast<double>(m) * static_cast<double>(k) * static_cast<double>(n);
  const int64_t middle = std::clamp(k, std::min(m, n), std::max(m, n));
  if (middle <= 8) return true;
  return on_host ? each <= 16 * 16 * 16 : each * static_cast<double>(batch) <= (1 << 23);
}

}  // namespace

Expr Lowering::matmul(const Node& node) {
  const size_t rank = node.shape.size();
  const Extent batch = program_.symbols.product(std::span(node.shape).first(rank - 2));
  const Extent m = node.shape[rank - 2];
  const Extent n = node.shape[rank - 1];
  const Extent k = graph_[node.operands[0]].shape[rank - 1];
  using ir::estimate;
  if (batch == 0 || prefers_loops(node, estimate(batch), estimate(m), estimate(k), estimate(n))) {
    return inline_matmul(node);
  }
  const Matrix a = matrix(node.operands[0]);
  const Matrix b = matrix(node.operands[1]);
  const ir::BufferId c = temporary(node.dtype, node.shape, unit_of(node));
  emit(ir::Call{.op = Op::Matmul,
                .unit = unit_of(node),
                .reads = {a.buffer, b.buffer},
                .writes = {c},
                .sizes = {batch, m, n, k},
                .flags = {a.transposed, b.transposed, a.shared, b.shared}});
  return whole(c);
}

// The sum over k of a[..., i, k] * b[..., k, j], on the domain [..., i, k, j].
Expr Lowering::inline_matmul(const Node& node) {
  const int rank = static_cast<int>(node.shape.size());
  Shape domain = graph_[node.operands[0]].shape;
  domain.push_back(node.shape.back());
  std::vector<Expr> index = expressions_.axes(domain);
  index.erase(index.begin() + rank - 2);
  const Expr product =
      expressions_.apply(ir::Function::Multiply, node.dtype,
                         {elements_[node.operands[0]], at(elements_[node.operands[1]], index)});
  return reduce(node, domain, product, ir::bit(rank - 1), ir::Reduction::Sum);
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
  const int unit = unit_of(node);
  const Shape& shape = graph_[node.operands.back()].shape;
  ir::Call call{.op = node.op, .unit = unit};
  for (const ir::NodeId operand : node.operands) call.reads.push_back(in_memory(operand));
  const DType dtype = node.op == Op::ArgSort ? DType::I64 : graph_[node.operands[0]].dtype;
  call.writes = {temporary(dtype, shape, unit)};
  if (node.op != Op::Transfer) {
    const size_t batch_rank = shape.size() - (node.op == Op::ArgSort ? 1 : 2);
    call.sizes = {program_.symbols.product(std::span(shape).first(batch_rank)), shape[batch_rank]};
  }
  if (node.op == Op::TriangularSolve) {
    call.sizes.push_back(shape.back());
    const auto [lower, unit_diagonal] = node.as<ir::SolveAttributes>();
    call.flags = {static_cast<int>(lower), static_cast<int>(unit_diagonal)};
  }
  if (node.op == Op::Lu) {
    call.writes.push_back(temporary(DType::I64, Shape(shape.begin(), shape.end() - 1), unit));
  }
  if (node.op == Op::ArgSort && !node.device.is_host() &&
      !(shape.back().is_static() && shape.back().factor <= ir::kLongestSortedTile)) {
    const DType key = ir::sort_key_of(graph_[node.operands[0]].dtype);
    for (const DType spare : {key, dtype, key})
      call.writes.push_back(temporary(spare, shape, unit));
  }
  std::vector<Expr> results;
  results.reserve(call.writes.size());
  for (const ir::BufferId buffer : call.writes) results.push_back(whole(buffer));
  emit(std::move(call));
  return results;
}

}  // namespace kiln::passes
