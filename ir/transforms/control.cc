// The derivatives of loops and branches. The backward body computes the forward one again.
#include <algorithm>
#include <set>

#include "ir/bodies.h"
#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/transforms/cotangent.h"
#include "ir/transforms/history.h"

namespace kiln::ir {
namespace {

// Tracing a loop again multiplies the work at each level of nesting, so deeper ones never are.
constexpr int kMaxRetracedDepth = 3;

// How a cotangent crosses the edge of a body, as plain values: itself, and then its masks.
struct Layout {
  enum class Mask : uint8_t { None, Scalar, Array };

  static Layout full() { return {Mask::Array, Mask::Array}; }
  static Layout of(const Cotangent& cotangent) {
    if (!cotangent.value.defined()) return {Mask::Scalar, Mask::Scalar};
    const auto kind = [](const Value& mask) {
      return !mask.defined() ? Mask::None : mask.rank() == 0 ? Mask::Scalar : Mask::Array;
    };
    return {kind(cotangent.mask), kind(cotangent.for_products())};
  }
  // As rows of a sequence, where a scalar for each row makes an array.
  static Layout of_rows(const Cotangent& cotangent) {
    const Layout own = of(cotangent);
    const auto widened = [](Mask kind) { return kind == Mask::None ? kind : Mask::Array; };
    return {widened(own.mask), widened(own.for_products)};
  }
  Layout join(const Layout& other) const {
    return {std::max(mask, other.mask), std::max(for_products, other.for_products)};
  }
  bool operator==(const Layout&) const = default;

  // The layout must hold the cotangent.
  void pack(Values& values, const Cotangent& cotangent, const Value& like) const {
    const bool is_zero = !cotangent.value.defined();
    values.push_back(is_zero ? zeros_like(like) : cotangent.clean());
    const auto add = [&](Mask kind, const Value& own) {
      if (kind == Mask::None) return;
      const Shape shape = kind == Mask::Array ? like.shape() : Shape();
      values.push_back(like.graph().full(shape, own.defined() ? own : !is_zero));
    };
    add(mask, cotangent.mask);
    if (for_products != mask) add(for_products, cotangent.for_products());
  }
  Cotangent unpack(Values::const_iterator& next) const {
    Cotangent cotangent{*next++};
    if (mask != Mask::None) cotangent.mask = *next++;
    if (for_products != mask)
      cotangent.product_mask = for_products == Mask::None ? Value() : *next++;
    return cotangent;
  }

  Mask mask = Mask::None, for_products = Mask::None;
};

// Whether the bodies of a loop or branch only index that operand. Its cotangent then gains a few
// elements at a time, so the sum so far is handed to them, rather than zeros of its whole size.
bool is_only_indexed(const Node& owner, size_t operand) {
  const size_t position = operand - (owner.op == Op::Branch ? 1 : 0);
  return std::ranges::all_of(owner.bodies, [&](const auto& body) {
    const NodeId input = body->inputs[position].node;
    for (NodeId id = 0; id < body->size(); ++id) {
      const Node& node = (*body)[id];
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (node.operands[i] != input || node.op == Op::Index) continue;
        if (node.bodies.empty() || !is_only_indexed(node, i)) return false;
      }
    }
    return !(*body)[input].shape.empty();
  });
}

// For each parameter of the body, its cotangent if it is `wanted`, added to any in `sums`.
std::vector<Cotangent> through_body(const Graph& body, const Values& arguments,
                                    const std::vector<bool>& wanted, std::vector<Cotangent> seeds,
                                    const std::vector<Cotangent>& sums = {}) {
  Values wrt;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (wanted[i]) wrt.push_back(arguments[i]);
  }
  if (wrt.empty()) return std::vector<Cotangent>(arguments.size());
  const Values ys = inline_graph(wrt[0].graph(), body, arguments);
  const std::vector<Cotangent> found =
      backpropagate(joined(part_of(arguments, 0, sums.size()), ys), joined(sums, seeds), wrt);
  std::vector<Cotangent> cotangents(arguments.size());
  for (size_t i = 0, next = 0; i < arguments.size(); ++i) {
    if (wanted[i]) cotangents[i] = found[next++];
  }
  return cotangents;
}

