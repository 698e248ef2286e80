// Gathers and scatters, and the checks of their indices.
#include <algorithm>
#include <string>

#include "ir/kernel/cost.h"
#include "ir/ramps.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::BufferId;
using ir::Expr;
using ir::Node;
using ir::Reduction;
using Kind = ir::Expression::Kind;

std::vector<Expr> Lowering::checked_index(const Node& node, size_t first, const Shape& domain) {
  const Shape& shape = graph_[node.operands[0]].shape;
  std::vector<Expr> index;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string where = "axis " + std::to_string(node.axes()[axis]) + " with size {size}";
    const ir::NodeId array = node.operands[first + axis];
    const int check =
        ir::is_within(graph_, array, shape[axis])
            ? -1
            : check_number({ErrorKind::Index, "index {value} is out of bounds for " + where,
                            shape[axis], node.origin});
    index.push_back(expressions_.checked(elements_[array], shape[axis], check));
    if (check < 0 || shape[axis].is_static() || index.back()->kind != Kind::Checked) continue;
    // A bad index is replaced by 0, which an empty axis does not have.
    require({shape[axis],
             program_.symbols.product(domain),
             {ErrorKind::Index, "cannot index " + where, shape[axis], node.origin}},
            device_index_of(node));
  }
  return index;
}

// The index, from a small array of positions that are known to be in range.
Expr Lowering::checked_once(Expr index, const Node& node, Extent size) {
  if (!index->depends_on(ir::kCanFail)) return index;
  Shape shape = node.shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!index->depends_on(ir::bit(axis))) shape[axis] = 1;
  }
  const DType dtype = program_.symbols.at_most(size, INT32_MAX) ? DType::I32 : DType::I64;
  const Expr position = expressions_.cast(expressions_.from_index(index), dtype);
  return expressions_.checked(compute(dtype, shape, device_index_of(node), position), size, -1);
}

Expr Lowering::gather(const Node& node, ir::NodeId id) {
  if (is_empty(node.shape)) return expressions_.identity(Reduction::Sum, node.dtype);
  std::vector<Expr> index = checked_index(node, 1, node.shape);
  // Whole rows are read as fast where they lie as from a copy, and a small table stays in the
  // cache.
  const Shape& table = graph_[node.operands[0]].shape;
  const auto size = [&](const Shape& shape) {
    return program_.estimate(program_.symbols.product(shape));
  };
  const ir::Dependence along =
      node.shape.empty() ? 0 : ir::bit(static_cast<int>(node.shape.size()) - 1);
  if (users_[id].size() > 1 && along != 0 && !index.empty() && index.back()->dependence == along &&
      node.shape.back().factor >= cost::kShortestGatheredRow &&
      std::ranges::all_of(node.shape, &Extent::is_static) && size(node.shape) >= 2 * size(table) &&
      std::none_of(index.begin(), index.end() - 1,
                   [&](Expr entry) { return entry->depends_on(along); })) {
    for (size_t axis = 0; axis < index.size(); ++axis)
      index[axis] = checked_once(index[axis], node, table[axis]);
    return at(elements_[node.operands[0]], index);
  }
  const Expr value = expressions_.guarded(at(elements_[node.operands[0]], index), index);
  if (!value->depends_on(ir::kIndirect | ir::kCanFail)) return value;
  return compute(node.dtype, node.shape, device_index_of(node), value);
}

Expr Lowering::scatter(const Node& node, ir::NodeId id) {
  const Shape& domain = graph_[node.operands[1]].shape;
  if (is_empty(domain)) return elements_[node.operands[0]];
  const int device_index = device_index_of(node);
  const BufferId owned = owned_buffer(elements_[node.operands[0]], node.shape);
  const auto is_narrow = [&] {  // GPUs have no atomics narrower than a word.
    return !node.device.is_host() && size_of(node.dtype) < 4;
  };
  const auto may_collide = [&](std::span<const Expr> index) {
    return node.reduction != Reduction::Assign && !is_injective(index, expressions_.axes(domain));
  };
  const bool is_in_place = owned >= 0 && is_small_part(domain, owned) &&
                           !(is_narrow() && may_collide(checked_index(node, 2, domain))) &&
                           take(owned, id, {0});
  const Expr base = elements_[node.operands[0]];
  std::vector<Expr> index = checked_index(node, 2, domain);
  const bool collides = may_collide(index);
  if (is_in_place && program_.buffers[owned].kind == ir::Buffer::Kind::Input) {
    // The checks come before the state is touched.
    for (size_t axis = 0; axis < index.size(); ++axis) {
      if (!index[axis]->depends_on(ir::kCanFail)) continue;
      const Expr position =
          compute(DType::I64, domain, device_index, expressions_.from_index(index[axis]));
      index[axis] = expressions_.checked(position, node.shape[axis], -1);
    }
  }
  Operation update{.device_index = device_index,
                   .domain = domain,
                   .value = expressions_.guarded(elements_[node.operands[1]], index),
                   .overwrites = true};
  DType dtype = node.dtype;
  if (collides) {
    update.kind = Operation::Kind::Scatter;
    update.reduction = node.reduction;
    if (is_narrow()) dtype = is_signed(dtype) ? DType::I32 : DType::U32;
    update.value = expressions_.cast(update.value, dtype);
  } else if (node.reduction != Reduction::Assign) {
    update.value = expressions_.combine(node.reduction, at(base, index), update.value);
    if (is_in_place) update.value = compute(dtype, domain, device_index, update.value);
  }
  const Expr result =
      is_in_place ? base : compute(dtype, node.shape, device_index, expressions_.cast(base, dtype));
  update.destination = program_.load(result->buffer(), index);
  if (is_in_place) begin_update(owned);
  emit(std::move(update));
  if (is_in_place) begin_block();
  if (dtype != node.dtype)
    return compute(node.dtype, node.shape, device_index, expressions_.cast(result, node.dtype));
  own(result);
  return result;
}

}  // namespace kiln::passes
