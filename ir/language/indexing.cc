// NumPy's indexing. Every index is one slice, one Index node for the arrays, and a reshape that
// adds the new axes and drops those of plain integers. A slice that moves from trip to trip, or
// stands beside a position that does, becomes index arrays too, so that updating it costs no more
// than its own size.
#include <algorithm>

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/ramps.h"
#include "ir/scope.h"
#include "ir/verify.h"

namespace kiln {
namespace {

using ir::Reduction;

const Value* as_mask(const Index::Item& item) {
  const Value* value = std::get_if<Value>(&item);
  return value && value->dtype() == DType::Bool ? value : nullptr;
}

int axes_taken(const Index::Item& item) {
  if (const Value* mask = as_mask(item)) return mask->rank();
  return std::holds_alternative<Value>(item) || std::holds_alternative<Slice>(item) ? 1 : 0;
}

// Python's rule for a bound of a slice, plus `shift`, kept from 0 to the length of the axis.
Extent slice_bound(const Graph& graph, const Value& bound, Extent length, int shift) {
  if (!is_integer(bound.dtype()) || bound.rank() > 0) {
    fail(ErrorKind::Type, "a slice needs integer scalars, not {}", ir::describe(bound));
  }
  Symbols& symbols = ir::symbols_of(graph);
  const std::optional<Extent> known = bound.as_extent();
  if (!known) {
    const Value n = graph.size(length), wide = clip(bound, {}, kMaxElements).astype(DType::I64);
    return ir::measure(clip(where(wide < 0, wide + n, wide) + shift, 0, n), length);
  }
  Extent position = *known;
  if (position.is_static())
    position = std::clamp(position.factor, -2 * kMaxElements, 2 * kMaxElements);
  if (symbols.at_most(position, -1)) {
    return symbols.maximum(symbols.add(symbols.add(position, length), shift), 0);
  }
  // A bound such as n - 1 is negative only when there is nothing to wrap around to.
  if (!symbols.at_most(symbols.add(length, shift - 2), position)) {
    const Extent is_negative =
        symbols.minimum(symbols.maximum(symbols.multiply(position, -1), 0), 1);
    position = symbols.add(position, symbols.multiply(is_negative, length));
  }
  return symbols.minimum(symbols.maximum(symbols.add(position, shift), 0), length);
}

void check_constant_indices(const Value& indices, int axis, Extent length) {
  const auto check_one = [&](ir::Scalar index) {
    if (index.exact() >= -length.factor && index.exact() < length.factor) return;
    fail(ErrorKind::Index, "index {} is out of range for axis {} of size {}", index.exact(), axis,
         length.factor);
  };
  if (!length.is_static() || std::ranges::count(indices.shape(), 0) > 0) return;
  const ir::Node* node = ir::node_of(indices);
  if (node && node->op == ir::Op::Constant) {
    for (size_t i = 0; i < node->bytes->size() / size_of(node->dtype); ++i) {
      check_one(ir::Scalar::load(node->dtype, *node->bytes, i));
    }
  } else if (const auto scalar = ir::uniform_value(indices); scalar && indices.rank() == 0) {
    check_one(*scalar);
  }
}

// If `next` is `old` combined with something, as after `x[i] += y`: how, and with what.
std::pair<Reduction, Value> change_from(const Value& old, const Value& next) {
  using ir::Function;
  const bool is_exact = !is_inexact(old.dtype());
  for (size_t side = 0; side < 2 && ir::is(next, ir::Op::Pointwise); ++side) {
    if (ir::node_of(next)->operands.size() != 2 || !ir::same(ir::operand_of(next, side), old))
      continue;
    const Value other = ir::operand_of(next, 1 - side);
    if (ir::is(next, Function::Add)) return {Reduction::Sum, other};
    if (ir::is(next, Function::Subtract) && side == 0) return {Reduction::Sum, -other};
    if (ir::is(next, Function::Maximum) && is_exact) return {Reduction::Maximum, other};
    if (ir::is(next, Function::Minimum) && is_exact) return {Reduction::Minimum, other};
  }
  return {};
}

class Selection {
 public:
  Selection(const Value& x, const Index& index);
  Value read() const;
  Value update(Reduction reduction, const Value& updates) const;

