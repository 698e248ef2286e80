// The index algebra. Views compose by substitution; intervals then remove most divisions.
#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "ir/kernel/expression.h"

namespace kiln::ir {
namespace {

using Kind = Expression::Kind;
using Terms = std::vector<std::pair<Expr, int64_t>>;

// Bounds saturate here, far above any real index.
constexpr int64_t kUnbounded = int64_t{1} << 60;

int64_t saturate(__int128 bound) {
  return static_cast<int64_t>(std::clamp<__int128>(bound, -kUnbounded, kUnbounded));
}

// Sorts by atom, adding up equal atoms and dropping those that cancel.
Terms collect(Terms terms) {
  std::ranges::sort(terms, {}, [](const auto& term) { return term.first->id; });
  Terms collected;
  for (const auto& [atom, coefficient] : terms) {
    if (collected.empty() || collected.back().first != atom) collected.emplace_back(atom, 0);
    collected.back().second += coefficient;
  }
  std::erase_if(collected, [](const auto& term) { return term.second == 0; });
  return collected;
}

}  // namespace

Terms terms_of(Expr index) {
  if (index->kind != Kind::Affine) return {{index, 1}};
  Terms terms;
  for (size_t i = 0; i < index->operands.size(); ++i) {
    terms.emplace_back(index->operands[i], index->coefficients[i]);
  }
  return terms;
}

int64_t offset_of(Expr index) { return index->kind == Kind::Affine ? index->number : 0; }

int64_t divisor_of(Expr index) {
  if (index->kind == Kind::Minimum || index->kind == Kind::Remainder) {
    return std::gcd(divisor_of(index->operands[0]), divisor_of(index->operands[1]));
  }
  if (index->kind != Kind::Affine) return 1;
  int64_t divisor = std::abs(index->number);
  for (const auto& [atom, coefficient] : terms_of(index)) {
    divisor = std::gcd(divisor, coefficient * divisor_of(atom));
  }
  return divisor;
}

Expr Expressions::number(int64_t number) {
  return intern({.kind = Kind::Affine, .number = number, .low = number, .high = number});
}

Expr Expressions::variable(int slot, Extent extent) {
  return intern(
      {.kind = Kind::Variable,
       .number = slot,
       .extent = extent,
       .dependence = bit(slot),
       .low = 0,
       .high = extent.is_static() ? std::max<int64_t>(extent.factor - 1, 0) : kMaxElements});
}

Expr Expressions::symbol(int symbol, int64_t low, int64_t high) {
  return intern({.kind = Kind::Symbol, .number = symbol, .low = low, .high = high});
}

Expr Expressions::size(Extent extent) {
  if (extent.is_static()) return number(extent.factor);
  const Expr atom = extent.factor > 0 ? symbol(extent.symbol, 0, kMaxElements)
                                      : symbol(extent.symbol, -kMaxElements, 0);
  return scale(atom, extent.factor);
}

// `terms` may hold any indices, not only atoms.
Expr Expressions::affine(int64_t number, Terms terms) {
  Terms atoms;
  for (const auto& [index, factor] : terms) {
    number += factor * offset_of(index);
    for (const auto& [atom, coefficient] : terms_of(index)) {
      atoms.emplace_back(atom, factor * coefficient);
    }
  }
  atoms = collect(std::move(atoms));
  // (x / d) * d + x % d is x: this undoes a split of an index that nothing came to need.
  for (const auto& [atom, coefficient] : atoms) {
    if (atom->kind != Kind::Remainder || atoms.size() < 2) continue;
    const Expr dividend = atom->operands[0];
    const Expr whole = multiply(quotient(dividend, atom->operands[1]), atom->operands[1]);
    const auto is_present = [&, factor = coefficient](const auto& term) {
      return std::ranges::count(atoms, std::pair(term.first, term.second * factor)) > 0;
    };
    if (whole->is_number() || !std::ranges::all_of(terms_of(whole), is_present)) continue;
    Terms joined = atoms;
    joined.insert(joined.end(),
                  {{atom, -coefficient}, {whole, -coefficient}, {dividend, coefficient}});
    return affine(number, std::move(joined));
  }
  if (number == 0 && atoms.size() == 1 && atoms[0].second == 1) return atoms[0].first;

  Expression sum{.kind = Kind::Affine, .number = number};
  __int128 low = number;
  __int128 high = number;
  for (const auto& [atom, coefficient] : atoms) {
    sum.operands.push_back(atom);
    sum.coefficients.push_back(coefficient);
    low += __int128{coefficient} * (coefficient > 0 ? atom->low : atom->high);
    high += __int128{coefficient} * (coefficient > 0 ? atom->high : atom->low);
  }
  sum.low = saturate(low);
  sum.high = saturate(high);
  return intern(std::move(sum));
}

Expr Expressions::add(Expr left, Expr right) { return affine(0, {{left, 1}, {right, 1}}); }

Expr Expressions::scale(Expr index, int64_t factor) {
  return factor == 1 ? index : affine(0, {{index, factor}});
}

Expr Expressions::multiply(Expr left, Expr right) {
  if (right->is_number()) return scale(left, right->number);
  if (left->is_number()) return scale(right, left->number);
  Terms terms = {{left, offset_of(right)}};
  for (const auto& [second, second_factor] : terms_of(right)) {
    terms.emplace_back(second, second_factor * offset_of(left));
    for (const auto& [first, first_factor] : terms_of(left)) {
      const auto [low, high] =
          std::minmax({__int128{first->low} * second->low, __int128{first->low} * second->high,
                       __int128{first->high} * second->low, __int128{first->high} * second->high});
      const Expr product = intern({.kind = Kind::Product,
                                   .operands = {first, second},
                                   .low = saturate(low),
                                   .high = saturate(high)});
      terms.emplace_back(product, first_factor * second_factor);
    }
  }
  return affine(0, std::move(terms));
}

Expr Expressions::quotient(Expr dividend, Expr divisor) {
  return divide(Kind::Quotient, dividend, divisor);
}

Expr Expressions::remainder(Expr dividend, Expr divisor) {
  return divide(Kind::Remainder, dividend, divisor);
}

Expr Expressions::divide(Kind kind, Expr dividend, Expr divisor) {
  const bool wants_quotient = kind == Kind::Quotient;
  if (dividend == number(0)) return dividend;
  if (!divisor->is_number()) {
    const int64_t high = wants_quotient ? dividend->high : std::min(dividend->high, divisor->high);
    return intern({.kind = kind, .operands = {dividend, divisor}, .low = 0, .high = high});
  }
  const int64_t d = divisor->number;
  ensure(d > 0, "an index is divided by a positive number");
  if (d == 1) return wants_quotient ? dividend : number(0);
  if (dividend->low >= 0 && dividend->low / d == dividend->high / d) {
    const int64_t whole = dividend->low / d;
    return wants_quotient ? number(whole) : add(dividend, number(-whole * d));
  }
  if (wants_quotient && dividend->kind == Kind::Quotient && dividend->operands[1]->is_number()) {
    return quotient(dividend->operands[0], scale(dividend->operands[1], d));
  }
  // Write the dividend as g * coarse + fine, for each factor g of d that it suggests.
  std::vector<int64_t> factors;
  for (const auto& term : terms_of(dividend)) factors.push_back(std::gcd(term.second, d));
  std::ranges::sort(factors, std::greater());
  for (const int64_t g : factors) {
    if (g == 1) break;
    Terms coarse_terms;
    for (const auto& [atom, coefficient] : terms_of(dividend)) {
      if (coefficient % g == 0) coarse_terms.emplace_back(atom, coefficient / g);
    }
    Expr coarse = affine(0, std::move(coarse_terms));
    Expr fine = add(dividend, scale(coarse, -g));
    const int64_t carry = kiln::apply(Symbol::Kind::Quotient, fine->low, g);
    if (fine->low <= -kUnbounded) continue;
    coarse = add(coarse, number(carry));
    fine = add(fine, number(-carry * g));
    if (g == d)
      return wants_quotient ? add(coarse, quotient(fine, divisor)) : remainder(fine, divisor);
    if (fine->high >= g) continue;
    return wants_quotient ? quotient(coarse, number(d / g))
                          : add(scale(remainder(coarse, number(d / g)), g), fine);
  }
  const int64_t high = wants_quotient ? dividend->high / d : std::min(dividend->high, d - 1);
  return intern({.kind = kind, .operands = {dividend, divisor}, .low = 0, .high = high});
}

Expr Expressions::minimum(Expr left, Expr right) {
  if (left->high <= right->low) return left;
  if (right->high <= left->low) return right;
  return intern({.kind = Kind::Minimum,
                 .operands = {left, right},
                 .low = std::min(left->low, right->low),
                 .high = std::min(left->high, right->high)});
}

std::vector<Expr> Expressions::axes(std::span<const Extent> shape) {
  ensure(shape.size() <= kRow, "an op has a slot for each axis");
  std::vector<Expr> index;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    index.push_back(shape[axis] == 1 ? number(0) : variable(static_cast<int>(axis), shape[axis]));
  }
  return index;
}

Expr Expressions::flatten(std::span<const Expr> index, std::span<const Extent> shape) {
  Expr position = number(0);
  for (size_t axis = 0; axis < index.size(); ++axis) {
    position = add(multiply(position, size(shape[axis])), index[axis]);
  }
  return position;
}

std::vector<Expr> Expressions::unflatten(Expr position, std::span<const Extent> shape) {
  std::vector<Expr> index(shape.size(), number(0));
  size_t first = 0;
  while (first < shape.size() && shape[first] == 1) ++first;
  for (size_t axis = shape.size(); axis-- > first;) {
    index[axis] = axis == first ? position : remainder(position, size(shape[axis]));
    if (axis > first) position = quotient(position, size(shape[axis]));
  }
  return index;
}

}  // namespace kiln::ir
