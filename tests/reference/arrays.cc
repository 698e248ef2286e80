#include "tests/reference/arrays.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.h"

namespace kiln::reference {
namespace {

// `locate(position, source)` fills in where in x the result's element comes from.
template <typename Locate>
Tensor view(const Tensor& x, const Sizes& shape, const Locate& locate) {
  Tensor result(x.dtype, shape);
  Sizes source(x.shape.size());
  for_each_position(shape, [&](int64_t offset, const Sizes& position) {
    locate(position, source);
    result.elements[offset] = x.at(source);
  });
  return result;
}

Tensor collect(DType dtype, const Sizes& shape, const std::vector<Accumulator>& totals) {
  Tensor result(dtype, shape);
  std::ranges::transform(totals, result.elements.begin(), &Accumulator::result);
  return result;
}

bool contains(std::span<const int64_t> list, int64_t value) {
  return std::ranges::find(list, value) != list.end();
}

int64_t resolve(const Number& index, int64_t size, int64_t axis) {
  if (index.value < static_cast<Real>(-size) || index.value >= static_cast<Real>(size)) {
    fail(ErrorKind::Index, "index {:.0f} is out of range for axis {} with size {}", index.value,
         axis, size);
  }
  return static_cast<int64_t>(index.value) + (index.value < 0 ? size : 0);
}

// For each element of the result or the updates, its offset in x.
Sizes indexed_offsets(const ir::Node& node, const Tensor& x, std::span<const Tensor* const> indices,
                      const Sizes& shape) {
  Sizes offsets(count_of(shape));
  Sizes source(x.shape.size());
  const bool is_full = node.op == ir::Op::Gather || node.op == ir::Op::Scatter;
  const std::span<const int64_t> axes = is_full ? node.axes() : node.as<ir::IndexAttributes>().axes;
  for_each_position(shape, [&](int64_t offset, const Sizes& position) {
    if (is_full) {
      for (size_t i = 0; i < indices.size(); ++i) {
        source[i] = resolve(indices[i]->elements[offset], x.shape[i], axes[i]);
      }
    } else {
      Sizes rest = position;
      const auto first = rest.begin() + node.as<ir::IndexAttributes>().position;
      const auto last = first + std::ssize(indices[0]->shape);
      const Sizes within(first, last);
      rest.erase(first, last);
      for (int64_t axis = 0, next = 0; axis < std::ssize(source); ++axis) {
        if (!contains(axes, axis)) source[axis] = rest[next++];
      }
      for (size_t i = 0; i < indices.size(); ++i) {
        source[axes[i]] = resolve(indices[i]->at(within), x.shape[axes[i]], axes[i]);
      }
    }
    offsets[offset] = x.offset(source);
  });
  return offsets;
}

Tensor unknown_unless_exact(std::span<const Tensor* const> indices, Tensor result) {
  for (const Tensor* index : indices) {
    if (!std::ranges::all_of(index->elements, &Number::is_exact)) forget(result.elements);
  }
  return result;
}

}  // namespace

Tensor reshape(Tensor x, const Sizes& shape) {
  ensure(count_of(shape) == x.size(), "a reshape changes the size");
  x.shape = shape;
  return x;
}

Tensor transpose(const Tensor& x, const Sizes& axes) {
  Sizes shape;
  for (const int64_t axis : axes) shape.push_back(x.shape[axis]);
  return view(x, shape, [&](const Sizes& position, Sizes& source) {
    for (size_t i = 0; i < axes.size(); ++i) source[axes[i]] = position[i];
  });
}

Tensor broadcast(const Tensor& x, const Sizes& shape) {
  const size_t added = shape.size() - x.shape.size();
  return view(x, shape, [&](const Sizes& position, Sizes& source) {
    for (size_t i = 0; i < source.size(); ++i)
      source[i] = x.shape[i] == 1 ? 0 : position[added + i];
  });
}

Tensor slice(const Tensor& x, const Sizes& starts, const Sizes& steps, const Sizes& shape) {
  return view(x, shape, [&](const Sizes& position, Sizes& source) {
    for (size_t i = 0; i < source.size(); ++i) source[i] = starts[i] + position[i] * steps[i];
  });
}

Tensor concatenate(const Operands& pieces, int64_t axis) {
  Sizes shape = pieces[0]->shape;
  shape[axis] = 0;
  for (const Tensor* piece : pieces) shape[axis] += piece->shape[axis];
  Tensor result(pieces[0]->dtype, shape);
  int64_t start = 0;
  for (const Tensor* piece : pieces) {
    for_each_position(piece->shape, [&](int64_t offset, Sizes position) {
      position[axis] += start;
      result.elements[result.offset(position)] = piece->elements[offset];
    });
    start += piece->shape[axis];
  }
  return result;
}

Tensor reduce(const Tensor& x, ir::Reduction reduction, const Sizes& axes) {
  Sizes kept;
  Sizes shape;
  for (int64_t axis = 0; axis < std::ssize(x.shape); ++axis) {
    if (contains(axes, axis)) continue;
    kept.push_back(axis);
    shape.push_back(x.shape[axis]);
  }
  std::vector totals(count_of(shape), Accumulator(reduction, x.dtype));
  for_each_position(x.shape, [&](int64_t offset, const Sizes& position) {
    int64_t target = 0;
    for (const int64_t axis : kept) target = target * x.shape[axis] + position[axis];
    totals[target].add(x.elements[offset]);
  });
  return collect(x.dtype, shape, totals);
}

Tensor accumulate(const Tensor& x, ir::Reduction reduction, int64_t axis) {
  Tensor result = x;
  if (x.size() == 0) return result;
  Sizes starts = x.shape;
  starts[axis] = 1;
  for_each_position(starts, [&](int64_t, Sizes position) {
    Accumulator total(reduction, x.dtype);
    for (; position[axis] < x.shape[axis]; ++position[axis]) {
      total.add(x.at(position));
      result.elements[x.offset(position)] = total.result();
    }
  });
  return result;
}

Tensor argsort(const Tensor& x) {
  Tensor result(DType::I64, x.shape);
  const int64_t length = x.shape.back();
  for (int64_t start = 0; start < x.size(); start += length) {
    const Number* row = &x.elements[start];
    Sizes order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
      return row[i].value < row[j].value || (std::isnan(row[j].value) && !std::isnan(row[i].value));
    });
    bool is_decided = std::none_of(row, row + length, std::mem_fn(&Number::is_unknown));
    for (int64_t i = 1; i < length; ++i) {
      const Number& left = row[order[i - 1]];
      const Number& right = row[order[i]];
      if (left.high >= right.low && left.low != right.high) is_decided = false;
    }
    for (int64_t i = 0; i < length; ++i) {
      const Real index = order[i];
      result.elements[start + i] = is_decided ? index : Number::unknown(index);
    }
  }
  return result;
}

