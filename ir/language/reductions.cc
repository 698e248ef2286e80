// Reductions, cumulative reductions, sorting and searching.
#include "base/fail.h"
#include "ir/functions/elementary.h"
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

Value position_of_extreme(const Value& x, Reduction reduction, Axis axis, bool keepdims) {
  const auto [array, position] = ir::along(x, axis);
  const Value is_best = (array == extreme(array, reduction, position, true)) | isnan(array);
  // Twice as many narrow positions fit in a vector.
  const DType dtype =
      ir::symbols_of(x).at_most(array.shape()[position], INT32_MAX) ? DType::I32 : DType::I64;
  const Value positions = ir::iota(x.graph(), array.shape(), position);
  const Value candidates = where(is_best, positions.astype(dtype), array.size(position));
  const Value first =
      check(ir::reduce(candidates, Reduction::Minimum, {position}, keepdims).astype(DType::I64),
            array.size(position) > 0, "an empty array has no minimum or maximum");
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

// Stable sorts by the imaginary part, by the real part, and last by which of them are NaN.
Value complex_order(const Value& z, int axis) {
  Value order = argsort(imag(z), axis);
  for (const Value& key : {real(z), isnan(real(z)).astype(DType::U8) * 2 + isnan(imag(z))}) {
    order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis);
  }
  return order;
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

Value sort(const Value& x, Axis axis) { return take_along_axis(x, argsort(x, axis), axis); }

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
    const Value is_before =
        side == "left" ? ir::sorts_before(probe, values) : ~ir::sorts_before(values, probe);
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
