// PyTorch's convolutions, over routines that have three dimensions and an axis for the groups.
#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"

namespace kiln::nn {
namespace {

constexpr int kDimensions = 3;

// One number for each of the routines' dimensions, with `unused` for those that `x` lacks.
Shape for_each_dimension(const std::vector<int64_t>& numbers, int count, std::string_view name,
                         int64_t unused) {
  if (numbers.size() != 1 && std::ssize(numbers) != count)
    fail(ErrorKind::Value, "the {} needs one number, or one for each of {} dimensions", name,
         count);
  Shape all(kDimensions - count, unused);
  for (int i = 0; i < count; ++i) {
    const int64_t number = numbers[i % numbers.size()];
    if (number < unused || number > INT32_MAX)
      fail(ErrorKind::Value, "the {} must be from {} to 2^31 - 1, not {}", name, unused, number);
    all.emplace_back(number);
  }
  return all;
}

class Layer {
 public:
  Layer(const Value& x, const Value& weight, const Window& window, bool is_transposed)
      : dimensions(weight.rank() - 2), groups(window.groups) {
    if (dimensions < 1 || dimensions > kDimensions || x.rank() != weight.rank()) {
      fail(ErrorKind::Value, "a convolution needs two arrays of 3, 4 or 5 axes, not {} and {}",
           ir::describe(x), ir::describe(weight));
    }
    const Shape& own = weight.shape();
    if (groups < 1 || !std::ranges::all_of(own, &Extent::is_static) ||
        own[0].factor % groups != 0 ||
        x.shape()[1] != (is_transposed ? own[0] : ir::symbols_of(x).multiply(own[1], groups))) {
      fail(ErrorKind::Value, "the weight {} does not fit the channels of {} in {} groups",
           ir::describe(weight), ir::describe(x), groups);
    }
    stride = for_each_dimension(window.stride, dimensions, "stride", 1);
    padding = for_each_dimension(window.padding, dimensions, "padding", 0);
    dilation = for_each_dimension(window.dilation, dimensions, "dilation", 1);
  }

  Shape lengths_of(const Value& x) const {
    return ir::joined(Shape(kDimensions - dimensions, 1), ir::part_of(x.shape(), 2));
  }

  // From the first tap to the last, less the padding at both ends.
  int64_t span(const Value& weight, int i) const {
    return (lengths_of(weight)[i].factor - 1) * dilation[i].factor + 1 - 2 * padding[i].factor;
  }

  Value run(Routine routine, const Value& x, const Value& weight, const Shape& lengths) const {
    const DType dtype = result_type({x, weight});
    if (!is_inexact(dtype)) fail(ErrorKind::Type, "conv is not defined for {}", name_of(dtype));
    if (is_complex(dtype)) {
      const auto of = [&](const Value& a, const Value& b) {
        return run(routine, a.astype(real_dtype(dtype)), b.astype(real_dtype(dtype)), lengths);
      };
      return complex(of(real(x), real(weight)) - of(imag(x), imag(weight)),
                     of(real(x), imag(weight)) + of(imag(x), real(weight)));
    }
    const Shape images = {x.shape()[0], groups, x.shape()[1].factor / groups};
    const Shape filters = {groups, weight.shape()[0].factor / groups, weight.shape()[1]};
    Values operands = {reshape(x.astype(dtype), ir::joined(images, lengths_of(x))),
                       reshape(weight.astype(dtype), ir::joined(filters, lengths_of(weight)))};
    if (routine == Routine::ConvolutionInput) std::swap(operands[0], operands[1]);
    const Shape given = ir::joined(ir::joined(lengths, stride), ir::joined(padding, dilation));
    const Value y = ir::call_routine({routine}, operands, given)[0];
    return reshape(y, ir::joined({y.shape()[0], groups * y.shape()[2].factor},
                                 ir::part_of(lengths, kDimensions - dimensions)));
  }

  int dimensions;
  int64_t groups;
  Shape stride, padding, dilation;
};

}  // namespace

Value conv(const Value& x, const Value& weight, const Window& window) {
  const Layer layer(x, weight, window, false);
  Symbols& symbols = ir::symbols_of(x);
  Shape lengths = layer.lengths_of(x);
  Value checked = x;
  for (int i = 0; i < kDimensions; ++i) {
    const Extent room = symbols.add(lengths[i], -layer.span(weight, i));
    checked =
        check(checked, x.graph().size(room) >= 0, "the filter is larger than the padded input");
    lengths[i] = symbols.maximum(symbols.add(symbols.divide(room, layer.stride[i]), 1), 0);
  }
  return layer.run(Routine::Convolution, checked, weight, lengths);
}

Value conv_transpose(const Value& x, const Value& weight, const Window& window,
                     const std::vector<int64_t>& output_padding) {
  const Layer layer(x, weight, window, true);
  const Shape extra = for_each_dimension(output_padding, layer.dimensions, "output_padding", 0);
  Symbols& symbols = ir::symbols_of(x);
  Shape lengths = layer.lengths_of(x);
  Value checked = x;
  for (int i = 0; i < kDimensions; ++i) {
    if (extra[i].factor >= std::max(layer.stride[i].factor, layer.dilation[i].factor))
      fail(ErrorKind::Value, "the output_padding must be less than the stride or the dilation");
    lengths[i] = symbols.add(symbols.multiply(symbols.add(lengths[i], -1), layer.stride[i]),
                             layer.span(weight, i) + extra[i].factor);
    checked = check(checked, x.graph().size(lengths[i]) > 0, "the padding leaves no output");
    lengths[i] = symbols.maximum(lengths[i], 0);
  }
  return layer.run(Routine::ConvolutionInput, checked, weight, lengths);
}

}  // namespace kiln::nn
