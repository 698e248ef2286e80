#include "ir/ramps.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"

namespace kiln::ir {
namespace {

// Ops, and a magnitude that keeps the arithmetic on extents from overflowing.
constexpr int kMostOps = 40;
constexpr int64_t kLargestFactor = int64_t{1} << 30;

bool is_flat(const Ramp& ramp) {
  return std::ranges::count(ramp.steps, 0) == std::ssize(ramp.steps);
}

std::optional<Span> span_of(Symbols& symbols, const Ramp& ramp, const Shape& shape) {
  Span span{ramp.start, ramp.start};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent step = ramp.steps[axis];
    const bool rises = symbols.at_most(0, step);
    if (!rises && !symbols.at_most(step, 0)) return std::nullopt;
    if (step != 0 && std::abs(shape[axis].factor) > kLargestFactor * 4) return std::nullopt;
    Extent& end = rises ? span.high : span.low;
    end = symbols.add(end, symbols.multiply(symbols.last_of(shape[axis]), step));
  }
  return span;
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), symbols_(*graph.symbols) {}

  std::optional<Ramp> operator()(NodeId id) {
    const Node& node = graph_[id];
    if (!is_integer(node.dtype) || --budget_ < 0) return std::nullopt;
    std::optional<Ramp> ramp = of(node);
    const auto is_large = [&](Extent extent) {
      return std::ranges::any_of(symbols_.polynomial(extent), [](const auto& term) {
        return term.second > kLargestFactor || term.second < -kLargestFactor;
      });
    };
    if (!ramp || is_large(ramp->start) || std::ranges::any_of(ramp->steps, is_large))
      return std::nullopt;
    for (size_t axis = 0; axis < node.shape.size(); ++axis) {
      if (node.shape[axis] == 1) ramp->steps[axis] = 0;
    }
    return ramp;
  }

 private:
  std::optional<Ramp> of(const Node& node) {
    if (node.op == Op::Iota) return Ramp{0, {1}};
    if (node.op == Op::Size) return Ramp{node.extents[0]};
    if (node.op == Op::Constant && node.shape.empty() && node.dtype != DType::U64)
      return Ramp{Scalar::load(node.dtype, *node.bytes).integer()};
    if (node.op == Op::Pointwise) return of_function(node);
    const std::optional<Ramp> source = is_view(node.op) ? (*this)(node.operands[0]) : std::nullopt;
    return source ? of_view(node, *source) : source;
  }

  std::optional<Ramp> of_view(const Node& node, const Ramp& source) {
    const Shape& from = graph_[node.operands[0]].shape;
    Ramp ramp{source.start, Shape(node.shape.size(), 0)};
    if (is_flat(source)) return ramp;
    size_t next = 0;
    for (size_t axis = 0; axis < from.size(); ++axis) {
      const Extent step = source.steps[axis];
      if (node.op == Op::Broadcast) {
        ramp.steps[node.shape.size() - from.size() + axis] = step;
      } else if (node.op == Op::Transpose) {
        ramp.steps[axis] = source.steps[node.axes()[axis]];
      } else if (node.op == Op::Slice) {
        if (std::abs(node.steps()[axis]) > kLargestFactor ||
            std::abs(node.extents[axis].factor) > kLargestFactor) {
          return std::nullopt;
        }
        ramp.start = symbols_.add(ramp.start, symbols_.multiply(step, node.extents[axis]));
        ramp.steps[axis] = symbols_.multiply(step, node.steps()[axis]);
      } else if (from[axis] != 1) {
        while (next < node.shape.size() && node.shape[next] == 1) ++next;
        if (next == node.shape.size() || node.shape[next] != from[axis]) return std::nullopt;
        ramp.steps[next++] = step;
      }
    }
    return ramp;
  }

  std::optional<Ramp> of_function(const Node& node) {
    using enum Function;
    const Function function = node.function;
    const bool is_linear =
        function == Add || function == Subtract || function == Multiply || function == Negative;
    if (function != Cast && !(is_linear && node.dtype == DType::I64)) return std::nullopt;
    std::optional<Ramp> x = (*this)(node.operands[0]);
    if (!x || function == Cast) return x && fits(*x, node) ? x : std::nullopt;
    if (function == Negative) return scaled(*x, -1);
    std::optional<Ramp> y = (*this)(node.operands[1]);
    if (!y) return y;
    if (function == Multiply) {
      if (is_flat(*x)) std::swap(x, y);
      return is_flat(*y) ? std::optional(scaled(*x, y->start)) : std::nullopt;
    }
    if (function == Subtract) y = scaled(*y, -1);
    x->start = symbols_.add(x->start, y->start);
    for (size_t axis = 0; axis < x->steps.size(); ++axis)
      x->steps[axis] = symbols_.add(x->steps[axis], y->steps[axis]);
    return x;
  }

  Ramp scaled(Ramp ramp, Extent factor) {
    ramp.start = symbols_.multiply(ramp.start, factor);
    for (Extent& step : ramp.steps) step = symbols_.multiply(step, factor);
    return ramp;
  }