// Where rounding decides the order, the kth value still lies between the kth lowest bounds of each
// kind.
Tensor sorted(const Tensor& x) {
  const Tensor order = argsort(x);
  Tensor result(x.dtype, x.shape);
  const int64_t length = x.shape.back();
  for (int64_t start = 0; start < x.size(); start += length) {
    const std::span row(&x.elements[start], length);
    std::vector<Real> lows, highs;
    for (const Number& element : row) {
      if (std::isnan(element.value)) continue;
      lows.push_back(element.low);
      highs.push_back(element.high);
    }
    const bool is_unknown = std::ranges::any_of(row, std::mem_fn(&Number::is_unknown));
    if (!is_unknown) std::ranges::sort(lows), std::ranges::sort(highs);
    for (int64_t i = 0; i < length; ++i) {
      const Number& position = order.elements[start + i];
      Number& own = result.elements[start + i] = row[static_cast<size_t>(position.value)];
      if (is_unknown) {
        own = Number::unknown(own.value);
      } else if (position.is_unknown() && i < std::ssize(lows)) {
        own.low = lows[i], own.high = highs[i];
      }
    }
  }
  return result;
}

Tensor read_indexed(const ir::Node& node, const Operands& operands, const Sizes& shape) {
  const Tensor& x = *operands[0];
  Tensor result(x.dtype, shape);
  std::ranges::transform(indexed_offsets(node, x, std::span(operands).subspan(1), shape),
                         result.elements.begin(), [&](int64_t i) { return x.elements[i]; });
  return unknown_unless_exact(std::span(operands).subspan(1), std::move(result));
}

Tensor update_indexed(const ir::Node& node, const Operands& operands) {
  const Tensor& x = *operands[0];
  const Tensor& updates = *operands[1];
  const Sizes offsets = indexed_offsets(node, x, std::span(operands).subspan(2), updates.shape);
  const bool must_be_unique = node.op == ir::Op::Scatter && node.reduction == ir::Reduction::Assign;
  std::vector totals(x.size(), Accumulator(node.reduction, x.dtype));
  std::vector<bool> is_updated(x.size());
  for (int64_t i = 0; i < x.size(); ++i) totals[i].add(x.elements[i]);
  for (int64_t i = 0; i < updates.size(); ++i) {
    ensure(!must_be_unique || !is_updated[offsets[i]], "an assigning scatter repeats an index");
    is_updated[offsets[i]] = true;
    totals[offsets[i]].add(updates.elements[i]);
  }
  return unknown_unless_exact(std::span(operands).subspan(2), collect(x.dtype, x.shape, totals));
}

}  // namespace kiln::reference