// A capture's cotangent from one trip, as the products that it sums, and the rest.
struct Terms {
  // `room` is in elements, which the factors of each product use up.
  void add(const Value& term, bool is_transposed, double& room, int depth = 0) {
    constexpr int kMostDepth = 16;
    if (depth < kMostDepth && is(term, Function::Add)) {
      for (const Value& part : operands_of(term)) add(part, is_transposed, room, depth + 1);
      return;
    }
    if (depth < kMostDepth && is(term, Op::Transpose) && node_of(term)->axes()[0] == 1) {
      return add(operand_of(term), !is_transposed, room, depth + 1);
    }
    if (is(term, Op::Matmul)) {
      const Value a = matrix_transpose(operand_of(term, 0)), b = operand_of(term, 1);
      Symbols& symbols = symbols_of(term);
      const double size = symbols.estimate(symbols.product(a.shape())) +
                          symbols.estimate(symbols.product(b.shape()));
      if (size <= room && symbols.variables(a.shape()[0]).empty()) {
        room -= size;
        factors = joined(factors, is_transposed ? Values{b, a} : Values{a, b});
        return;
      }
    }
    const Value own = is_transposed ? matrix_transpose(term) : term;
    rest = rest.defined() ? rest + own : own;
  }

  Values factors;  // Pairs, each with the axis to sum over first.
  Value rest;
};

