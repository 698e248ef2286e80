// Joins the cotangents of an array's slices. Those that lie side by side become one concatenation,
// so the work does not grow with the number of slices.
#include <algorithm>
#include <map>

#include "ir/primitives.h"
#include "ir/transforms/cotangent.h"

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
    const bool is_dense = slice.steps()[axis] == 1;
    const Value around = builder.zeros(
        is_dense ? with_extent(shape, axis, slice.shape[axis]) : shape, zeros.dtype());
    const Shape starts = is_dense ? with_extent(slice.extents, axis, 0) : slice.extents;
    const Extent start =
        is_dense ? within(symbols_of(builder), slice.extents[axis], shape[axis]) : 0;
    bands[axis].push_back({start, replace_slice(around, values[i], starts, slice.steps())});
  }
  Value total;
  for (auto& [axis, group] : bands) {
    const Value joined = join(zeros, axis, std::move(group));
    total = total.defined() ? total + joined : joined;
  }
  return total;
}

// Whether the slices that are whole but for `axis` are known to leave nothing out.
bool cover_axis(Symbols& symbols, const Shape& shape, int axis, const std::vector<Piece>& pieces) {
  std::multimap<double, const Node*> runs;               // By their starts.
  std::map<int64_t, std::map<int64_t, Extent>> strided;  // Lengths, by step and start.
  for (const Piece& piece : pieces) {
    const Node& slice = *piece.slice;
    if (slice.shape == shape) return true;
    if (with_extent(slice.shape, axis, shape[axis]) != shape) continue;
    const Extent start = slice.extents[axis];
    const int64_t step = slice.steps()[axis];
    if (step == 1) runs.emplace(symbols.estimate(start), &slice);
    if (start.is_static() && start.factor < step) strided[step][start.factor] = slice.shape[axis];
  }
  for (const auto& [step, lengths] : strided) {
    Extent total = 0;
    for (const auto& [start, length] : lengths) total = symbols.add(total, length);
    if (total == shape[axis]) return true;
  }
  Extent end = 0;
  for (const auto& [estimate, slice] : runs) {
    if (!symbols.at_most(slice->extents[axis], end)) return false;
    const Extent own = symbols.add(slice->extents[axis], slice->shape[axis]);
    if (symbols.at_most(end, own)) end = own;
  }
  return end == shape[axis];
}

bool cover(const Value& x, const std::vector<Piece>& pieces) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (cover_axis(symbols_of(x), x.shape(), axis, pieces)) return true;
  }
  return x.rank() == 0;
}

// The mask that all the pieces have, if that is one scalar or none.
template <typename Mask>
std::optional<Value> common_mask(const std::vector<Piece>& pieces, Mask mask_of) {
  const Value first = std::invoke(mask_of, pieces[0].cotangent);
  const auto agrees = [&](const Piece& piece) {
    const Value mask = std::invoke(mask_of, piece.cotangent);
    return first.defined() ? first.rank() == 0 && same(first, mask) : !mask.defined();
  };
  return std::ranges::all_of(pieces, agrees) ? std::optional(first) : std::nullopt;
}

}  // namespace

Cotangent assemble(const Value& x, std::vector<Piece> pieces) {
  std::erase_if(pieces,
                [](const Piece& piece) { return std::ranges::count(piece.slice->shape, 0) > 0; });
  if (pieces.empty()) return {};
  Values values;
  for (const Piece& piece : pieces) values.push_back(piece.cotangent.clean());
  const Value total = place(x.shape(), pieces, values);
  const bool is_covered = cover(x, pieces);
  if (const auto mask = common_mask(pieces, &Cotangent::mask); mask && is_covered) {
    return {total, *mask};
  }
  Values masks;
  for (const auto& [slice, cotangent] : pieces) {
    masks.push_back(x.graph().full(slice->shape, cotangent.mask.defined() ? cotangent.mask : true));
  }
  return {total, place(x.shape(), pieces, masks), true,
          is_covered ? common_mask(pieces, &Cotangent::for_products) : std::nullopt};
}

}  // namespace kiln::ir
