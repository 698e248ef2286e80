// Interning and values. The index algebra is in index.cc, and the walks in walks.cc.
#include "ir/kernel/expression.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <tuple>

#include "base/dispatch.h"
#include "ir/scalar.h"

namespace kiln::ir {
namespace {

using Kind = Expression::Kind;

// The range of an integer dtype. A u64 does not fit, and so is never taken to be small.
std::pair<int64_t, int64_t> range_of(DType dtype) {
  if (is_float(dtype) || dtype == DType::U64) return {INT64_MIN, INT64_MAX};
  return dispatch(dtype, []<typename T>() {
    return std::pair(static_cast<int64_t>(std::numeric_limits<T>::lowest()),
                     static_cast<int64_t>(std::numeric_limits<T>::max()));
  });
}

bool holds(DType dtype, Expr value) {
  const auto [low, high] = range_of(dtype);
  return is_integer(dtype) && dtype != DType::U64 && !is_float(value->dtype) &&
         value->dtype != DType::U64 && low <= value->low && value->high <= high;
}

Expression value_of(Kind kind, DType dtype, std::vector<Expr> operands) {
  Expression value{.kind = kind, .dtype = dtype, .operands = std::move(operands)};
  std::tie(value.low, value.high) = range_of(dtype);
  return value;
}

// Clamped and selected indices need no check if their bounds are known.
void narrow_bounds(Expression& value) {
  if (!is_integer(value.dtype) || value.dtype == DType::U64) return;
  const Expr first = value.operands.front();
  const Expr last = value.operands.back();
  if (value.function == Function::Minimum) {
    value.low = std::min(first->low, last->low);
    value.high = std::min(first->high, last->high);
  } else if (value.function == Function::Maximum) {
    value.low = std::max(first->low, last->low);
    value.high = std::max(first->high, last->high);
  } else if (value.function == Function::Where) {
    value.low = std::min(value.operands[1]->low, last->low);
    value.high = std::max(value.operands[1]->high, last->high);
  } else if (value.function == Function::Cast && holds(value.dtype, first)) {
    value.low = first->low;
    value.high = first->high;
  }
}

// Arithmetic on positions (`arange(n) + 1`) stays in the index algebra, far from overflow.
Expr as_small_index(Expressions& expressions, Expr value) {
  constexpr int64_t kSmall = int64_t{1} << 30;
  if (value->dtype != DType::I64 || value->low < -kSmall || value->high > kSmall) return nullptr;
  if (value->kind == Kind::Constant) return expressions.number(value->low);
  return value->kind == Kind::FromIndex ? value->operands[0] : nullptr;
}

Expr apply_to_indices(Expressions& expressions, Function function, Expr left, Expr right) {
  left = as_small_index(expressions, left);
  right = as_small_index(expressions, right);
  if (left == nullptr || right == nullptr) return nullptr;
  if (function == Function::Add) return expressions.add(left, right);
  if (function == Function::Subtract) return expressions.add(left, expressions.scale(right, -1));
  if (function == Function::Multiply && (left->is_number() || right->is_number())) {
    return expressions.multiply(left, right);
  }
  return nullptr;
}

// A comparison that the bounds decide, or a choice by one. What is dropped must hold no check.
Expr decided(Expressions& expressions, Function function, std::span<const Expr> operands) {
  const Expr first = operands.front(), last = operands.back();
  if (function == Function::Where && first->kind == Kind::Constant) {
    const bool holds = first->number != 0;
    return operands[holds ? 2 : 1]->depends_on(kCanFail) ? nullptr : operands[holds ? 1 : 2];
  }
  if (function != Function::Less || !is_signed(first->dtype) || !is_integer(first->dtype) ||
      first->depends_on(kCanFail) || last->depends_on(kCanFail)) {
    return nullptr;
  }
  const bool is_less = first->high < last->low;
  return is_less || first->low >= last->high ? expressions.constant(DType::Bool, &is_less)
                                             : nullptr;
}

bool is_negation(Expr value) {
  return value->kind == Kind::Apply && value->function == Function::Negative;
}

// LLVM 19, which is also inside PoCL, can drop the magnitude from a test such as |x| > 0 when it
// merges that with another test of x. So such a test is always stated on x itself.
Expr compare_magnitude_with_zero(Expressions& expressions, Function function, Expr left,
                                 Expr right) {
  if ((function != Function::Less && function != Function::LessEqual) || !is_float(left->dtype))
    return nullptr;
  const auto is_zero = [](Expr e) {
    return e->kind == Kind::Constant &&
           static_cast<uint64_t>(e->number) << (65 - 8 * size_of(e->dtype)) == 0;
  };
  if (is_zero(left) == is_zero(right)) return nullptr;
  bool zero_first = is_zero(left);
  const Expr zero = zero_first ? left : right;
  Expr magnitude = zero_first ? right : left;
  if (is_negation(magnitude)) {
    magnitude = magnitude->operands[0];
    zero_first = !zero_first;
  }
  if (magnitude->kind != Kind::Apply || info(magnitude->function).spelling != "fabs")
    return nullptr;
  const Expr x = magnitude->operands[0];
  const auto test = [&](Function f, Expr a, Expr b) {
    return expressions.apply(f, DType::Bool, {a, b});
  };
  if (function == Function::LessEqual) return test(Function::Equal, x, zero_first ? x : zero);
  if (!zero_first) return test(Function::Less, x, x);
  return test(Function::Or, test(Function::Less, x, zero), test(Function::Less, zero, x));
}

// Signs move outwards, which is exact, so that f(|a * b|) and f(|a * -b|) are found to be equal.
Expr without_signs(Expressions& expressions, Function function, std::vector<Expr> operands) {
  const auto negated = std::ranges::find_if(operands, is_negation);
  if (negated == operands.end()) return nullptr;
  const DType dtype = (*negated)->dtype;
  *negated = (*negated)->operands[0];
  if (function == Function::Negative) return *negated;
  if (info(function).spelling == "fabs") return expressions.apply(function, dtype, operands);
  if (function != Function::Multiply && function != Function::Divide) return nullptr;
  return expressions.apply(Function::Negative, dtype,
                           {expressions.apply(function, dtype, operands)});
}

auto identity_of(Expr e) {
  return std::tie(e->kind, e->dtype, e->function, e->reduction, e->number, e->extent, e->operands,
                  e->coefficients, e->low, e->high);
}

}  // namespace

std::string_view name_of(Slot slot) {
  constexpr std::array kNames = {"row",         "column", "k",     "batch", "segment",
                                 "lane",        "step",   "slot",  "block", "row_tile",
                                 "column_tile", "chunk",  "thread"};
  return kNames.at(slot - kRow);
}

size_t Expressions::Hash::operator()(Expr expression) const {
  size_t hash = static_cast<size_t>(expression->kind);
  const auto mix = [&hash](int64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15 + (hash >> 29);
  };
  mix(static_cast<int64_t>(expression->function));
  mix(expression->number);
  mix(expression->extent.factor);
  for (const Expr operand : expression->operands) mix(operand->id);
  for (const int64_t coefficient : expression->coefficients) mix(coefficient);
  return hash;
}

bool Expressions::Equal::operator()(Expr left, Expr right) const {
  return identity_of(left) == identity_of(right);
}

Expr Expressions::intern(Expression expression) {
  if (const auto found = interned_.find(&expression); found != interned_.end()) return *found;
  expression.id = static_cast<int>(arena_.size());
  for (const Expr operand : expression.operands) {
    expression.dependence |= operand->dependence;
    expression.depth = std::max(expression.depth, operand->depth + 1);
  }
  if (expression.kind == Kind::Fold) expression.dependence &= ~bit(kSerial);
  return *interned_.insert(&arena_.emplace_back(std::move(expression))).first;
}

Expr Expressions::constant(DType dtype, const void* element) {
  Expression value = value_of(Kind::Constant, dtype, {});
  std::memcpy(&value.number, element, size_of(dtype));
  if (is_integer(dtype) && dtype != DType::U64) {
    const int unused = 64 - 8 * size_of(dtype);
    value.low = value.high = is_signed(dtype) ? (value.number << unused) >> unused : value.number;
  }
  return intern(std::move(value));
}

Expr Expressions::identity(Reduction reduction, DType dtype) {
  if (is_half(dtype)) return cast(identity(reduction, DType::F32), dtype);
  return dispatch(dtype, [&]<typename T>() {
    using Limits = std::numeric_limits<T>;
    T element = reduction == Reduction::Product ? 1 : 0;
    if constexpr (Limits::has_infinity) {
      if (reduction == Reduction::Minimum) element = Limits::infinity();
      if (reduction == Reduction::Maximum) element = -Limits::infinity();
    } else {
      if (reduction == Reduction::Minimum) element = Limits::max();
      if (reduction == Reduction::Maximum) element = Limits::lowest();
    }
    return constant(dtype, &element);
  });
}

Expr Expressions::apply(Function function, DType dtype, std::vector<Expr> operands) {
  if (function == Function::Cast && operands[0]->dtype == dtype) return operands[0];
  if (const Expr wide = operands[0]; function == Function::Cast && is_half(dtype) &&
                                     wide->dtype == DType::F32 && wide->kind == Kind::Apply &&
                                     wide->function == Function::Cast &&
                                     wide->operands[0]->dtype == dtype) {
    return wide->operands[0];
  }
  if (const Expr known = decided(*this, function, operands)) return known;
  if (dtype == DType::Bool && operands.size() == 2) {
    const Expr test = compare_magnitude_with_zero(*this, function, operands[0], operands[1]);
    if (test != nullptr) return test;
  }
  if (dtype == DType::I64 && operands.size() == 2) {
    const Expr index = apply_to_indices(*this, function, operands[0], operands[1]);
    if (index != nullptr) return from_index(index);
  }
  if (is_float(dtype) && std::ranges::any_of(operands, is_negation)) {
    if (const Expr plain = without_signs(*this, function, operands)) return plain;
  }
  if (function == Function::Add || function == Function::Multiply) {
    std::ranges::sort(operands, {}, &Expression::id);
  }
  Expression value = value_of(Kind::Apply, dtype, std::move(operands));
  value.function = function;
  narrow_bounds(value);
  return intern(std::move(value));
}

Expr Expressions::cast(Expr value, DType dtype) {
  if (value->kind != Kind::Constant || is_float(value->dtype) || !is_integer(dtype)) {
    return apply(Function::Cast, dtype, {value});
  }
  const Scalar folded = Scalar{value->dtype, static_cast<uint64_t>(value->number)}.cast(dtype);
  return constant(dtype, &folded.bits);
}

Function function_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::Sum:
      return Function::Add;
    case Reduction::Product:
      return Function::Multiply;
    case Reduction::Minimum:
      return Function::Minimum;
    case Reduction::Maximum:
      return Function::Maximum;
    default:
      internal_error("an assignment combines nothing");
  }
}