// A loop in the other direction. It carries the cotangents of the carries and the running sums for
// the captures, reads the history and the cotangents of the rows, and stacks those of the
// sequences. Where a trip would add a matrix product to a sum, it stacks the factors, and one large
// product follows the loop.
class BackwardLoop {
 public:
  BackwardLoop(const Node& node, const Values& operands, std::vector<bool> wanted,
               const std::vector<Cotangent>& cotangents, const std::vector<Cotangent>& sums)
      : node_(node),
        body_(*node.bodies[0]),
        operands_(operands),
        cotangents_(cotangents),
        sums_(sums),
        wanted_(std::move(wanted)),
        carries_(node.loop().carries),
        first_capture_(carries_ + node.loop().sequences),
        layouts_(operands.size()),
        history_(node, operands) {
    const bool is_deep = Access::root(operands[0].graph()).innermost->depth > kMaxRetracedDepth;
    for (size_t i = 0; i < carries_; ++i) wanted_[i] = is_inexact(operands[i].dtype());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!wanted_[i]) continue;
      (i < carries_ || i >= first_capture_ ? carried_ : stacked_).push_back(i);
      layouts_[i] = is_deep ? Layout::full() : Layout::of(initial(i));
    }
  }

  // Masks cost time in each step, so a carry has one only once a step is seen to give it one.
  std::vector<Cotangent> run() {
    Values results;
    while (results.empty()) results = try_to_emit();
    std::vector<Cotangent> pulled(operands_.size());
    auto next = results.cbegin();
    for (const size_t i : carried_) pulled[i] = layouts_[i].unpack(next);
    history_.note_restored(Values(next, next + std::ssize(history_.carries)));
    next += std::ssize(history_.carries);
    for (const size_t i : stacked_) pulled[i] = layouts_[i].unpack(next);
    for (const size_t i : deferred_) {
      const auto rows = [](const Value& x) {
        return reshape(x, {symbols_of(x).multiply(x.shape()[0], x.shape()[1]), x.shape()[2]});
      };
      const Value a = rows(*next++), b = rows(*next++);
      const Value product = matmul(matrix_transpose(a), b);
      pulled[i].value = wholly_deferred_.erase(i) > 0 ? product : pulled[i].value + product;
    }
    for (size_t i = 0; i < pulled.size(); ++i) {
      if (!continues(i)) pulled[i] = sums_[i] + pulled[i];
    }
    return pulled;
  }

 private:
  // Leaves in `pulled` what must still be summed in the loop, and gives the factors of the rest.
  Values defer_products(std::vector<Cotangent>& pulled, const Values& rows) {
    Symbols& symbols = symbols_of(operands_[0]);
    double room = 0;
    for (const Value& row : rows)
      room += cost::kMostStackedGrowth * symbols.estimate(symbols.product(row.shape()));
    Values factors;
    deferred_.clear();
    wholly_deferred_.clear();
    // Under vmap, a measured number of trips may be padded.
    for (size_t i = first_capture_;
         i < pulled.size() && symbols.variables(node_.extents[0]).empty(); ++i) {
      Cotangent& cotangent = pulled[i];
      if (cotangent.value.rank() != 2 || (!cotangent.is_clean && cotangent.mask.rank() > 0))
        continue;
      Terms terms;
      terms.add(cotangent.value, false, room);
      if (terms.factors.empty()) continue;
      for (const Value& factor : terms.factors)
        factors.push_back(cotangent.is_clean ? factor : where(cotangent.mask, factor, 0));
      deferred_.insert(deferred_.end(), terms.factors.size() / 2, i);
      if (!terms.rest.defined()) wholly_deferred_.insert(i);
      cotangent.value = terms.rest.defined() ? terms.rest : zeros_like(cotangent.value);
    }
    return factors;
  }

  Cotangent initial(size_t operand) const {
    return operand < carries_   ? cotangents_[operand]
           : continues(operand) ? sums_[operand]
                                : Cotangent();
  }

  // Whether each trip adds to the operand's whole cotangent so far.
  bool continues(size_t operand) const {
    return operand >= first_capture_ && wanted_[operand] && is_only_indexed(node_, operand);
  }

  // Gives nothing if a layout had to grow.
  Values try_to_emit() {
    const kiln::Graph builder = operands_[0].graph();
    Values all;
    for (const size_t i : carried_) layouts_[i].pack(all, initial(i), operands_[i]);
    Values sequences;
    for (const Cotangent& rows : std::span(cotangents_).subspan(carries_)) {
      if (!rows.value.defined()) continue;
      sequences.push_back(rows.clean());
      if (rows.mask.rank() > 0) sequences.push_back(rows.mask);
    }
    all = joined(all, history_.carries);
    const LoopAttributes loop{
        std::ssize(all),
        std::ssize(sequences) + std::ssize(history_.sequences) + node_.loop().sequences,
        node_.loop().kind == LoopKind::Reverse ? LoopKind::Forward : LoopKind::Reverse};
    // The captures are parameters too, since each needs a cotangent of its own.
    all = joined(joined(all, sequences), joined(history_.sequences, part_of(operands_, carries_)));
    std::vector<Type> parameters = types_of(all);
    for (int64_t i = loop.carries; i < loop.carries + loop.sequences; ++i)
      parameters[i].shape.erase(parameters[i].shape.begin());
    has_grown_ = false;
    const Traced traced =
        trace_bodies(builder, parameters, {[&](const Values& now) { return step(now); }});
    if (has_grown_) return {};
    return emit_with_bodies(builder, {.op = Op::Loop, .attributes = loop, .extents = node_.extents},
                            all, traced);
  }

  Values step(const Values& now) {
    std::vector<Cotangent> seeds(cotangents_.size()), sums(operands_.size());
    auto next = now.cbegin();
    for (const size_t i : carried_) (i < carries_ ? seeds : sums)[i] = layouts_[i].unpack(next);
    const auto take = [&](const Values& likes) {
      next += std::ssize(likes);
      return Values(next - std::ssize(likes), next);
    };
    const Values undoing = take(history_.carries);
    for (size_t i = carries_; i < seeds.size(); ++i) {
      const Cotangent& rows = cotangents_[i];
      if (!rows.value.defined()) continue;
      seeds[i] = {*next++, rows.mask, true, rows.product_mask};
      if (rows.mask.rank() > 0) seeds[i].mask = *next++;
    }
    const Values recorded = take(history_.sequences);
    const Values arguments = history_.before_trip(undoing, recorded, Values(next, now.end()));
    std::vector<Cotangent> continued(sums.size());
    for (const size_t i : carried_) {
      if (continues(i)) std::swap(continued[i], sums[i]);
    }
    std::vector<Cotangent> pulled = through_body(body_, arguments, wanted_, seeds, continued);
    const Values factors = defer_products(
        pulled, joined(recorded, part_of(arguments, carries_, first_capture_ - carries_)));
    Values results;
    for (const size_t i : carried_) {
      const Cotangent total = sums[i] + pulled[i];
      const Layout needed = layouts_[i].join(Layout::of(total));
      has_grown_ = std::exchange(layouts_[i], needed) != needed || has_grown_;
      needed.pack(results, total, arguments[i]);
    }
    results = joined(results, history_.after_trip(arguments, recorded));
    for (const size_t i : stacked_) {
      layouts_[i] = Layout::of_rows(pulled[i]);
      layouts_[i].pack(results, pulled[i], arguments[i]);
    }
    return joined(results, factors);
  }

  const Node& node_;
  const Graph& body_;
  const Values& operands_;
  const std::vector<Cotangent>&cotangents_, &sums_;
  std::vector<bool> wanted_;
  size_t carries_, first_capture_;
  std::vector<Layout> layouts_;            // Of each wanted operand's cotangent.
  std::vector<size_t> carried_, stacked_;  // The wanted operands, by how their cotangents leave.
  std::vector<size_t> deferred_;           // The capture that each product after the loop adds to.
  std::set<size_t> wholly_deferred_;
  History history_;
  bool has_grown_ = false;
};

