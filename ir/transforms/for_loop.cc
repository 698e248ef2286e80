// Loops over a counter. One whose trips are independent becomes its body under vmap, with a row for
// each trip. That happens as it is built, so a loop around it, and a gradient, see whole arrays.
#include "base/fail.h"
#include "base/variables.h"
#include "ir/bodies.h"
#include "ir/custom.h"
#include "ir/ops/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/transformations.h"
#include "ir/transforms/batch.h"
#include "ir/transforms/folds.h"
#include "ir/transforms/touches.h"
#include "ir/verify.h"

namespace kiln {
namespace ir {
namespace {

// Elements of a trip's largest array. So large a trip has vectors, threads and a GPU by itself. One
// whose arrays would be padded gains less.
constexpr double kLargestTrip = 1 << 17, kLargestPaddedTrip = 1 << 10;
// Elements. More rows than make so large an array are taken in several rounds, to bound the memory.
constexpr double kLargestRound = 1 << 25;

// Whether what one touch covers in a trip is clear of what another covers in every later trip.
bool is_clear_of_later(const Touch& first, const Touch& second, const Node& counter,
                       Symbols& symbols) {
  const Extent last = counter.extents[1];
  const Extent now = symbols.variable(symbols.add(last, -1)), next = symbols.add(now, 1);
  const int variable = counter.extents[0].symbol;
  Substitution earlier(symbols, symbols, {{variable, now}});
  Substitution later(
      symbols, symbols,
      {{variable, symbols.add(next, symbols.variable(symbols.subtract(last, next)))}});
  for (size_t axis = 0; axis < first.box.size(); ++axis) {
    const std::optional<Span>&a = first.box[axis], &b = second.box[axis];
    if (a && b &&
        (symbols.at_most(symbols.add(earlier(a->high), 1), later(b->low)) ||
         symbols.at_most(symbols.add(later(b->high), 1), earlier(a->low)))) {
      return true;
    }
  }
  return false;
}

// Why the trips cannot update the array together, or nothing. The symbols are a scratch copy.
std::string conflict_among(const std::vector<Touch>& touches, const Node* counter,
                           Symbols symbols) {
  for (const Touch& first : touches) {
    for (const Touch& second : touches) {
      const bool commute =
          first.reduction == second.reduction && first.reduction != Reduction::Assign;
      if ((!first.writes && !second.writes) || commute ||
          (counter != nullptr && is_clear_of_later(first, second, *counter, symbols))) {
        continue;
      }
      return first.writes && second.writes ? "two trips may write the same element of {}"
                                           : "a trip may read an element of {} that another writes";
    }
  }
  return {};
}

// The elements of the largest array that a body computes.
double largest_array(const Graph& body) {
  double largest = 1;
  body.has([&](const Node& node) {
    const bool is_passed_on = node.op == Op::Input || node.op == Op::Result ||
                              node.op == Op::IndexUpdate || node.op == Op::Check ||
                              node.op == Op::Constant || is_view(node.op) ||
                              (node.op == Op::Iota && !node.shape[0].is_static());
    if (!is_passed_on)
      largest = std::max(largest, body.symbols->estimate(body.symbols->product(node.shape)));
    return false;
  });
  return largest;
}

class Trips {
 public:
  Trips(const Node& loop, Values operands)
      : builder_(operands.back().graph()),
        symbols_(symbols_of(builder_)),
        body_(*loop.bodies[0]),
        count_(loop.extents[0]),
        counter_(counter_of(loop, operands)),
        operands_(std::move(operands)),
        carries_(loop.loop().carries) {}

  Verdict judge() {
    if (body_.has([](const Node& node) { return node.op == Op::Custom && !is_derivative(node); }))
      return {"it prints, or calls a kernel or callback"};
    for (size_t i = 0; i < carries_.size(); ++i) {
      if (std::string reason = classify(i); !reason.empty())
        return {std::move(reason), static_cast<int>(i)};
    }
    const auto is_padded = [&](const Node& node) {
      return std::ranges::any_of(node.shape, [&](Extent extent) {
        return std::ranges::count(symbols_.variables(extent), counter_->extents[0].symbol) > 0;
      });
    };
    const bool pads = counter_ != nullptr && body_.has(is_padded);
    if (largest_array(body_) > (pads ? kLargestPaddedTrip : kLargestTrip))
      return {"each trip is large enough to run in parallel by itself"};
    return {};
  }

  Values run() {
    const Values initial = part_of(operands_, 0, carries_.size());
    auto rows = static_cast<int64_t>(kLargestRound / largest_array(body_));
    const bool is_unbounded = !symbols_.variables(widest(symbols_, count_)).empty() &&
                              body_.has([](const Node& node) { return node.op == Op::Loop; });
    if (!is_unbounded && symbols_.estimate(count_) <= static_cast<double>(rows))
      return run(initial, 0, count_);
    if (count_.is_static()) rows = even_share(count_.factor, rows);
    const Extent rounds = symbols_.divide_up(count_, rows);
    const auto step = [&](const Values& now) {
      const Extent first = symbols_.multiply(measure(now.back(), symbols_.last_of(rounds)), rows);
      return run(part_of(now, 0, initial.size()), first,
                 symbols_.minimum(symbols_.subtract(count_, first), rows));
    };
    return emit_loop(builder_, LoopKind::Forward, {rounds}, initial, {iota(builder_, {rounds}, 0)},
                     step);
  }

