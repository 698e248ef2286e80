#include "passes/kernel/sweeps/followers.h"

#include <algorithm>
#include <limits>

#include "base/dtypes.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using ir::Function;
using Sink = ir::Sweep::Sink;

bool is(Expr value, Function function) {
  return value->kind == ir::Expression::Kind::Apply && value->function == function;
}

bool is_rounding(Expr value) {
  return is(value, Function::Cast) && is_float(value->dtype) && is_float(value->operands[0]->dtype);
}

Expr before_rounding(Expr value) {
  while (is_rounding(value)) value = value->operands[0];
  return value;
}

const Sink& sink_of(const Tiled& tiled) { return tiled.sweep.sinks[0]; }

class Matcher {
 public:
  Matcher(Tiled& tiled, std::span<const Tiled> members, int leader, ir::Expressions& expressions)
      : tiled_(tiled),
        members_(members),
        leader_(leader),
        compared_(ir::before_widening(sink_of(members[leader]).term)),
        expressions_(expressions) {}

  bool restarts() const {
    const Sink& sink = sink_of(tiled_);
    const Expr term = sink.term;
    if (!is(term, Function::Where) || !is_free(term->operands[1]) ||
        term->operands[2] != expressions_.identity(sink.reduction, term->dtype)) {
      return false;
    }
    const Expr test = term->operands[0];
    if (!is(test, Function::Or)) return is_tie(test);
    const auto is_nan = [&](Expr other) {
      return is(other, Function::NotEqual) &&
             std::ranges::all_of(other->operands, [&](Expr x) { return is_compared(x); });
    };
    return (is_tie(test->operands[0]) && is_nan(test->operands[1])) ||
           (is_tie(test->operands[1]) && is_nan(test->operands[0]));
  }

  // The term with the maximum so far, if it is a multiple of the exponential; otherwise null.
  Expr rescaled(Expr term) {
    if (term->kind != ir::Expression::Kind::Apply) return nullptr;
    std::vector<Expr> operands = term->operands;
    if (info(term->function).name == "exp") {
      operands[0] = exponent(operands[0]);
    } else if (is_rounding(term) || is(term, Function::Negative)) {
      operands[0] = rescaled(operands[0]);
    } else if (is(term, Function::Multiply)) {
      if (is_free(operands[0])) std::swap(operands[0], operands[1]);
      operands[0] = is_free(operands[1]) ? rescaled(operands[0]) : nullptr;
    } else if (is(term, Function::Divide) || is(term, Function::DivideByReciprocal) ||
               is(term, Function::QuotientForSum)) {
      if (tiled_.divisor == nullptr && is_sum_of_exponentials(operands[1])) {
        tiled_.divisor = operands[1];
        return rescaled(operands[0]);
      }
      operands[0] = is_free(operands[1]) ? rescaled(operands[0]) : nullptr;
    } else {
      return nullptr;
    }
    return operands[0] == nullptr ? nullptr : expressions_.rebuild(term, std::move(operands));
  }

 private:
  bool is_free(Expr value) const {
    return std::ranges::none_of(ir::loads_of({&value, 1}), [&](Expr load) {
      return std::ranges::any_of(members_, [&](const Tiled& member) {
        return member.definition->buffer() == load->buffer();
      });
    });
  }

  bool is_compared(Expr value) const { return ir::before_widening(value) == compared_; }

  // The leader is one of the values compared, so casts that hold those do not change it.
  bool is_leader(Expr value) const {
    while (is_rounding(value) && promote(value->dtype, compared_->dtype) == value->dtype)
      value = value->operands[0];
    return value == sink_of(members_[leader_]).outputs[0].destination;
  }

  bool is_tie(Expr test) const {
    if (!is(test, Function::Equal)) return false;
    const Expr left = test->operands[0], right = test->operands[1];
    return (is_compared(left) && is_leader(right)) || (is_leader(left) && is_compared(right));
  }

  bool is_gap(Expr value) const {
    return is(value, Function::Subtract) && is_compared(value->operands[0]) &&
           is_leader(value->operands[1]);
  }

  Expr exponent(Expr value) {
    // A difference from the maximum so far would not round as the true one does in any case.
    if (is_rounding(value)) {
      const Expr inner = exponent(before_rounding(value));
      return inner == nullptr ? nullptr : expressions_.cast(inner, value->dtype);
    }
    // In this form, which logsumexp has, a tie between infinities is zero.
    if (is(value, Function::Where) && is_tie(value->operands[0]) && is_gap(value->operands[2]) &&
        value->operands[1] == expressions_.identity(ir::Reduction::Sum, value->dtype)) {
      return value;
    }
    if (!is_gap(value)) return nullptr;
    // A row may begin with masked elements, which must not become NaN until it is known that all
    // are.
    tiled_.needs_finite_leader = true;
    constexpr float kLowestSingle = std::numeric_limits<float>::lowest();
    constexpr double kLowestDouble = std::numeric_limits<double>::lowest();
    const Expr lowest = expressions_.constant(
        value->dtype, by_precision<const void*>(value->dtype, &kLowestSingle, &kLowestDouble));
    const Expr shift = expressions_.combine(ir::Reduction::Maximum, value->operands[1], lowest);
    return expressions_.rebuild(value, {value->operands[0], shift});
  }

  // Such a sum is from 1 to the length of the row, so dividing by it last changes only roundings.
  bool is_sum_of_exponentials(Expr divisor) const {
    return std::ranges::any_of(members_, [&](const Tiled& member) {
      const Sink& sink = sink_of(member);
      const Expr term = before_rounding(sink.term);
      return sink.outputs[0].destination == before_rounding(divisor) && sink.leader == leader_ &&
             sink.correction == Sink::Correction::Rescale && member.divisor == nullptr &&
             !member.reduces_further() && term->kind == ir::Expression::Kind::Apply &&
             info(term->function).name == "exp";
    });
  }

  Tiled& tiled_;
  std::span<const Tiled> members_;
  const int leader_;
  const Expr compared_;
  ir::Expressions& expressions_;
};

bool may_lead(const Tiled& member) {
  const Sink& sink = sink_of(member);
  return sink.kind == Sink::Kind::Total && sink.depth == 1 && sink.leader < 0 &&
         (sink.reduction == ir::Reduction::Maximum || sink.reduction == ir::Reduction::Minimum) &&
         !member.reduces_further();
}

}  // namespace

std::optional<Tiled> as_follower(Tiled tiled, std::span<const Tiled> members,
                                 ir::Expressions& expressions) {
  Sink& sink = tiled.sweep.sinks[0];
  if (sink.kind != Sink::Kind::Total) return std::nullopt;
  for (int leader = 0; leader < std::ssize(members); ++leader) {
    if (!may_lead(members[leader])) continue;
    Matcher matcher(tiled, members, leader, expressions);
    sink.leader = leader;
    tiled.divisor = nullptr;
    tiled.needs_finite_leader = false;
    if (matcher.restarts()) {
      sink.correction = Sink::Correction::Restart;
      return tiled;
    }
    const bool may_rescale = sink.reduction == ir::Reduction::Sum &&
                             sink_of(members[leader]).reduction == ir::Reduction::Maximum;
    if (const Expr term = may_rescale ? matcher.rescaled(sink.term) : nullptr) {
      sink.term = term;
      sink.correction = Sink::Correction::Rescale;
      return tiled;
    }
  }
  return std::nullopt;
}

}  // namespace kiln::passes