 private:
  void add_axis(Extent length, Extent start, Extent count, int64_t step = 1);
  void add_slice(const Slice& slice, Extent length);
  void add_array(const Value& array, Extent length);
  void add_integers(const Value& indices, int axis);
  void add_mask(Value mask, int axis);
  bool moves(Extent extent) const;
  void slices_to_arrays();
  Value basic() const { return ir::slice(reshape(x_, expanded_), starts_, steps_, sliced_); }
  Value selected() const {
    return arrays_.empty() ? basic() : ir::index(basic(), arrays_, array_axes_, position_);
  }

  Value x_;
  Graph graph_;
  Symbols& symbols_;
  Shape expanded_;  // That of x, with an axis for each mask that is a scalar.
  Shape starts_, sliced_;
  std::vector<int64_t> steps_;
  Values arrays_;
  std::vector<int64_t> array_axes_;
  int position_ = 0;  // Of the arrays' own axes in `selected`.
  Shape result_;
};

Selection::Selection(const Value& x, const Index& index)
    : x_(x), graph_(x.graph()), symbols_(ir::symbols_of(x)) {
  int taken = 0, ellipses = 0;
  for (const Index::Item& item : index.items) {
    taken += axes_taken(item);
    ellipses += std::holds_alternative<Ellipsis>(item) ? 1 : 0;
  }
  if (ellipses > 1) fail(ErrorKind::Index, "an index may have only one ellipsis");
  if (taken > x.rank())
    fail(ErrorKind::Index, "{} has too few axes for {} indices", ir::describe(x), taken);
  std::vector<Index::Item> items = index.items;
  if (ellipses == 0) items.emplace_back(ellipsis);

  int axis = 0, result_position = 0;
  int runs = 0;  // Of integers and arrays that stand side by side.
  for (size_t i = 0; i < items.size(); axis += axes_taken(items[i++])) {
    if (const Value* value = std::get_if<Value>(&items[i])) {
      if (i == 0 || !std::holds_alternative<Value>(items[i - 1])) {
        position_ = ++runs == 1 ? static_cast<int>(sliced_.size()) : 0;
        result_position = runs == 1 ? static_cast<int>(result_.size()) : 0;
      }
      as_mask(items[i]) ? add_mask(*value, axis) : add_integers(*value, axis);
    } else if (const Slice* slice = std::get_if<Slice>(&items[i])) {
      add_slice(*slice, x.shape()[axis]);
    } else if (std::holds_alternative<NewAxis>(items[i])) {
      result_.push_back(1);
    } else {
      for (int rest = x.rank() - taken; rest > 0; --rest) add_slice({}, x.shape()[axis++]);
    }
  }
  if (!arrays_.empty()) {
    arrays_ = broadcast_arrays(arrays_);
    result_.insert(result_.begin() + result_position, arrays_[0].shape().begin(),
                   arrays_[0].shape().end());
  }
  const auto is_moving = [&](Extent extent) { return moves(extent); };
  if (arrays_.empty() ? std::ranges::any_of(ir::joined(starts_, sliced_), is_moving)
                      : arrays_[0].rank() == 0) {
    slices_to_arrays();
  }
}

// Whether it depends on a variable that the array's own size does not.
bool Selection::moves(Extent extent) const {
  return !std::ranges::includes(symbols_.variables(symbols_.product(x_.shape())),
                                symbols_.variables(extent));
}

// The whole axes at either end stay as they are. Any array so far is a scalar.
void Selection::slices_to_arrays() {
  const auto is_whole = [&](int64_t axis) {
    return sliced_[axis] == expanded_[axis] && starts_[axis] == 0 && steps_[axis] == 1 &&
           std::ranges::count(array_axes_, axis) == 0;
  };
  if (std::ranges::count(result_, 0) > 0) return;
  int64_t first = 0, end = std::ssize(sliced_);
  while (first < end && is_whole(first)) ++first;
  while (first < end && is_whole(end - 1)) --end;
  if (first == end) return;
  const auto is_kept = [&](int64_t axis) {
    return sliced_[axis] != 1 && std::ranges::count(array_axes_, axis) == 0;
  };
  Shape shape;
  for (int64_t axis = first; axis < end; ++axis) {
    if (is_kept(axis)) shape.push_back(sliced_[axis]);
  }
  Values arrays;
  auto scalar = arrays_.begin();
  for (int64_t axis = first, own = 0; axis < end; ++axis) {
    ir::Ramp ramp{starts_[axis], Shape(shape.size(), 0)};
    if (is_kept(axis)) ramp.steps[own++] = steps_[axis];
    arrays.push_back(std::ranges::count(array_axes_, axis) > 0
                         ? broadcast_to(*scalar++, shape)
                         : ir::from_ramp(graph_, ramp, shape));
  }
  arrays_ = arrays;
  array_axes_ = ir::part_of(ir::normalize_axes({}, static_cast<int>(end)), first);
  position_ = static_cast<int>(first);
  sliced_ = expanded_;
  starts_.assign(starts_.size(), 0);
  steps_.assign(steps_.size(), 1);
}

void Selection::add_axis(Extent length, Extent start, Extent count, int64_t step) {
  expanded_.push_back(length);
  starts_.push_back(start);
  sliced_.push_back(count);
  steps_.push_back(step);
}

void Selection::add_slice(const Slice& slice, Extent length) {
  if (slice.step == 0) fail(ErrorKind::Value, "the step of a slice is zero");
  const int64_t step = std::clamp(slice.step, -kMaxElements, kMaxElements);
  const int shift = step < 0 ? 1 : 0;
  const Value &from = step > 0 ? slice.start : slice.stop,
              &to = step > 0 ? slice.stop : slice.start;
  const Extent low = from.defined() ? slice_bound(graph_, from, length, shift) : 0;
  const Extent high = to.defined() ? slice_bound(graph_, to, length, shift) : length;
  const Extent count =
      symbols_.divide_up(symbols_.maximum(symbols_.subtract(high, low), 0), std::abs(step));
  Extent start = step > 0 ? low : symbols_.add(high, -1);
  // A start past the end reads nothing, and a plain number keeps the index simple.
  const std::optional<Extent> written = from.defined() ? from.as_extent() : std::nullopt;
  if (step > 0 && written && written->is_static() && written->factor >= 0)
    start = std::min(written->factor, kMaxElements);
  add_axis(length, start, count, step);
  result_.push_back(count);
}

void Selection::add_array(const Value& array, Extent length) {
  arrays_.push_back(graph_.number(array));
  array_axes_.push_back(std::ssize(sliced_));
  add_axis(length, 0, length);
}

void Selection::add_integers(const Value& indices, int axis) {
  const Extent length = x_.shape()[axis];
  // An empty list has no integers to give it a dtype.
  if (std::ranges::count(indices.shape(), 0) > 0)
    return add_array(indices.astype(DType::I64), length);
  if (!is_integer(indices.dtype())) {
    fail(ErrorKind::Index, "an index must be integer or bool, not {}", ir::describe(indices));
  }
  check_constant_indices(indices, axis, length);
  if (std::optional<Extent> position = indices.as_extent()) {
    if (symbols_.at_most(*position, -1)) position = symbols_.add(*position, length);
    if (symbols_.at_most(0, *position) && symbols_.at_most(*position, symbols_.add(length, -1))) {
      return moves(*position) ? add_array(graph_.size(*position), length)
                              : add_axis(length, *position, 1);
    }
  }
  add_array(indices, length);
}

void Selection::add_mask(Value mask, int axis) {
  if (mask.rank() == 0)
    return add_array(nonzero(ravel(graph_.number(mask).astype(DType::Bool)))[0], 1);
  const Shape covered(x_.shape().begin() + axis, x_.shape().begin() + axis + mask.rank());
  for (int i = 0; i < mask.rank(); ++i) mask = ir::with_length(mask, i, covered[i]);
  if (mask.shape() != covered) {
    fail(ErrorKind::Index, "the mask {} does not match {} from axis {}", ir::describe(mask),
         ir::describe(x_), axis);
  }
  for (const Value& positions : nonzero(mask)) add_array(positions, x_.shape()[axis++]);
}

Value Selection::read() const { return reshape(selected(), result_); }

Value Selection::update(Reduction reduction, const Value& updates) const {
  const Value old = selected();
  Value fitted = ir::convert(graph_.number(updates), x_.dtype());
  while (fitted.rank() > std::ssize(result_) && fitted.shape()[0] == 1) fitted = squeeze(fitted, 0);
  fitted = reshape(broadcast_to(fitted, result_), old.shape());
  if (reduction == Reduction::Assign && !arrays_.empty()) {
    const auto [kind, change] = change_from(old, fitted);
    if (change.defined() && ir::are_distinct(arrays_)) reduction = kind, fitted = change;
  }
  const Value part = arrays_.empty() ? ir::combine(reduction, old, fitted)
                                     : ir::index_update(basic(), reduction, fitted, arrays_,
                                                        array_axes_, position_);
  return reshape(ir::replace_slice(reshape(x_, expanded_), part, starts_, steps_), x_.shape());
}

Value update(const Value& x, const Index& index, Reduction reduction, const Value& updates) {
  // If every selected row gets the same update, how many there are does not matter.
  const Value* mask = index.items.size() == 1 ? as_mask(index.items[0]) : nullptr;
  if (mask && mask->rank() + updates.rank() <= x.rank() &&
      std::equal(mask->shape().begin(), mask->shape().end(), x.shape().begin())) {
    Shape column = mask->shape();
    column.resize(x.rank(), 1);
    return where(reshape(x.graph().number(*mask), column),
                 ir::combine(reduction, x, full_like(x, updates)), x);
  }
  return Selection(x, index).update(reduction, updates);
}

Value flat_nonzero(const Value& x) {
  const Graph graph = x.graph();
  if (const ir::Node& node = *ir::node_of(x); node.op == ir::Op::Constant) {
    std::vector<int64_t> positions;
    for (int64_t i = 0; i < std::ssize(*node.bytes) / size_of(node.dtype); ++i) {
      if (ir::Scalar::load(node.dtype, *node.bytes, i).real() != 0) positions.push_back(i);
    }
    return graph.constant(positions);
  }
  // A permutation puts the true positions first, in order, and the rest after them.
  const Value mask = ravel(x.astype(DType::Bool)), n = mask.size();
  const Value positions = graph.arange(n), seen = cumsum(mask);
  const Value sorted = ir::emit(
      graph, {.op = ir::Op::Scatter, .attributes = ir::AxesAttributes{{0}}},
      {zeros_like(positions), positions, where(mask, seen - 1, n - 1 - (positions - seen))});
  const Extent length = mask.shape()[0];
  return ir::slice_axis(sorted, 0, 0, length == 0 ? 0 : ir::measure(sum(mask), length));
}

}  // namespace

Value Value::operator[](const Index& index) const { return Selection(*this, index).read(); }

Place Value::at(const Index& index) const { return {*this, index}; }

Value Place::set(const Value& updates) const {
  return update(array_, index_, Reduction::Assign, updates);
}

Value Place::add(const Value& updates) const {
  return update(array_, index_, Reduction::Sum, updates);
}

Value Place::multiply(const Value& updates) const {
  return update(array_, index_, Reduction::Product, updates);
}

Value Place::min(const Value& updates) const {
  return update(array_, index_, Reduction::Minimum, updates);
}

Value Place::max(const Value& updates) const {
  return update(array_, index_, Reduction::Maximum, updates);
}

Value take(const Value& x, const Value& indices, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  std::vector<Index::Item> items(position, Slice{});
  items.emplace_back(indices.dtype() == DType::Bool ? indices.astype(DType::I64) : indices);
  return array[items];
}

Value take_along_axis(const Value& x, const Value& indices, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  if (indices.rank() != array.rank() || !is_integer(indices.dtype())) {
    fail(ErrorKind::Value, "take_along_axis of {} needs integers of that rank, not {}",
         ir::describe(array), ir::describe(indices));
  }
  check_constant_indices(indices, position, array.shape()[position]);
  return ir::index(array, ir::indices_along(array, indices, position),
                   ir::normalize_axes({}, array.rank()), 0);
}

Values nonzero(const Value& x) {
  if (x.rank() == 0) fail(ErrorKind::Value, "nonzero needs an array with an axis");
  Values positions(x.rank());
  Value rest = flat_nonzero(x);
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    positions[axis] = rest % x.size(axis);
    rest = floor_divide(rest, x.size(axis));
  }
  positions[0] = rest;
  return positions;
}

}  // namespace kiln