Expr Expressions::combine(Reduction reduction, Expr left, Expr right) {
  return apply(function_of(reduction), left->dtype, {left, right});
}

Expr Expressions::load(BufferId buffer, DType dtype, std::vector<Expr> index) {
  Expression value = value_of(Kind::Load, dtype, std::move(index));
  value.number = buffer;
  return intern(std::move(value));
}

Expr Expressions::fold(Reduction reduction, Extent extent, Expr value) {
  if (extent == 1) return value;
  Expression result = value_of(Kind::Fold, value->dtype, {value});
  result.reduction = reduction;
  result.extent = extent;
  return intern(std::move(result));
}

Expr Expressions::running(Reduction reduction, Expr value) {
  Expression result = value_of(Kind::Running, value->dtype, {value});
  result.reduction = reduction;
  result.dependence = bit(kColumn);
  return intern(std::move(result));
}

Expr Expressions::assertion(Expr condition, int check) {
  Expression value = value_of(Kind::Assert, DType::Bool, {condition});
  value.number = check;
  value.dependence = kCanFail;
  return intern(std::move(value));
}

Expr Expressions::guarded(Expr value, std::span<const Expr> indices) {
  Expression result = value_of(Kind::Guarded, value->dtype, {value});
  for (const Expr index : indices) {
    if (index->depends_on(kCanFail)) result.operands.push_back(index);
  }
  return result.operands.size() == 1 ? value : intern(std::move(result));
}