  bool fits(const Ramp& ramp, const Node& node) {
    if (node.dtype == DType::I64) return true;
    const std::optional<Span> span = span_of(symbols_, ramp, node.shape);
    const auto most =
        std::min<__int128>(identity_of(Reduction::Minimum, node.dtype).exact(), kMaxElements);
    return span && symbols_.at_most(0, span->low) &&
           symbols_.at_most(span->high, static_cast<int64_t>(most));
  }

  const Graph& graph_;
  Symbols& symbols_;
  int budget_ = kMostOps;
};

// Whether the ramp's value tells the positions on the `open` axes, given those on the others. It
// does if each step is longer than all that the shorter ones cover.
bool tells_apart(Symbols& symbols, const Ramp& ramp, const Shape& open) {
  std::multimap<double, std::pair<Extent, Extent>> axes;
  for (size_t axis = 0; axis < open.size(); ++axis) {
    Extent step = ramp.steps[axis];
    if (step == 0 || open[axis] == 1) continue;
    if (!symbols.at_most(0, step)) step = symbols.multiply(step, -1);
    axes.emplace(symbols.estimate(step), std::pair(step, open[axis]));
  }
  Extent covered = 0;
  for (const auto& [estimate, axis] : axes) {
    if (!symbols.at_most(symbols.add(covered, 1), axis.first)) return false;
    covered = symbols.add(covered, symbols.multiply(symbols.last_of(axis.second), axis.first));
  }
  return true;
}

}  // namespace

std::optional<Ramp> ramp_of(const Graph& graph, NodeId id) { return Finder(graph)(id); }

std::optional<Ramp> ramp_of(const Value& value) {
  const Value local = node_of(value) ? value : materialize(value.graph(), value);
  return ramp_of(Access::scope(local)->graph, Access::id(local));
}

Value from_ramp(const kiln::Graph& builder, const Ramp& ramp, const Shape& shape) {
  Value sum = ramp.start == 0 && !is_flat(ramp) ? Value() : builder.size(ramp.start);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (ramp.steps[axis] == 0) continue;
    Shape column(shape.size() - axis, 1);
    column[0] = shape[axis];
    Value term = iota(builder, column, 0);
    if (ramp.steps[axis] != 1) term = term * builder.size(ramp.steps[axis]);
    sum = sum.defined() ? sum + term : term;
  }
  return broadcast_to(materialize(builder, sum), shape);
}

std::optional<Span> span_of(const Graph& graph, NodeId id) {
  const std::optional<Ramp> ramp = ramp_of(graph, id);
  return ramp ? span_of(*graph.symbols, *ramp, graph[id].shape) : std::nullopt;
}

bool is_within(const Graph& graph, NodeId id, Extent length) {
  Symbols& symbols = *graph.symbols;
  const std::optional<Span> span = span_of(graph, id);
  return span && symbols.at_most(0, span->low) &&
         symbols.at_most(span->high, symbols.add(length, -1));
}

bool is_within(const Value& value, Extent length) {
  const Value local = node_of(value) ? value : materialize(value.graph(), value);
  return is_within(Access::scope(local)->graph, Access::id(local), length);
}

std::vector<int64_t> indexed_axes(const Node& node) {
  const auto* general = std::get_if<IndexAttributes>(&node.attributes);
  return general ? general->axes : normalize_axes({}, static_cast<int>(node.axes().size()));
}

bool may_fail(const Graph& graph, const Node& node) {
  for (const auto& body : node.bodies) {
    for (NodeId id = 0; id < body->size(); ++id) {
      if (may_fail(*body, (*body)[id])) return true;
    }
  }
  // A loop that never ends has failed too.
  if (!node.bodies.empty()) return node.op == Op::Loop && node.loop().kind == LoopKind::While;
  if (node.op == Op::Check || node.op == Op::Custom) return true;
  if (!info(node.op).can_fail) return false;
  const std::vector<int64_t> axes = indexed_axes(node);
  const size_t first = node.operands.size() - axes.size();
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!is_within(graph, node.operands[first + i], graph[node.operands[0]].shape[axes[i]]))
      return true;
  }
  return false;
}

bool are_distinct(const Values& arrays) {
  Symbols& symbols = symbols_of(arrays[0]);
  const Shape& shape = arrays[0].shape();
  std::vector<Ramp> ramps;
  for (const Value& array : arrays) {
    const std::optional<Ramp> ramp = ramp_of(array);
    const std::optional<Span> span = ramp ? span_of(symbols, *ramp, shape) : std::nullopt;
    // A negative index could wrap onto another.
    if (span && (symbols.at_most(0, span->low) || symbols.at_most(span->high, -1)))
      ramps.push_back(*ramp);
  }
  Shape open = shape;
  for (size_t round = 0; round < ramps.size(); ++round) {
    for (const Ramp& ramp : ramps) {
      if (!tells_apart(symbols, ramp, open)) continue;
      for (size_t axis = 0; axis < open.size(); ++axis) {
        if (ramp.steps[axis] != 0) open[axis] = 1;
      }
    }
  }
  return symbols.at_most(symbols.product(open), 1);
}

}  // namespace kiln::ir
