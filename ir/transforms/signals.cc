// The rules for Fourier transforms and convolutions. The transpose of each is another of its kind.
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/transforms/batch.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {
namespace {

// How many frequencies of the whole spectrum each of its first half stands for.
Value multiplicities(const Value& half, Extent length) {
  const kiln::Graph builder = half.graph();
  const Value k = iota(builder, {half.shape()[half.rank() - 2], 1}, 0);
  return where((k == 0) | (2 * k == builder.size(length)), 1, 2).astype(half.dtype());
}

}  // namespace

Cotangent pull_back_fourier(const Value& y, size_t /*position*/, const Cotangent& cotangent) {
  const Value x = operand_of(y), g = cotangent.clean();
  RoutineAttributes routine = node_of(y)->as<RoutineAttributes>();
  Value value;
  if (routine.routine == Routine::Fourier) {
    routine.flags[0] = !routine.flags[0];
    value = call_routine(routine, {g})[0];
  } else if (routine.routine == Routine::RealFourier) {
    const Extent length = x.shape().back();
    value =
        call_routine({Routine::InverseRealFourier}, {g / multiplicities(g, length)}, {length})[0];
  } else {
    value = call_routine({Routine::RealFourier}, {g}, {x.shape()[x.rank() - 2]})[0] *
            multiplicities(x, y.shape().back());
  }
  // Any element of a signal may reach any element of its transform.
  Value mask = cotangent.mask;
  if (mask.rank() > 0) {
    const size_t batch = x.rank() - info(routine.routine).operands[0].size();
    mask = reduce(mask, Reduction::Maximum, part_of(normalize_axes({}, y.rank()), batch));
    mask = where_rows(mask, x.graph().full(x.shape(), true), false);
  }
  return {value, mask, !mask.defined(), cotangent.product_mask};
}

Cotangent pull_back_convolution(const Value& y, size_t position, const Cotangent& cotangent) {
  enum Array : uint8_t { Image, Filter, Output };
  // The routine that gives each array, and the two that it takes.
  constexpr Routine kGiving[] = {Routine::ConvolutionInput, Routine::ConvolutionFilter,
                                 Routine::Convolution};
  constexpr Array kTaken[][2] = {{Filter, Output}, {Image, Output}, {Image, Filter}};
  const Node& node = *node_of(y);
  const auto own = std::ranges::find(kGiving, node.routine()) - kGiving;
  Values arrays(3);
  arrays[own] = cotangent.clean();
  for (size_t i = 0; i < 2; ++i) arrays[kTaken[own][i]] = operand_of(y, i);
  const Array wanted = kTaken[own][position];
  const auto from_others = [&](Array array, const Values& all) {
    const Shape given = joined(part_of(arrays[array].shape(), 3), part_of(node.extents, 3));
    return call_routine({kGiving[array]}, {all[kTaken[array][0]], all[kTaken[array][1]]}, given)[0];
  };
  Value mask = cotangent.mask.rank() == 0 ? cotangent.mask : Value();
  // One signal with one filter keeps the zeros of dropped elements, as `convolve` does. In a
  // network's layers that would cost several passes over each activation.
  if (own != Filter && cotangent.for_products().rank() > 0 &&
      part_of(arrays[Filter].shape(), 0, 3) == Shape(3, 1)) {
    const Array signal = own == Output ? Image : Output;
    Values counts(3);
    counts[own] = broadcast_to(cotangent.for_products(), y.shape()).astype(DType::F32);
    counts[Filter] = ones_like(arrays[Filter]).astype(DType::F32);
    const Value is_read = from_others(signal, counts) > 0;
    arrays[signal] = where(is_read, arrays[signal], 0);
    if (wanted == signal) mask = is_read;
  }
  return {from_others(wanted, arrays), mask, !mask.defined()};
}

// The rows are more images if they share the filters, and otherwise more groups.
MappedValues batch_convolution(const Batch& batch, const Node& node, const MappedValues& operands) {
  const RoutineInfo row = info(node.routine());
  bool shares_filters = false;
  for (size_t i = 0; i < 2; ++i)
    shares_filters |= row.operands[i][0] == 'g' && !operands[i].has_rows;
  const char letter = shares_filters ? 'n' : 'g';
  Values merged;
  for (size_t i = 0; i < 2; ++i) {
    const size_t axis = row.operands[i].find(letter);
    merged.push_back(operands[i].value);
    if (axis == std::string_view::npos) continue;
    const Value rows = moveaxis(batch.spread(operands[i]), 0, static_cast<int>(axis));
    Shape shape = rows.shape();
    shape[axis + 1] = symbols_of(rows).multiply(shape[axis], shape[axis + 1]);
    shape.erase(shape.begin() + static_cast<int>(axis));
    merged.back() = reshape(rows, shape);
  }
  const auto axis = static_cast<int>(row.results[0].axes.find(letter));
  Shape apart = node.shape;
  apart.insert(apart.begin() + axis, batch.size);
  return {{moveaxis(reshape(emit(batch.builder, node, merged), apart), axis, 0), true}};
}

}  // namespace kiln::ir
