// The rules of vmap for slices, and for reading and updating by integer arrays.
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/transforms/batch.h"

namespace kiln::ir {
namespace {

class Indexing {
 public:
  Indexing(const Batch& batch, Mapped x, const MappedValues& indices, std::vector<int64_t> axes,
           int position)
      : batch_(batch), x_(std::move(x)), axes_(std::move(axes)), position_(position) {
    const Shape& shape = indices[0].shape;
    unpadded_ = batch.unpadded(shape, normalize_axes({}, static_cast<int>(shape.size())));
    MappedValues safe = indices;
    for (size_t i = 0; i < safe.size(); ++i) {
      if (is_within(safe[i].value, x_.value.shape()[axes_[i] + (x_.has_rows ? 1 : 0)])) continue;
      if (unpadded_.defined()) safe[i] = {where(unpadded_, safe[i].value, 0), true};
      safe[i].value = batch.if_running(safe[i], 0);
    }
    differ_ = std::ranges::any_of(safe, &Mapped::has_rows);
    for (const Mapped& array : safe) arrays_.push_back(differ_ ? batch.spread(array) : array.value);
  }

  Mapped read() {
    if (!x_.has_rows) {
      const Value selected = index(x_.value, arrays_, axes_, position_);
      return {differ_ ? moveaxis(selected, position_, 0) : selected, differ_};
    }
    const int rows = include_rows();
    return {moveaxis(index(x_.value, arrays_, axes_, position_), rows, 0), true};
  }

  Mapped update(Reduction reduction, const Mapped& given) {
    const bool is_shared = x_.shared >= 0;
    Value updates = batch_.spread(given);
    const Value counts = which_count(updates.rank());
    if (counts.defined() && reduction != Reduction::Assign)
      updates = where(counts, updates, neutral(batch_.builder, reduction, updates.dtype()));
    const Value x = is_shared ? x_.value : batch_.spread(x_);
    const int rows = is_shared ? position_ : include_rows();
    if (counts.defined() && reduction == Reduction::Assign) {
      // The others store what is there, which is harmless if no two meet.
      if (!are_distinct(arrays_) || (is_shared && !differ_)) throw Ragged();
      updates = where(counts, updates, moveaxis(index(x, arrays_, axes_, position_), rows, 0));
    }
    if (is_shared && !differ_ && reduction == Reduction::Assign) throw Ragged();
    updates = is_shared && !differ_ ? reduce(updates, reduction, {0}) : moveaxis(updates, 0, rows);
    return {index_update(x, reduction, updates, arrays_, axes_, position_), !is_shared, x_.shared};
  }

 private:
  // For an array that has rows. Among the selected elements they stand first, or else with the
  // arrays' own axes: gives where.
  int include_rows() {
    for (int64_t& axis : axes_) ++axis;
    if (!differ_) return ++position_, 0;
    arrays_.insert(arrays_.begin(), iota(batch_.builder, arrays_[0].shape(), 0));
    axes_.insert(axes_.begin(), 0);
    return position_;
  }

  // Of updates of that rank, with their rows first. Undefined if all do.
  Value which_count(int rank) const {
    const auto aligned = [&](const Value& mask) {
      Shape shape = mask.shape();
      shape.insert(shape.begin() + 1, position_, 1);
      shape.resize(rank, 1);
      return reshape(mask, shape);
    };
    Value inside = unpadded_.defined() ? aligned(unpadded_) : Value();
    if (x_.shared < 0 || !batch_.running.defined()) return inside;
    return inside.defined() ? inside & aligned(batch_.running) : aligned(batch_.running);
  }

  const Batch& batch_;
  Mapped x_;
  Values arrays_;
  std::vector<int64_t> axes_;
  int position_;
  Value unpadded_;
  bool differ_ = false;  // Whether the arrays have rows.
};

}  // namespace

MappedValues batch_slice(const Batch& batch, const Node& node, const MappedValues& operands) {
  Shape shape, starts;
  for (const Extent extent : node.shape) shape.push_back(batch.padded(extent));
  const auto differs = [&](Extent extent) { return batch.differs(extent); };
  if (std::ranges::none_of(joined(node.shape, node.extents), differs)) {
    for (const Extent extent : node.extents) starts.push_back(batch.padded(extent));
    return {{slice(operands[0].value, joined({0}, starts), joined({1}, node.steps()),
                   batch.with_rows(shape)),
             true}};
  }
  MappedValues arrays;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Value start =
        reshape(batch.of_each_row(node.extents[axis]), batch.with_rows(Shape(shape.size(), 1)));
    arrays.push_back(
        {start + iota(batch.builder, shape, axis) * node.steps()[axis], true, -1, node.shape});
  }
  const int rank = static_cast<int>(shape.size());
  return {Indexing(batch, operands[0], arrays, normalize_axes({}, rank), 0).read()};
}

MappedValues batch_indexing(const Batch& batch, const Node& node, const MappedValues& operands) {
  const bool reads = node.op == Op::Index || node.op == Op::Gather;
  const auto* general = std::get_if<IndexAttributes>(&node.attributes);
  Indexing indexing(batch, operands[0], part_of(operands, reads ? 1 : 2), indexed_axes(node),
                    general != nullptr ? static_cast<int>(general->position) : 0);
  return {reads ? indexing.read() : indexing.update(node.reduction, operands[1])};
}

}  // namespace kiln::ir
