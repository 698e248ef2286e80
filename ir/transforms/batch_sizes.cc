// Sizes that differ from row to row under vmap. Arrays are padded, and what reads them is masked.
#include "base/variables.h"
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/scope.h"
#include "ir/transforms/batch.h"

namespace kiln::ir {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, Extent(1));
  return shape;
}

Extent with_new_names(const Batch& batch, Extent extent) {
  Symbols& symbols = symbols_of(batch.builder);
  return batch.renamed.empty() ? extent : Substitution(symbols, symbols, batch.renamed)(extent);
}

std::optional<Extent> bound_for_all(const Batch& batch, Extent extent) {
  const std::optional<Extent> most = highest(symbols_of(batch.builder), extent,
                                             [&](int id) { return batch.lengths.contains(id); });
  return most ? std::optional(with_new_names(batch, *most)) : most;
}

Value factor_of_each_row(const Batch& batch, int factor) {
  const Symbol symbol = symbols_of(batch.builder).all()[factor];
  if (symbol.kind == Symbol::Kind::Variable) return batch.lengths.at(factor);
  const Value left = batch.of_each_row(symbol.left), right = batch.of_each_row(symbol.right);
  return symbol.kind == Symbol::Kind::Maximum ? maximum(left, right) : floor_divide(left, right);
}

// Whether the op leaves the padding of an axis apart from its elements, once that is masked.
bool tolerates_padding(const Batch& batch, const Graph& graph, const Node& node) {
  const auto differs_on = [&](size_t operand, int64_t axis) {
    return batch.differs(graph[node.operands[operand]].shape[axis]);
  };
  if (node.op == Op::Reshape)
    return without_ones(node.shape) == without_ones(graph[node.operands[0]].shape);
  if (node.op == Op::Concatenate) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (differs_on(i, node.axis())) return false;
    }
    return true;
  }
  if (node.op == Op::Index || node.op == Op::IndexUpdate || node.op == Op::Gather ||
      node.op == Op::Scatter) {
    const auto is_ragged = [&](int64_t axis) { return differs_on(0, axis); };
    return std::ranges::none_of(indexed_axes(node), is_ragged) || !may_fail(graph, node);
  }
  return node.op != Op::Routine && node.op != Op::Determinant && node.op != Op::Custom;
}

}  // namespace

Ragged::Ragged()
    : Error(ErrorKind::Value,
            "under vmap, this array's size cannot differ from row to row: in place of x[mask] use "
            "where, and in place of x[i:i + 3] write x[i + arange(3)]") {}

bool Batch::differs(Extent extent) const {
  return std::ranges::any_of(symbols_of(builder).variables(extent),
                             [&](int variable) { return lengths.contains(variable); });
}

bool Batch::follows_data(Extent extent) const {
  return std::ranges::any_of(symbols_of(builder).variables(extent), [&](int variable) {
    return lengths.contains(variable) && !ramp_of(lengths.at(variable));
  });
}

Value Batch::of_each_row(Extent extent) const {
  Symbols& symbols = symbols_of(builder);
  Extent common = 0;
  Value sum;
  for (const auto& [factors, coefficient] : symbols.polynomial(extent)) {
    Extent scale = coefficient;
    Value term;
    for (const int factor : factors) {
      if (!differs(Extent::of_symbol(factor))) {
        scale = symbols.multiply(scale, with_new_names(*this, Extent::of_symbol(factor)));
        continue;
      }
      const Value own = factor_of_each_row(*this, factor);
      term = term.defined() ? term * own : own;
    }
    if (!term.defined()) {
      common = symbols.add(common, scale);
      continue;
    }
    if (scale != 1) term = term * builder.size(scale);
    sum = sum.defined() ? sum + term : term;
  }
  if (!sum.defined()) return builder.full({size}, builder.size(common));
  return common == 0 ? sum : sum + builder.size(common);
}

Extent Batch::padded(Extent extent) const {
  if (!differs(extent)) return with_new_names(*this, extent);
  if (const auto known = paddings.find(extent); known != paddings.end()) return known->second;
  std::optional<Extent> most = bound_for_all(*this, extent);
  if (most) most = symbols_of(builder).maximum(*most, 0);
  if (most && !follows_data(extent)) return paddings[extent] = *most;
  const Value largest = largest_size(if_running({of_each_row(extent), true}, 0));
  return paddings[extent] = ir::measure(largest, most);
}

void Batch::require_padding(Extent extent) const {
  if (is_loop && follows_data(extent)) throw Ragged();
}

Value Batch::unpadded(const Shape& shape, const std::vector<int64_t>& axes) const {
  Value mask;
  for (const int64_t axis : axes) {
    if (!differs(shape[axis])) continue;
    const Shape ones(shape.size() + 1, 1);
    const int own = static_cast<int>(axis) + 1;
    const Value is_inside = iota(builder, with_extent(ones, own, padded(shape[axis])), own) <
                            reshape(of_each_row(shape[axis]), with_extent(ones, 0, size));
    mask = mask.defined() ? mask & is_inside : is_inside;
  }
  return mask;
}

Mapped Batch::measure(const Node& node, const Mapped& size) {
  const int variable = node.extents[0].symbol;
  if (size.has_rows) {
    lengths[variable] = ramp_of(size.value) ? size.value : if_running(size, 0);
    return size;
  }
  Node own = node;
  const Extent before = node.extents.back();
  if (const auto most = bound_for_all(*this, before); node.extents.size() > 1 && most != before) {
    own.extents = {renamed[variable] = symbols_of(builder).variable(most)};
    if (most) own.extents.push_back(*most);
  }
  return {emit(builder, own, {size.value})};
}

void Batch::hide_padding(const Graph& graph, const Node& node, MappedValues& operands) const {
  if (lengths.empty()) return;
  Shape own = node.shape;
  for (const Mapped& operand : operands) own = joined(own, operand.shape);
  if (node.op == Op::Custom) own = joined(own, node.extents);
  if (std::ranges::none_of(own, [&](Extent extent) { return differs(extent); })) return;
  if (!tolerates_padding(*this, graph, node)) throw Ragged();
  // A loop that counts by an Iota need not pad it.
  for (const Extent extent : node.op == Op::Iota || node.op == Op::Loop ? Shape() : own)
    require_padding(extent);
  const auto hide = [&](Mapped& x, const std::vector<int64_t>& axes, Reduction reduction) {
    const Value mask = unpadded(x.shape, axes);
    if (!mask.defined()) return;
    x = {where(mask, x.value, neutral(builder, reduction, x.value.dtype())), true, -1, x.shape};
  };
  const int64_t rank = std::ssize(node.shape);
  if (node.op == Op::Reduce) hide(operands[0], node.axes(), node.reduction);
  const auto hide_all = [&](Mapped& x, Reduction reduction) {
    hide(x, normalize_axes({}, static_cast<int>(x.shape.size())), reduction);
  };
  if (node.op == Op::Check) hide_all(operands[1], Reduction::Minimum);
  if (node.op == Op::Loop && node.loop().kind == LoopKind::While)
    hide_all(operands[0], Reduction::Maximum);
  if (node.op != Op::Matmul) return;
  hide(operands[0], {rank - 1}, Reduction::Sum);
  hide(operands[1], {rank - 2}, Reduction::Sum);
}

}  // namespace kiln::ir
