// Reductions, cumulative reductions, sorting and searching.
#include "base/fail.h"
#include "ir/functions/elementary.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

using ir::Reduction;

Value reduce_over(const Value& x, Reduction reduction, const Axes& axes, bool keepdims) {
  return ir::reduce(x.astype(x.dtype()), reduction, ir::normalize_axes(axes, x.rank()), keepdims);
}

// NumPy adds and multiplies integers in 64 bits.
Value widened(const Value& x) {
  return x.astype(is_inexact(x.dtype())    ? x.dtype()
                  : is_unsigned(x.dtype()) ? DType::U64
                                           : DType::I64);
}

// A formula of several steps works in this dtype, and a half is rounded only at its end.
Value as_real(const Value& x) {
  return x.astype(is_inexact(x.dtype()) ? computes_in(x.dtype()) : DType::F64);
}

Value rounded_like(const Value& x, const Value& result) {
  return is_half(x.dtype()) ? result.astype(x.dtype()) : result;
}

Value squared_size(const Value& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

Value count_of(const Value& x, const Axes& axes) {
  Value count = 1;
  for (const int64_t axis : ir::normalize_axes(axes, x.rank()))
    count = count * x.size(static_cast<int>(axis));
  return count;
}

Value extreme(const Value& x, Reduction reduction, const Axes& axes, bool keepdims) {
  return check(reduce_over(x, reduction, axes, keepdims), count_of(x, axes) > 0,
               "an empty array has no minimum or maximum");
}

// The first position at which the array is `best`, which has the axis with a length of one.
Value first_position(const Value& array, const Value& best, int axis) {
  // Twice as many narrow positions fit in a vector.
  const DType dtype =
      ir::symbols_of(array).at_most(array.shape()[axis], INT32_MAX) ? DType::I32 : DType::I64;
  const Value positions = ir::iota(array.graph(), array.shape(), axis).astype(dtype);
  const Value none = ir::constant(array.graph(), ir::identity_of(Reduction::Minimum, dtype));
  return ir::reduce(where((array == best) | isnan(array), positions, none), Reduction::Minimum,
                    {axis}, true)
      .astype(DType::I64);
}

// Along the last axis. Each block finds its own while it is in the cache, and the first best wins.
Value position_by_blocks(const Value& x, Reduction reduction) {
  constexpr int64_t kBlock = cost::kSearchedBlock;
  const int last = x.rank() - 1;
  const int64_t length = x.shape()[last].factor, whole = length / kBlock * kBlock;
  Values bests, positions;
  for (const auto [start, end] : {std::array{int64_t{0}, whole}, std::array{whole, length}}) {
    if (start == end) continue;
    Shape shape = ir::with_extent(x.shape(), last, (end - start + kBlock - 1) / kBlock);
    shape.emplace_back(std::min(end - start, kBlock));
    const Value blocks = reshape(ir::slice_axis(x, last, start, end - start), shape);
    const Value best = ir::reduce(blocks, reduction, {last + 1}, true);
    bests.push_back(squeeze(best, -1));
    positions.push_back(squeeze(first_position(blocks, best, last + 1), -1) + start +
                        x.graph().arange(blocks.size(last)) * kBlock);
  }
  const Value all = concatenate(bests, last);
  const Value is_best = (all == ir::reduce(all, reduction, {last}, true)) | isnan(all);
  return ir::reduce(where(is_best, concatenate(positions, last), length), Reduction::Minimum,
                    {last}, true);
}

Value position_of_extreme(const Value& x, Reduction reduction, Axis axis, bool keepdims) {
  const auto [array, position] = ir::along(x, axis);
  const Extent length = array.shape()[position];
  const bool is_long =
      position == array.rank() - 1 && length.is_static() && length.factor > cost::kLongestRereadRow;
  const Value found =
      is_long ? position_by_blocks(array, reduction)
              : first_position(array, extreme(array, reduction, position, true), position);
  const Value first = check(keepdims ? found : squeeze(found, position), array.size(position) > 0,
                            "an empty array has no minimum or maximum");
  return keepdims && !axis ? reshape(first, Shape(x.rank(), 1)) : first;
}

// Subtracting it keeps `exp` in range, and changes no derivative.
Value shift_of(const Value& x, const Axes& axes) {
  return stop_gradient(reduce_over(real(x), Reduction::Maximum, axes, true));
}

Value accumulate(const Value& x, Reduction reduction, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  return ir::cumulative(array, reduction, position);
}

// What orders complex numbers, from the key that counts least to the one that counts most.
Values complex_keys(const Value& z) {
  return {imag(z), real(z), isnan(real(z)).astype(DType::U8) * 2 + isnan(imag(z))};
}

Value complex_order(const Value& z, int axis) {
  const Values keys = complex_keys(z);
  Value order = argsort(keys[0], axis);
  for (const Value& key : {keys[1], keys[2]}) {
    order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis);
  }
  return order;
}

// `ir::sorts_before`, for complex numbers too.
Value precedes(const Value& x, const Value& y) {
  if (!is_complex(x.dtype()) && !is_complex(y.dtype())) return ir::sorts_before(x, y);
  const Values left = complex_keys(x), right = complex_keys(y);
  Value is_before = precedes(left[0], right[0]);
  for (const int i : {1, 2})
    is_before = precedes(left[i], right[i]) | (~precedes(right[i], left[i]) & is_before);
  return is_before;
}

}  // namespace

Value sum(const Value& x, const Axes& axes, bool keepdims) {
  return reduce_over(widened(x), Reduction::Sum, axes, keepdims);
}

Value prod(const Value& x, const Axes& axes, bool keepdims) {
  return reduce_over(widened(x), Reduction::Product, axes, keepdims);
}