Expr Expressions::from_index(Expr index) {
  if (index->is_number()) return constant(DType::I64, &index->number);
  return intern(
      {.kind = Kind::FromIndex, .operands = {index}, .low = index->low, .high = index->high});
}

Expr Expressions::if_below(Expr index, int64_t limit, Expr below, Expr otherwise) {
  const DType dtype = holds(DType::I32, index) && limit <= INT32_MAX ? DType::I32 : DType::I64;
  const Expr test = apply(Function::Less, DType::Bool,
                          {cast(from_index(index), dtype), cast(from_index(number(limit)), dtype)});
  return apply(Function::Where, below->dtype, {test, below, otherwise});
}

Expr Expressions::checked(Expr value, Extent extent, int check) {
  while (value->kind == Kind::Apply && value->function == Function::Cast &&
         is_integer(value->operands[0]->dtype) && holds(value->dtype, value->operands[0])) {
    value = value->operands[0];
  }
  const bool in_range = extent.is_static() && value->low >= 0 && value->high < extent.factor;
  if (value->kind == Kind::FromIndex) {
    const Expr index = value->operands[0];
    const bool covers_axis = index->kind == Kind::Variable && index->extent == extent;
    if (in_range || covers_axis || check < 0) return index;
  }
  if (value->kind == Kind::Constant && extent.is_static() && value->low >= -extent.factor &&
      value->high < extent.factor) {
    return number(value->low < 0 ? value->low + extent.factor : value->low);
  }
  if (in_range) check = -1;
  const Expr limit = size(extent);
  return intern({.kind = Kind::Checked,
                 .number = check,
                 .extent = extent,
                 .operands = {value, limit},
                 .dependence = kIndirect | (check < 0 ? 0 : kCanFail),
                 .low = 0,
                 .high = std::max<int64_t>(limit->high - 1, 0)});
}

