// Joins the cotangents of an array's slices. Those that lie side by side become one concatenation,
// so the work does not grow with the number of slices.
#include <algorithm>
#include <map>

#include "ir/autodiff/cotangent.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

// Part of an array, whole but for one axis.
struct Band {
  Extent start;
  Value value;
};

// Bands that do not overlap, in order, with zeros between them.
struct Layer {
  Values parts;
  Extent end;
};

Value join(const Value& zeros, int axis, std::vector<Band> bands) {
  Symbols& symbols = symbols_of(zeros);
  std::ranges::stable_sort(bands, {},
                           [&](const Band& band) { return symbols.estimate(band.start); });
  const auto pad_to = [&](Layer& layer, Extent end) {
    const Shape gap = with_extent(zeros.shape(), axis, symbols.subtract(end, layer.end));
    layer.parts.push_back(zeros.graph().zeros(gap, zeros.dtype()));
  };
  std::multimap<double, Layer> layers;  // By where they end.
  for (const Band& band : bands) {
    Layer layer;
    if (!layers.empty() && symbols.at_most(layers.begin()->second.end, band.start)) {
      layer = std::move(layers.extract(layers.begin()).mapped());
    }
    pad_to(layer, band.start);
    layer.parts.push_back(band.value);
    layer.end = symbols.add(band.start, band.value.shape()[axis]);
    layers.emplace(symbols.estimate(layer.end), std::move(layer));
  }
  Value total;
  for (auto& [end, layer] : layers) {
    pad_to(layer, zeros.shape()[axis]);
    const Value joined = concatenate(layer.parts, axis);
    total = total.defined() ? total + joined : joined;
  }
  return total;
}

// The sum of `values`, each in the place of its piece's slice. On bool, their union.
Value place(const Shape& shape, const std::vector<Piece>& pieces, const Values& values) {
  const kiln::Graph builder = values[0].graph();
  const Value zeros = builder.zeros(shape, values[0].dtype());
  std::map<int, std::vector<Band>> bands;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Node& slice = *pieces[i].slice;
    if (shape.empty()) return values[i];
    int axis = 0;
    while (axis + 1 < std::ssize(shape) && slice.shape[axis] == shape[axis]) ++axis;
    const bool is_dense = slice.integers[axis] == 1;
    const Value around = builder.zeros(
        is_dense ? with_extent(shape, axis, slice.shape[axis]) : shape, zeros.dtype());
    const Shape starts = is_dense ? with_extent(slice.extents, axis, 0) : slice.extents;
    const Extent start =
        is_dense ? within(symbols_of(builder), slice.extents[axis], shape[axis]) : 0;
    bands[axis].push_back({start, replace_slice(around, values[i], starts, slice.integers)});
  }
  Value total;
  for (auto& [axis, group] : bands) {
    const Value joined = join(zeros, axis, std::move(group));
    total = total.defined() ? total + joined : joined;
  }
  return total;
}

}  // namespace

Cotangent assemble(const Value& x, std::vector<Piece> pieces) {
  std::erase_if(pieces,
                [](const Piece& piece) { return std::ranges::count(piece.slice->shape, 0) > 0; });
  if (pieces.empty()) return {};
  const Value first_mask = pieces[0].cotangent.mask;
  bool has_one_mask = true;
  Values values;
  for (const auto& [slice, cotangent] : pieces) {
    values.push_back(cotangent.clean());
    has_one_mask = has_one_mask && (first_mask.defined()
                                        ? first_mask.rank() == 0 && same(first_mask, cotangent.mask)
                                        : !cotangent.mask.defined());
  }
  const Value total = place(x.shape(), pieces, values);
  if (has_one_mask) return {total, first_mask};
  Values masks;
  for (const auto& [slice, cotangent] : pieces) {
    masks.push_back(x.graph().full(slice->shape, cotangent.mask.defined() ? cotangent.mask : true));
  }
  return {total, place(x.shape(), pieces, masks)};
}

}  // namespace kiln::ir
