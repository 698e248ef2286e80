#include "ir/kernel/sweep.h"

#include <algorithm>
#include <cmath>

#include "ir/scalar.h"

namespace kiln::ir {
namespace {

TileOperands split(const Sweep::Contraction& contraction, int reduced, int other) {
  TileOperands operands;
  std::unordered_set<Expr> seen;
  const auto visit = [&](Expr part, const auto& self) -> void {
    if (part->is_index() || !part->depends_on(bit(reduced)) || !seen.insert(part).second) return;
    if (!part->depends_on(bit(other))) {
      operands.left.push_back(before_widening(part));
    } else if (!part->depends_on(bit(kRow))) {
      operands.right.push_back(before_widening(part));
    } else {
      for (const Expr operand : part->operands) self(operand, self);
    }
  };
  const Expr term = contraction.term;
  visit(term, visit);
  const auto is_kept = [&](Expr factor) {
    return before_widening(factor) == operands.left[0] ||
           before_widening(factor) == operands.right[0];
  };
  operands.is_plain_product =
      contraction.reduction == Reduction::Sum && term->kind == Expression::Kind::Apply &&
      term->function == Function::Multiply && operands.left.size() == 1 &&
      operands.right.size() == 1 && std::ranges::all_of(term->operands, is_kept);
  return operands;
}

Expr constant_of(Expressions& expressions, double number, DType dtype) {
  const Scalar scalar = Scalar::of(number).cast(dtype);
  return expressions.constant(dtype, &scalar.bits);
}

}  // namespace

bool Sweep::only_stores() const {
  return std::ranges::count(sinks, Sink::Kind::Store, &Sink::kind) == std::ssize(sinks);
}

TileOperands operands_of(const Sweep::Source& source) { return split(source, kSerial, kColumn); }

TileOperands operands_of(const Sweep::Sink& sink) { return split(sink, kColumn, kSerial); }

Expr corrected(Expressions& expressions, const Sweep::Sink& follower, Expr total, Expr before,
               Expr after) {
  ir::Expressions& e = expressions;
  const Expr is_same = e.apply(Function::Equal, DType::Bool, {before, after});
  if (follower.correction == Sweep::Sink::Correction::Restart) {
    const Expr was_nan = e.apply(Function::NotEqual, DType::Bool, {before, before});
    return e.apply(Function::Where, total->dtype,
                   {e.apply(Function::Or, DType::Bool, {is_same, was_nan}), total,
                    e.identity(follower.reduction, total->dtype)});
  }
  const DType dtype = before->dtype;
  const Expr fall = e.apply(
      Function::Where, dtype,
      {is_same, constant_of(e, 0, dtype), e.apply(Function::Subtract, dtype, {before, after})});
  const Expr factor = e.apply(find_function("exp", 1), dtype, {fall});
  return e.apply(Function::Multiply, total->dtype, {total, e.cast(factor, total->dtype)});
}

Expr worst_of(Expressions& expressions, Reduction reduction, DType dtype) {
  if (!is_float(dtype) || reduction == Reduction::Maximum)
    return expressions.identity(reduction, dtype);
  return constant_of(expressions, NAN, dtype);
}

Expr before_widening(Expr value) {
  while (value->kind == Expression::Kind::Apply && value->function == Function::Cast &&
         is_float(value->dtype) && is_float(value->operands[0]->dtype) &&
         size_of(value->operands[0]->dtype) < size_of(value->dtype)) {
    value = value->operands[0];
  }
  return value;
}

std::vector<Expr> roots_of(const Sweep& sweep) {
  std::vector<Expr> roots;
  roots.reserve(sweep.sources.size());
  for (const Sweep::Source& source : sweep.sources) roots.push_back(source.term);
  for (const Sweep::Sink& sink : sweep.sinks) {
    roots.push_back(sink.term);
    for (const Sweep::Sink::Output& output : sink.outputs) {
      if (output.label != nullptr) roots.push_back(output.label);
    }
  }
  return roots;
}

void rewrite(Sweep& sweep, Rewriter& rewriter) {
  for (Sweep::Source& source : sweep.sources) source.term = rewriter(source.term);
  for (Sweep::Sink& sink : sweep.sinks) {
    sink.term = rewriter(sink.term);
    for (Sweep::Sink::Output& output : sink.outputs) {
      output.destination = rewriter(output.destination);
      if (output.label != nullptr) output.label = rewriter(output.label);
    }
  }
}

}  // namespace kiln::ir
