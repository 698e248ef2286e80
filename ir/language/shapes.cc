// Functions that change an array's shape and keep its elements.
#include <algorithm>

#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/verify.h"

namespace kiln {

using ir::Op;

namespace {

constexpr const char* kLengthsDiffer = "two arrays differ in a length that depends on data";

// A length of 1 is stretched.
Value with_checked_length(const Value& x, int axis, Extent length) {
  const Graph graph = x.graph();
  const Value n = x.size(axis), matches = (n == graph.size(length)) | (n == 1);
  if (x.shape()[axis] == 0)
    return check(graph.zeros(ir::with_extent(x.shape(), axis, length), x.dtype()), matches,
                 kLengthsDiffer);
  // The gather has the right gradient whether or not a length of 1 is stretched. Its indices stay
  // in range, so that the error is this one.
  const Value positions = where(matches & (n != 1), ir::iota(graph, {length}, 0), 0);
  return ir::index(x, {check(positions, matches, kLengthsDiffer)}, {axis}, axis);
}

Value permute(const Value& x, const std::vector<int64_t>& order) {
  if (std::ranges::is_sorted(order)) return x;
  return ir::emit(x.graph(), {.op = Op::Transpose, .attributes = ir::AxesAttributes{order}}, {x});
}

}  // namespace

bool ir::may_match(const Symbols& symbols, Extent left, Extent right) {
  return !symbols.variables(left).empty() || !symbols.variables(right).empty();
}

Value ir::with_length(const Value& x, int axis, Extent length) {
  const Extent own = x.shape()[axis];
  if (own == length || !may_match(symbols_of(x), own, length)) return x;
  const Value same = x.size(axis) == x.graph().size(length);
  return with_checked_length(check(x, same, kLengthsDiffer), axis, length);
}

void ir::match_lengths(Value& x, int x_axis, Value& y, int y_axis) {
  if (symbols_of(x).variables(y.shape()[y_axis]).empty()) {
    x = with_length(x, x_axis, y.shape()[y_axis]);
  } else {
    y = with_length(y, y_axis, x.shape()[x_axis]);
  }
}

Value reshape(const Value& x, Shape shape) {
  if (shape == x.shape()) return x;
  Symbols& symbols = ir::symbols_of(x);
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    if (std::ranges::any_of(shape, [&](Extent extent) { return symbols.at_most(extent, 0); })) {
      fail(ErrorKind::Value, "beside a -1, a new shape needs positive lengths");
    }
    const Extent count = symbols.product(x.shape()), known = symbols.product(shape);
    *unknown = symbols.cancel(count, known);
    if (symbols.multiply(*unknown, known) != count && !ir::may_match(symbols, count, known)) {
      fail(ErrorKind::Value, "cannot reshape {} with a -1: {} {} a multiple of {}", ir::describe(x),
           symbols.to_string(count),
           count.is_static() && known.is_static() ? "is not" : "need not be",
           symbols.to_string(known));
    }
    if (shape == x.shape()) return x;
  }
  const Extent have = symbols.product(x.shape()), want = symbols.product(shape);
  const bool is_checked = have != want && ir::may_match(symbols, have, want);
  return ir::emit(x.graph(), {.op = Op::Reshape, .shape = std::move(shape)},
                  {is_checked ? ir::with_length(reshape(x, {have}), 0, want) : x});
}

Value ravel(const Value& x) { return reshape(x, {-1}); }

Value expand_dims(const Value& x, const Axes& axes) {
  if (!axes.list) fail(ErrorKind::Value, "expand_dims needs an axis");
  auto added = ir::normalize_axes(axes, x.rank() + static_cast<int>(axes.list->size()));
  std::ranges::sort(added);
  Shape shape = x.shape();
  for (const int64_t axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze(const Value& x, const Axes& axes) {
  auto dropped = ir::normalize_axes(axes, x.rank());
  std::ranges::sort(dropped, std::greater());
  Shape shape = x.shape();
  for (const int64_t axis : dropped) {
    if (shape[axis] == 1) {
      shape.erase(shape.begin() + axis);
    } else if (axes.list) {
      fail(ErrorKind::Value, "cannot squeeze axis {} of {}: its length is not 1", axis,
           ir::describe(x));
    }
  }
  return reshape(x, shape);
}

Value transpose(const Value& x, const Axes& axes) {
  auto order = ir::normalize_axes(axes, x.rank());
  if (std::ssize(order) != x.rank()) {
    fail(ErrorKind::Value, "transpose of {} needs {} axes", ir::describe(x), x.rank());
  }
  if (!axes.list) std::ranges::reverse(order);
  return permute(x, order);
}

Value swapaxes(const Value& x, int first, int second) {
  auto order = ir::normalize_axes({}, x.rank());
  std::swap(order[ir::normalize_axis(first, x.rank())],
            order[ir::normalize_axis(second, x.rank())]);
  return permute(x, order);
}

Value moveaxis(const Value& x, int source, int destination) {
  auto order = ir::normalize_axes({}, x.rank());
  source = ir::normalize_axis(source, x.rank());
  order.erase(order.begin() + source);
  order.insert(order.begin() + ir::normalize_axis(destination, x.rank()), source);
  return permute(x, order);
}

Value matrix_transpose(const Value& x) { return swapaxes(x, -2, -1); }

Value broadcast_to(const Value& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  Value source = x;
  for (int axis = 0; axis < x.rank() && x.rank() <= std::ssize(shape); ++axis) {
    const Extent have = x.shape()[axis], want = shape[shape.size() - x.rank() + axis];
    if (have != want && have != 1 && ir::may_match(ir::symbols_of(x), have, want)) {
      source = with_checked_length(source, axis, want);
    }
  }
  if (shape == source.shape()) return source;
  return ir::emit(x.graph(), {.op = Op::Broadcast, .shape = shape}, {source});
}

Values broadcast_arrays(const Values& arrays) {
  if (arrays.empty()) return {};
  const Graph graph = ir::builder_of(arrays);
  Symbols& symbols = ir::symbols_of(graph);
  Values results;
  std::vector<Shape> shapes;
  for (const Value& array : arrays) {
    results.push_back(ir::materialize(graph, array));
    shapes.push_back(array.shape());
  }
  Shape shape = ir::broadcast_shapes(symbols, shapes);
  for (const Shape& own : shapes) {
    auto next = shape.end() - std::ssize(own);
    for (const Extent have : own) {
      Extent& want = *next++;
      if (have == want || have == 1) continue;
      if (!symbols.variables(want).empty()) {  // Either may turn out to be 1.
        want = ir::measure(where(graph.size(want) == 1, graph.size(have), graph.size(want)),
                           symbols.maximum(have, want));
      }
      if (ir::may_match(symbols, have, want)) continue;
      std::string types;
      for (const Value& array : arrays) {
        const std::string type = ir::describe(array);  // Its dtype may be a promoted one.
        types += (types.empty() ? "" : " and ") + type.substr(type.find('['));
      }
      fail(ErrorKind::Value, "the shapes {} do not broadcast together{}", types,
           have.is_static() && want.is_static() ? "" : ": a dim matches only itself and 1");
    }
  }
  for (Value& result : results) result = broadcast_to(result, shape);
  return results;
}

Value full_like(const Value& x, const Value& fill) {
  if (!ir::Access::scope(x)) return ir::convert(fill, x.dtype());
  return x.graph().full(x.shape(), fill, x.dtype());
}

}  // namespace kiln