Expr Expressions::rebuild(Expr expression, std::vector<Expr> operands) {
  if (operands == expression->operands) return expression;
  const int check = static_cast<int>(expression->number);
  switch (expression->kind) {
    case Kind::Apply:
      return apply(expression->function, expression->dtype, std::move(operands));
    case Kind::Load:
      return load(expression->buffer(), expression->dtype, std::move(operands));
    case Kind::Fold:
      return fold(expression->reduction, expression->extent, operands[0]);
    case Kind::Running:
      return running(expression->reduction, operands[0]);
    case Kind::Assert:
      return assertion(operands[0], check);
    case Kind::Guarded:
      return guarded(operands[0], std::span(operands).subspan(1));
    case Kind::FromIndex:
      return from_index(operands[0]);
    case Kind::Affine: {
      std::vector<std::pair<Expr, int64_t>> terms;
      terms.reserve(operands.size());
      for (size_t i = 0; i < operands.size(); ++i) {
        terms.emplace_back(operands[i], expression->coefficients[i]);
      }
      return affine(expression->number, std::move(terms));
    }
    case Kind::Quotient:
    case Kind::Remainder:
      return divide(expression->kind, operands[0], operands[1]);
    case Kind::Product:
      return multiply(operands[0], operands[1]);
    case Kind::Minimum:
      return minimum(operands[0], operands[1]);
    case Kind::Checked:
      return checked(operands[0], expression->extent, check);
    default:
      internal_error("a leaf has no operands");
  }
}

int cost_of(Expr expression) {
  switch (expression->kind) {
    case Kind::Apply:
      return info(expression->function).cost;
    case Kind::Load:
      return expression->depends_on(kIndirect) ? 6 : 1;
    case Kind::Quotient:
    case Kind::Remainder:
    case Kind::Checked:
      return 2;
    case Kind::Running:
      return 4;
    case Kind::Fold:
    case Kind::Assert:
      return 1;
    default:
      return 0;
  }
}

}  // namespace kiln::ir
