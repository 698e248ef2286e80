// NumPy's and SciPy's signatures for the functions of kiln/ops.h, where they are not pointwise.
#include <algorithm>

#include "ir/language/registry/binding.h"
#include "ir/primitives.h"

namespace kiln::text {
namespace {

using OptionalDType = std::optional<DType>;
using OptionalValue = std::optional<Value>;

Value cast(const Value& x, OptionalDType dtype) { return dtype ? x.astype(*dtype) : x; }

Value asarray(const Graph& graph, const Object& object, OptionalDType dtype) {
  const Value value = to_value(graph, object, dtype);
  return value.is_weak() ? graph.full({}, value) : value;
}

// NumPy's `dtype=` is the type that a reduction works in, and that of its result.
template <Value (*kReduce)(const Value&, const Axes&, bool)>
Value reduce_as(const Value& x, const Axes& axes, OptionalDType dtype, bool keepdims) {
  return cast(kReduce(cast(x, dtype), axes, keepdims), dtype);
}

template <Value (*kAccumulate)(const Value&, Axis)>
Value accumulate_as(const Value& x, Axis axis, OptionalDType dtype) {
  return cast(kAccumulate(cast(x, dtype), axis), dtype);
}

template <Value (*kMeasure)(const Value&, const Axes&, bool, double)>
Value spread_as(const Value& x, const Axes& axes, OptionalDType dtype, double ddof, bool keepdims) {
  return kMeasure(cast(x, dtype), axes, keepdims, ddof);
}

// Kiln's sort is stable, which suits every kind.
template <Value (*kOrder)(const Value&, Axis)>
Value sort_by_kind(const Value& x, Axis axis, const Object& /*kind*/, const Object& /*stable*/) {
  return kOrder(x, axis);
}

template <int kFill>
Value filled(const Graph& graph, const Shape& shape, OptionalDType dtype) {
  return graph.full(shape, kFill, dtype.value_or(DType::F64));
}

Value full_like_as(const Value& x, const Value& fill, OptionalDType dtype) {
  return full_like(cast(x, dtype), fill);
}

template <int kFill>
Value filled_like(const Value& x, OptionalDType dtype) {
  return full_like_as(x, kFill, dtype);
}

Value arange(const Graph& graph, const Value& start, const OptionalValue& stop, const Value& step,
             OptionalDType dtype) {
  return cast(stop ? graph.arange(start, *stop, step) : graph.arange(0, start, step), dtype);
}

Values split_by(const Graph& graph, const Value& x, const Object& where, int axis) {
  if (where.items() == nullptr) return split(x, to_integer(where), axis);
  Values indices;
  for (const Object& index : *where.items()) indices.push_back(to_value(graph, index));
  return split_at(x, indices, axis);
}

// The widths are one number, one pair, or a pair for each axis.
Value pad_by(const Graph& graph, const Value& x, const Object& written, std::string_view mode,
             const Value& fill) {
  const Objects* items = written.items();
  const bool is_nested = items != nullptr && !items->empty() && items->front().items() != nullptr;
  std::vector<std::pair<Extent, Extent>> widths;
  for (const Object& row : is_nested ? *items : Objects{written}) {
    const Values pair = flatten(row);
    if (pair.empty() || pair.size() > 2) expected("a width, or a pair of them", row);
    widths.emplace_back(graph.extent(pair.front()), graph.extent(pair.back()));
  }
  return pad(x, widths, mode, fill);
}

int to_axis(const Object& axis) {
  return static_cast<int>(std::clamp<int64_t>(to_integer(axis), -1000, 1000));
}

// One shift serves all the axes, and one axis takes all the shifts.
Value roll_by(const Value& x, const Object& shift, const Object& axis) {
  const Values shifts = flatten(shift);
  const Objects axes = axis.items() != nullptr ? *axis.items() : Objects{axis};
  if (shifts.size() != axes.size() && shifts.size() != 1 && axes.size() != 1) {
    expected("one shift, or one for each axis", shift);
  }
  Value result = x;
  for (size_t i = 0; i < (shifts.size() == 1 ? axes.size() : shifts.size()); ++i) {
    const Object& own = axes[i % axes.size()];
    result = roll(result, shifts[i % shifts.size()], own.is_none() ? Axis() : to_axis(own));
  }
  return result;
}

Value contract(const Value& a, const Value& b, const Object& axes) {
  std::vector<int> lists[2];
  if (axes.items() == nullptr) {
    const int count = to_axis(axes);
    for (int i = 0; i < count; ++i) {
      lists[0].push_back(i - count);
      lists[1].push_back(i);
    }
  } else {
    if (axes.items()->size() != 2) expected("a number of axes, or two lists of them", axes);
    for (int side = 0; side < 2; ++side) {
      for (const Value& axis : flatten((*axes.items())[side])) lists[side].push_back(to_axis(axis));
    }
  }
  return tensordot(a, b, lists[0], lists[1]);
}

// Without a shape, there is one draw for each element of the parameters.
Value uniform(const Value& key, const std::optional<Shape>& shape, DType dtype, const Value& low,
              const Value& high) {
  const Shape common = ir::broadcast_shapes(ir::symbols_of(key), {low.shape(), high.shape()});
  return random::uniform(key, shape.value_or(common), dtype, low, high);
}

Value bernoulli(const Value& key, const Value& p, const std::optional<Shape>& shape) {
  return random::bernoulli(key, p, shape.value_or(p.shape()));
}

using Transform = Value (*)(const Value&, const fft::Lengths&, const Axes&, std::string_view);
using Norm = std::optional<std::string_view>;
using Numbers = std::vector<int64_t>;

template <Transform kTransform>
Value over_axes(const Value& x, const fft::Lengths& lengths, const Axes& axes, Norm norm) {
  return kTransform(x, lengths, axes, norm.value_or("backward"));
}

template <Transform kTransform>
Value along_axis(const Value& x, std::optional<Extent> length, int axis, Norm norm) {
  return over_axes<kTransform>(x, length ? fft::Lengths(Shape{*length}) : std::nullopt, axis, norm);
}

Value conv(const Value& x, const Value& weight, const Numbers& stride, const Numbers& padding,
           const Numbers& dilation, int64_t groups) {
  return nn::conv(x, weight, {stride, padding, dilation, groups});
}

Value conv_transpose(const Value& x, const Value& weight, const Numbers& stride,
                     const Numbers& padding, const Numbers& output_padding, int64_t groups,
                     const Numbers& dilation) {
  return nn::conv_transpose(x, weight, {stride, padding, dilation, groups}, output_padding);
}

constexpr std::string_view kReduction = "a, axis=None, *, keepdims=False";
constexpr std::string_view kTypedReduction = "a, axis=None, dtype=None, *, keepdims=False";
constexpr std::string_view kSpread = "a, axis=None, dtype=None, *, ddof=0, keepdims=False";
constexpr std::string_view kSort = "a, axis=-1, kind=None, *, stable=None";
constexpr std::string_view kDiagonal = "a, offset=0, axis1=0, axis2=1";

Bindings creation() {
  return {
      {"asarray", bound("a, dtype=None", asarray)},
      {"astype", bound(
                     "x, dtype", +[](const Value& x, DType dtype) { return x.astype(dtype); })},
      {"view", bound(
                   "x, dtype", +[](const Value& x, DType dtype) { return x.view(dtype); })},
      {"zeros", bound("shape, dtype=None", filled<0>)},
      {"ones", bound("shape, dtype=None", filled<1>)},
      {"full", bound(
                   "shape, fill_value, dtype=None",
                   +[](const Graph& graph, const Shape& shape, const Value& fill,
                       OptionalDType dtype) { return graph.full(shape, fill, dtype); })},
      {"zeros_like", bound("a, dtype=None", filled_like<0>)},
      {"ones_like", bound("a, dtype=None", filled_like<1>)},
      {"full_like", bound("a, fill_value, dtype=None", full_like_as)},
      {"arange", bound("start, stop=None, step=1, dtype=None", arange)},
      {"linspace", bound(
                       "start, stop, num=50, endpoint=True, *, dtype=None",
                       +[](const Graph& graph, const Value& start, const Value& stop, Extent count,
                           bool endpoint, OptionalDType dtype) {
                         return cast(graph.linspace(start, stop, count, endpoint), dtype);
                       })},
      {"eye", bound(
                  "N, M=None, k=0, dtype=f64",
                  +[](const Graph& graph, Extent rows, std::optional<Extent> columns, int64_t k,
                      DType dtype) { return graph.eye(rows, columns, k, dtype); })},
      {"random.split", bound("key, num=2", random::split)},
      {"random.fold_in", bound("key, data", random::fold_in)},
      {"random.bits", bound("key, shape=(), dtype=u32", random::bits)},
      {"random.uniform", bound("key, shape=None, dtype=f64, minval=0, maxval=1", uniform)},
      {"random.bernoulli", bound("key, p, shape=None", bernoulli)},
      {"random.normal", bound("key, shape=(), dtype=f64", random::normal)},
      {"random.randint", bound("key, shape, minval, maxval, dtype=i64", random::randint)},
  };
}

Bindings arrangement() {
  return {
      {"reshape", bound("a, shape", reshape)},
      {"ravel", bound("a", ravel)},
      {"expand_dims", bound("a, axis", expand_dims)},
      {"squeeze", bound("a, axis=None", squeeze)},
      {"transpose", bound("a, axes=None", transpose)},
      {"swapaxes", bound("a, axis1, axis2", swapaxes)},
      {"moveaxis", bound("a, source, destination", moveaxis)},
      {"matrix_transpose", bound("x", matrix_transpose)},
      {"broadcast_to", bound("array, shape", broadcast_to)},
      {"broadcast_arrays", bound("*args", broadcast_arrays)},
      {"concatenate", bound("arrays, axis=0", concatenate)},
      {"stack", bound("arrays, axis=0", stack)},
      {"split", bound("ary, indices_or_sections, axis=0", split_by)},
      {"pad", bound("array, pad_width, mode='constant', *, constant_values=0", pad_by)},
      {"tile", bound("A, reps", tile)},
      {"repeat", bound("a, repeats, axis=None", repeat)},
      {"roll", bound("a, shift, axis=None", roll_by)},
      {"flip", bound("m, axis=None", flip)},
      {"diagonal", bound(kDiagonal, diagonal)},
      {"diag", bound("v, k=0", diag)},
      {"tril", bound("m, k=0", tril)},
      {"triu", bound("m, k=0", triu)},
      {"take", bound("a, indices, axis=None", take)},
      {"take_along_axis", bound("arr, indices, axis=-1", take_along_axis)},
      {"nonzero", bound("a", nonzero)},
      {"sort", bound(kSort, sort_by_kind<sort>)},
      {"argsort", bound(kSort, sort_by_kind<argsort>)},
      {"top_k", bound("x, k", top_k)},
      {"searchsorted", bound("a, v, side='left'", searchsorted)},
      {"transfer", bound("x, device", transfer)},
  };
}

Bindings arithmetic() {
  return {
      {"clip", bound(
                   "a, a_min=None, a_max=None",
                   +[](const Value& x, const OptionalValue& low, const OptionalValue& high) {
                     return clip(x, low.value_or(Value()), high.value_or(Value()));
                   })},
      {"round", bound("a, decimals=0", kiln::round)},
      {"diff", bound("a, n=1, axis=-1", diff)},
      {"sum", bound(kTypedReduction, reduce_as<sum>)},
      {"prod", bound(kTypedReduction, reduce_as<prod>)},
      {"mean", bound(kTypedReduction, reduce_as<mean>)},
      {"min", bound(kReduction, min)},
      {"max", bound(kReduction, max)},
      {"any", bound(kReduction, any)},
      {"all", bound(kReduction, all)},
      {"var", bound(kSpread, spread_as<var>)},
      {"std", bound(kSpread, spread_as<stddev>)},
      {"norm", bound("x, axis=None, keepdims=False", norm)},
      {"logsumexp", bound(kReduction, logsumexp)},
      {"softmax", bound("x, axis=None", softmax)},
      {"log_softmax", bound("x, axis=None", log_softmax)},
      {"argmin", bound(kReduction, argmin)},
      {"argmax", bound(kReduction, argmax)},
      {"cumsum", bound("a, axis=None, dtype=None", accumulate_as<cumsum>)},
      {"cumprod", bound("a, axis=None, dtype=None", accumulate_as<cumprod>)},
      {"cummin", bound("a, axis=None", cummin)},
      {"cummax", bound("a, axis=None", cummax)},
      {"trace", bound(kDiagonal, trace)},
      {"matmul", bound("x1, x2", matmul)},
      {"dot", bound("a, b", dot)},
      {"outer", bound("a, b", outer)},
      {"tensordot", bound("a, b, axes=2", contract)},
      {"einsum", bound("subscripts, *operands", einsum)},
      {"convolve", bound("a, v, mode='full'", convolve)},
      {"cholesky", bound("a", cholesky)},
      {"solve_triangular", bound("a, b, *, lower=False, unit_diagonal=False", solve_triangular)},
      {"solve", bound("a, b", solve)},
      {"inv", bound("a", inv)},
      {"det", bound("a", det)},
      {"slogdet", bound("a", slogdet)},
      {"factorize", bound("a, method, full=False", factorize)},
      {"qz", bound("a, b", qz)},
      {"reorder_schur", bound("factors, selected", reorder_schur)},
      {"check", bound(
                    "x, condition, message",
                    +[](const Value& x, const Value& condition, std::string_view message) {
                      return check(x, condition, std::string(message));
                    })},
  };
}

Bindings signals() {
  constexpr std::string_view kAlongAxis = "a, n=None, axis=-1, norm=None";
  constexpr std::string_view kOverAxes = "a, s=None, axes=None, norm=None";
  return {
      {"complex", bound("real, imag", complex)},
      {"real", bound("val", real)},
      {"imag", bound("val", imag)},
      {"conj", bound("x", conj)},
      {"angle", bound("z", angle)},
      {"fft.fft", bound(kAlongAxis, along_axis<fft::fftn>)},
      {"fft.ifft", bound(kAlongAxis, along_axis<fft::ifftn>)},
      {"fft.rfft", bound(kAlongAxis, along_axis<fft::rfftn>)},
      {"fft.irfft", bound(kAlongAxis, along_axis<fft::irfftn>)},
      {"fft.fftn", bound(kOverAxes, over_axes<fft::fftn>)},
      {"fft.ifftn", bound(kOverAxes, over_axes<fft::ifftn>)},
      {"fft.rfftn", bound(kOverAxes, over_axes<fft::rfftn>)},
      {"fft.irfftn", bound(kOverAxes, over_axes<fft::irfftn>)},
      {"nn.conv", bound("input, weight, *, stride=1, padding=0, dilation=1, groups=1", conv)},
      {"nn.conv_transpose",
       bound("input, weight, *, stride=1, padding=0, output_padding=0, groups=1, dilation=1",
             conv_transpose)},
  };
}

}  // namespace

const Bindings& array_functions() {
  static const Bindings kFunctions = [] {
    Bindings functions = creation();
    functions.merge(arrangement());
    functions.merge(arithmetic());
    functions.merge(signals());
    return functions;
  }();
  return kFunctions;
}

}  // namespace kiln::text