 private:
  struct Carry {
    enum class Kind : uint8_t { Unchanged, Unread, Folded, Shared };
    Kind kind = Kind::Unchanged;
    Fold fold;
  };

  // A divisor of `count` a little below `most`, if there is one near, so that all rounds are alike.
  static int64_t even_share(int64_t count, int64_t most) {
    constexpr int64_t kMostTries = 1000;
    const int64_t fewest = (count + most - 1) / most;
    for (int64_t rounds = fewest; rounds < std::min(4 * fewest, fewest + kMostTries); ++rounds) {
      if (count % rounds == 0) return count / rounds;
    }
    return most;
  }

  std::string classify(size_t i) {
    using enum Carry::Kind;
    const NodeId input = body_.inputs[i].node;
    if (body_.outputs[i].node == input) return {};
    bool is_read = std::ranges::count(body_.outputs, input, &Output::node) > 0;
    for (NodeId id = 0; id < body_.size(); ++id)
      is_read |= std::ranges::count(body_[id].operands, input) > 0;
    if (!is_read) return carries_[i].kind = Unread, "";
    if (const std::optional<Fold> fold = fold_of(body_, i))
      return carries_[i] = {Folded, *fold}, "";
    const auto touches = touches_of(body_, i, counter_);
    if (!touches) return "a trip needs {} from the one before";
    carries_[i].kind = Shared;
    return conflict_among(*touches, counter_, symbols_);
  }

  Values run(Values carries, Extent first, Extent rows) const {
    using enum Carry::Kind;
    const Batch batch{.builder = builder_, .size = rows, .is_loop = true};
    MappedValues arguments;
    for (const Value& operand : operands_) arguments.push_back({operand});
    arguments[carries.size()] = {from_ramp(builder_, {first, {1}}, {rows}), true};
    for (size_t i = 0; i < carries.size(); ++i) {
      const Value& x = carries[i];
      const auto& [kind, fold] = carries_[i];
      arguments[i] = {
          kind == Folded ? full_like(x, neutral(builder_, fold.reduction, x.dtype())) : x, false,
          kind == Shared ? static_cast<int>(i) : -1};
    }
    const MappedValues results = batch.run(body_, arguments);
    for (size_t i = 0; i < carries.size(); ++i) {
      const auto& [kind, fold] = carries_[i];
      if (kind == Shared) carries[i] = results[i].value;
      if (kind == Folded) carries[i] = fold.finish(carries[i], batch.spread(results[i]));
      if (kind == Unread) carries[i] = last_or(carries[i], results[i], rows);
    }
    return carries;
  }

  Value last_or(const Value& initial, const Mapped& result, Extent rows) const {
    const auto last = [&] {
      return Values{result.has_rows ? result.value[{builder_.size(rows) - 1}] : result.value};
    };
    if (symbols_.at_most(1, rows)) return last()[0];
    return cond(builder_.size(rows) > 0, last, [&] { return Values{initial}; })[0];
  }

  kiln::Graph builder_;
  Symbols& symbols_;
  const Graph& body_;
  Extent count_;
  const Node* counter_;
  Values operands_;
  std::vector<Carry> carries_;
};

}  // namespace

Values for_loop(const Value& count, const CountedBody& body, const Values& initial, bool is_inner,
                Verdict& verdict) {
  const kiln::Graph builder = builder_of(joined({count}, initial));
  Symbols& symbols = symbols_of(builder);
  if (!is_integer(count.dtype()) || count.rank() > 0)
    fail(ErrorKind::Type, "a number of trips must be an integer scalar, not {}", describe(count));
  const std::optional<Extent> known = count.as_extent();
  const Extent trips = known ? symbols.maximum(*known, 0) : builder.extent(maximum(count, 0));
  Values carries = materialized(builder, initial);
  if (trips == 0) return carries;
  const auto step = [&](const Values& arguments) {
    const Values now = part_of(arguments, 0, carries.size());
    const Value counter = builder.size(measure(arguments.back(), symbols.last_of(trips)));
    return next_carries(body(counter, now), now);
  };
  const Values leading = joined(carries, {iota(builder, {trips}, 0)});
  const Traced traced = trace_bodies(builder, joined(types_of(carries), {{DType::I64}}), {step});
  if (carries.empty()) return {};
  const Node loop{.op = Op::Loop,
                  .attributes = LoopAttributes{std::ssize(carries), 1},
                  .extents = {trips},
                  .bodies = traced.bodies};
  const Values operands = joined(leading, traced.captures);
  Values serial = emit_all(builder, loop, operands);
  Trips rows(loop, operands);
  // As a loop, it can go on or end in each row of the one around it, with no padding.
  verdict = is_inner && !known ? Verdict{"it is inside another loop, and data decide its length"}
                               : rows.judge();
  if (!verdict.reason.empty()) return serial;
  try {
    return rows.run();
  } catch (const Ragged&) {
    verdict = {"its trips differ too much in the sizes of their arrays, or in what they write"};
    return serial;
  }
}

}  // namespace ir

Values for_loop(const Value& count, const CountedBody& body, const Values& initial) {
  const kiln::Graph builder = ir::builder_of(ir::joined({count}, initial));
  ir::Verdict verdict;
  return ir::for_loop(count, body, initial, ir::Access::root(builder).innermost->depth > 0,
                      verdict);
}

}  // namespace kiln
