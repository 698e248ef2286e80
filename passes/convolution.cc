#include "passes/convolution.h"

#include "ir/bodies.h"
#include "ir/primitives.h"

namespace kiln::passes {
namespace {

// With up to so many channels times filters in a group, a product has too little to reuse.
constexpr int64_t kMostThinPairs = 8;
// A thin filter of up to so many taps is a sum of slices, which is a stencil.
constexpr int64_t kMostSlicedTaps = 49;

struct Dimension {
  Extent input, output;
  int64_t start;  // Of the first window. Padding makes it negative.
  int64_t taps, stride, dilation;
};
using Dimensions = std::array<Dimension, 3>;

// Positions from `start`, with zeros where `x` has none.
Value section(const Value& x, int axis, int64_t start, Extent length) {
  Symbols& symbols = ir::symbols_of(x);
  const int64_t before = std::max<int64_t>(-start, 0);
  const Extent after =
      symbols.maximum(symbols.subtract(symbols.add(length, start), x.shape()[axis]), 0);
  std::vector<std::pair<Extent, Extent>> widths(x.rank());
  widths[axis] = {before, after};
  return ir::slice_axis(pad(x, widths), axis, start + before, length);
}

Value padded(Value x, const Dimensions& dimensions) {
  Symbols& symbols = ir::symbols_of(x);
  for (int axis = 3; const Dimension& own : dimensions) {
    const Extent last = symbols.multiply(symbols.add(own.output, -1), own.stride);
    x = section(x, axis++, own.start, symbols.add(last, (own.taps - 1) * own.dilation + 1));
  }
  return x;
}

// [n, g, c, r, s, t, o, p, q].
Value windows(const Value& x, const Dimensions& dimensions) {
  Values positions;
  for (int i = 0; const Dimension& own : dimensions) {
    const auto steps = [&](int axis, Extent length, int64_t step) {
      return ir::iota(x.graph(), ir::with_extent(Shape(6, 1), axis, length), axis) * step;
    };
    positions.push_back(steps(i, own.taps, own.dilation) + steps(i + 3, own.output, own.stride));
    ++i;
  }
  return ir::index(padded(x, dimensions), positions, {3, 4, 5}, 3);
}

Value sum_of_slices(const Value& x, const Value& w, const Dimensions& dimensions) {
  const Value source = expand_dims(padded(x, dimensions), 2);
  Value total;
  for (int64_t tap = 0; tap < dimensions[0].taps * dimensions[1].taps * dimensions[2].taps; ++tap) {
    Value part = source, weight = w;
    for (int64_t i = 2, rest = tap; i >= 0; rest /= dimensions[i--].taps) {
      const Dimension& own = dimensions[i];
      const int64_t position = rest % own.taps;
      part = ir::slice_axis(part, static_cast<int>(i) + 4, position * own.dilation, own.output,
                            own.stride);
      weight = ir::slice_axis(weight, static_cast<int>(i) + 3, position, 1);
    }
    total = total.defined() ? total + part * weight : part * weight;
  }
  return sum(total, 3);
}

Value forward(const Value& x, const Value& w, const Dimensions& dimensions, bool is_thin) {
  if (!is_thin) return einsum("ngcrstopq,gkcrst->ngkopq", {windows(x, dimensions), w});
  if (dimensions[0].taps * dimensions[1].taps * dimensions[2].taps <= kMostSlicedTaps)
    return sum_of_slices(x, w, dimensions);
  return sum(expand_dims(windows(x, dimensions), 2) * expand_dims(w, {-3, -2, -1}), {3, 4, 5, 6});
}

// A convolution with the flipped filters, of `y` with zeros where the stride skipped.
Value to_input(const Value& w, const Value& given, const Dimensions& forwards, bool is_thin) {
  Value y = given;
  Dimensions dimensions = forwards;
  Symbols& symbols = ir::symbols_of(y);
  for (int axis = 3; Dimension & own : dimensions) {
    const Shape spread = ir::with_extent(y.shape(), axis, symbols.multiply(own.output, own.stride));
    y = reshape(section(expand_dims(y, axis + 1), axis + 1, 0, own.stride), spread);
    own = {spread[axis++], own.input, -own.start - (own.taps - 1) * own.dilation,
           own.taps,       1,         own.dilation};
  }
  return forward(y, swapaxes(flip(w, {3, 4, 5}), 1, 2), dimensions, is_thin);
}

Value to_filter(const Value& x, const Value& y, const Dimensions& dimensions, bool is_thin) {
  const Value all = windows(x, dimensions);
  if (!is_thin) return einsum("ngkopq,ngcrstopq->gkcrst", {y, all});
  return sum(expand_dims(all, 2) * expand_dims(y, {3, 4, 5, 6}), {0, 7, 8, 9});
}

// It takes only the outputs that whole windows give, with equal padding at both ends.
bool suits_cudnn(Symbols& symbols, const Dimensions& dimensions) {
  return std::ranges::all_of(dimensions, [&](const Dimension& own) {
    const Extent room = symbols.add(own.input, -2 * own.start - (own.taps - 1) * own.dilation - 1);
    return own.output == symbols.add(symbols.divide(room, own.stride), 1);
  });
}

Values write_out(const ir::Node& node, const Values& operands, bool has_cudnn) {
  const Routine routine = node.routine();
  const Shape& x = routine == Routine::ConvolutionInput ? node.shape : operands[0].shape();
  const Shape& y = routine == Routine::Convolution ? node.shape : operands[1].shape();
  const Shape& w = routine == Routine::ConvolutionFilter
                       ? node.shape
                       : operands[routine == Routine::Convolution ? 1 : 0].shape();
  Dimensions dimensions;
  for (int i = 0; i < 3; ++i) {
    dimensions[i] = {x[3 + i],
                     y[3 + i],
                     -node.extents[6 + i].factor,
                     w[3 + i].factor,
                     node.extents[3 + i].factor,
                     node.extents[9 + i].factor};
  }
  Symbols& symbols = ir::symbols_of(operands[0]);
  if (symbols.product(x) == 0 || symbols.product(y) == 0)
    return {operands[0].graph().zeros(node.shape, node.dtype)};
  const bool is_thin = symbols.at_most(symbols.multiply(w[1], w[2]), kMostThinPairs);
  const bool has_library = node.device.is_host() || (node.device.backend == Backend::Cuda &&
                                                     has_cudnn && suits_cudnn(symbols, dimensions));
  if (has_library && !is_thin) return {};
  const Value a = is_thin ? ir::widened_half(operands[0]) : operands[0];
  const Value b = is_thin ? ir::widened_half(operands[1]) : operands[1];
  const auto form = routine == Routine::Convolution         ? forward
                    : routine == Routine::ConvolutionFilter ? to_filter
                                                            : to_input;
  return {form(a, b, dimensions, is_thin).astype(node.dtype)};
}

}  // namespace

ir::Graph write_out_convolutions(const ir::Graph& graph, bool has_cudnn) {
  return ir::rewrite(graph, [&](const kiln::Graph&, const ir::Node& node, const Values& operands) {
    return convolves(node) ? write_out(node, operands, has_cudnn) : Values();
  });
}

}  // namespace kiln::passes