// One trip of a while loop for all its rows. Those that have ended keep their values.
Values step_all_rows(const Graph& body, const Values& arguments) {
  const Value& goes_on = arguments[0];
  Values next = inline_graph(goes_on.graph(), body, arguments);
  for (size_t i = 0; i < next.size() && goes_on.rank() > 0; ++i) {
    if (same(next[i], arguments[i])) continue;
    next[i] = i == 0 ? goes_on & next[i] : where_rows(goes_on, next[i], arguments[i]);
  }
  return next;
}

// The counted loop that does what a while loop does. To find the count, that runs once more.
Node as_counted(const Node& node, const Values& operands) {
  const kiln::Graph builder = operands[0].graph();
  const Graph& body = *node.bodies[0];
  const size_t carries = node.loop().carries;
  const auto counting = [&](const Values& now) {
    const Values arguments = joined(part_of(now, 0, carries), part_of(operands, carries));
    return joined(inline_graph(builder, body, arguments), {now.back() + 1});
  };
  const Values first =
      joined(part_of(operands, 0, carries), {builder.zeros(operands[0].shape(), DType::I64)});
  const Value trips = emit_loop(builder, LoopKind::While, {}, first, {}, counting).back();
  const auto step = [&](const Values& now) { return step_all_rows(body, now); };
  Node counted = node;
  std::get<LoopAttributes>(counted.attributes).kind = LoopKind::Forward;
  counted.extents = {measure(largest_size(trips))};
  counted.bodies = trace_bodies(builder, types_of(operands), {step}).bodies;
  return counted;
}

}  // namespace

std::vector<Cotangent> pull_back_recomputed(const Graph& graph, const Values& arguments,
                                            const std::vector<bool>& wanted,
                                            const std::vector<Cotangent>& cotangents) {
  const kiln::Graph builder = builder_of(arguments);
  Values anew = arguments;
  for (Value& x : anew) {
    if (!uniform_value(x)) x = emit(builder, {.op = Op::Barrier}, {x});
  }
  std::vector<std::optional<Layout>> layouts;
  const auto backward = [&](const Values& fresh) {
    Values packed;
    for (const Cotangent& pulled : through_body(graph, fresh, wanted, cotangents)) {
      auto& layout = layouts.emplace_back();
      if (pulled.value.defined())
        layout.emplace(Layout::of(pulled)).pack(packed, pulled, fresh[layouts.size() - 1]);
    }
    return packed;
  };
  const Values results = isolated(builder, backward, anew);
  std::vector<Cotangent> pulled;
  auto next = results.cbegin();
  for (const auto& layout : layouts) pulled.push_back(layout ? layout->unpack(next) : Cotangent());
  return pulled;
}

std::vector<Cotangent> pull_back_branch(const Node& node, const Values& operands,
                                        const std::vector<bool>& wanted,
                                        const std::vector<Cotangent>& cotangents,
                                        std::vector<Cotangent> sums) {
  // A value used only by the branch not taken gets a masked zero, which NaN does not change.
  const Layout layout = Layout::full();
  const kiln::Graph builder = operands[0].graph();
  const Values captures(operands.begin() + 1, operands.end());
  const std::vector<bool> wanted_captures(wanted.begin() + 1, wanted.end());
  std::vector<Cotangent> continued(captures.size());
  for (size_t i = 1; i < operands.size(); ++i) {
    if (wanted[i] && is_only_indexed(node, i)) std::swap(continued[i - 1], sums[i]);
  }
  std::vector<Body> functions;
  for (const auto& body : node.bodies) {
    functions.emplace_back([&](const Values& arguments) {
      const auto pulled = through_body(*body, arguments, wanted_captures, cotangents, continued);
      Values results;
      for (size_t i = 0; i < captures.size(); ++i) {
        if (wanted_captures[i]) layout.pack(results, pulled[i], captures[i]);
      }
      return results;
    });
  }
  const Traced traced = trace_bodies(builder, types_of(captures), functions);
  Values all = operands;
  all.insert(all.end(), traced.captures.begin(), traced.captures.end());
  const Values results = emit_all(builder, {.op = Op::Branch, .bodies = traced.bodies}, all);
  auto next = results.cbegin();
  for (size_t i = 1; i < operands.size(); ++i) {
    if (wanted[i]) sums[i] = sums[i] + layout.unpack(next);
  }
  return sums;
}

std::vector<Cotangent> pull_back_loop(const Node& node, const Values& operands,
                                      const std::vector<bool>& wanted,
                                      const std::vector<Cotangent>& cotangents,
                                      std::vector<Cotangent> sums) {
  const Node counted = node.loop().kind == LoopKind::While ? as_counted(node, operands) : node;
  return BackwardLoop(counted, operands, wanted, cotangents, sums).run();
}

}  // namespace kiln::ir