Value min(const Value& x, const Axes& axes, bool keepdims) {
  return extreme(x, Reduction::Minimum, axes, keepdims);
}

Value max(const Value& x, const Axes& axes, bool keepdims) {
  return extreme(x, Reduction::Maximum, axes, keepdims);
}

Value any(const Value& x, const Axes& axes, bool keepdims) {
  return reduce_over(x.astype(DType::Bool), Reduction::Maximum, axes, keepdims);
}

Value all(const Value& x, const Axes& axes, bool keepdims) {
  return reduce_over(x.astype(DType::Bool), Reduction::Minimum, axes, keepdims);
}

Value mean(const Value& x, const Axes& axes, bool keepdims) {
  if (is_complex(x.dtype()))
    return complex(mean(real(x), axes, keepdims), mean(imag(x), axes, keepdims));
  return rounded_like(x, sum(as_real(x), axes, keepdims) / count_of(x, axes));
}

Value var(const Value& x, const Axes& axes, bool keepdims, double ddof) {
  const Value centred = as_real(x) - mean(as_real(x), axes, true), count = count_of(x, axes);
  const Value freedom = ddof == 0 ? count : ir::call_operator("maximum", {count - ddof, 0});
  return rounded_like(x, sum(squared_size(centred), axes, keepdims) / freedom);
}

Value stddev(const Value& x, const Axes& axes, bool keepdims, double ddof) {
  return rounded_like(x, pointwise("length", {var(as_real(x), axes, keepdims, ddof)}));
}

Value norm(const Value& x, const Axes& axes, bool keepdims) {
  return rounded_like(x, pointwise("length", {sum(squared_size(as_real(x)), axes, keepdims)}));
}

Value logsumexp(const Value& x, const Axes& axes, bool keepdims) {
  const Value wide = as_real(x), largest = shift_of(wide, axes);
  const Value total = log(sum(exp(ir::gap(wide, largest)), axes, keepdims));
  return rounded_like(x, total + reshape(largest, total.shape()));
}

Value softmax(const Value& x, const Axes& axes) {
  const Value weights = exp(as_real(x) - shift_of(as_real(x), axes));
  return rounded_like(x, weights / sum(weights, axes, true));
}

Value log_softmax(const Value& x, const Axes& axes) {
  const Value shifted = as_real(x) - shift_of(as_real(x), axes);
  return rounded_like(x, shifted - log(sum(exp(shifted), axes, true)));
}

Value argmin(const Value& x, Axis axis, bool keepdims) {
  return position_of_extreme(x, Reduction::Minimum, axis, keepdims);
}

Value argmax(const Value& x, Axis axis, bool keepdims) {
  return position_of_extreme(x, Reduction::Maximum, axis, keepdims);
}

Value cumsum(const Value& x, Axis axis) { return accumulate(widened(x), Reduction::Sum, axis); }

Value cumprod(const Value& x, Axis axis) {
  return accumulate(widened(x), Reduction::Product, axis);
}

Value cummin(const Value& x, Axis axis) { return accumulate(x, Reduction::Minimum, axis); }

Value cummax(const Value& x, Axis axis) { return accumulate(x, Reduction::Maximum, axis); }

Value sort(const Value& x, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  if (!info(Routine::Sort).takes(x.dtype())) return take_along_axis(x, argsort(x, axis), axis);
  return moveaxis(ir::call_routine({Routine::Sort}, {moveaxis(array, position, -1)})[0], -1,
                  position);
}

// Of equal elements, the last of the reversed row is the first of the row.
Values top_k(const Value& x, int64_t k) {
  if (x.rank() == 0 || k < 0)
    fail(ErrorKind::Value, "top_k needs an array and a count that is not negative");
  const int last = x.rank() - 1;
  const Value reversed =
      flip(check(x, x.size(last) >= k, "top_k cannot take more than the last axis has"), last);
  const Extent end = ir::symbols_of(x).add(x.shape()[last], -1);
  const Extent count = ir::symbols_of(x).minimum(k, x.shape()[last]);
  const auto greatest = [&](const Value& ordered) {
    return ir::slice_axis(ordered, last, end, count, -1);
  };
  return {greatest(sort(reversed)), x.size(last) - 1 - greatest(argsort(reversed))};
}

Value argsort(const Value& x, Axis axis) {
  const auto [array, position] = ir::along(x, axis);
  if (is_complex(x.dtype())) return complex_order(array, position);
  const Value keys = ir::widened_half(moveaxis(array, position, -1));
  const Value order = ir::call_routine({Routine::ArgSort}, {keys})[0];
  return moveaxis(order, -1, position);
}

Value searchsorted(const Value& sorted, const Value& values, std::string_view side) {
  if (sorted.rank() != 1)
    fail(ErrorKind::Value, "searchsorted needs a vector, not {}", ir::describe(sorted));
  if (side != "left" && side != "right")
    fail(ErrorKind::Value, "the side must be left or right, not '{}'", side);
  // The answer is from search[0] to search[0] + search[1].
  const auto halve = [&](const Values& search) -> Values {
    const Value middle = search[0] + ((search[1] + 1) >> 1);
    const Value probe = sorted[middle - 1];
    const Value is_before = side == "left" ? precedes(probe, values) : ~precedes(values, probe);
    return {where(is_before, middle, search[0]), search[1] >> 1};
  };
  Values search{sorted.graph().zeros(values.shape(), DType::I64), sorted.size()};
  if (!sorted.shape()[0].is_static()) {
    return while_loop([](const Values& now) { return now[1] > 0; }, halve, search)[0];
  }
  while (search[1].as_extent() != 0) search = halve(search);
  return search[0];
}

}  // namespace kiln
