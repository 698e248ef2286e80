#include "base/variables.h"

#include <algorithm>

#include "base/fail.h"

namespace kiln {
namespace {

using Kind = Symbol::Kind;

// Of a variable, a maximum or a quotient. It may hold older variables that are free too.
std::optional<Extent> bound_of_factor(Symbols& symbols, int factor, bool is_upper,
                                      const VariableTest& is_free) {
  const Symbol symbol = symbols.all()[factor];
  if (symbol.kind == Kind::Variable) return is_upper ? symbols.most(factor) : 0;
  const bool is_by_number = symbol.right.is_static();
  if (!is_by_number && !(symbols.at_most(0, symbol.left) && symbols.at_most(0, symbol.right))) {
    return std::nullopt;
  }
  if (!is_by_number && !is_upper) return 0;
  const std::optional<Extent> inner = (is_upper ? highest : lowest)(symbols, symbol.left, is_free);
  if (symbol.kind == Kind::Maximum) {
    return inner || !is_upper ? std::optional(symbols.maximum(inner.value_or(0), 0)) : inner;
  }
  return inner && is_by_number ? symbols.divide(*inner, symbol.right) : inner;
}

// The newest factor goes first, so that what its bound shares with the other terms cancels.
std::optional<Extent> bound(Symbols& symbols, Extent extent, bool is_upper,
                            const VariableTest& is_free) {
  const auto varies = [&](Extent part) {
    return std::ranges::any_of(symbols.variables(part), is_free);
  };
  while (varies(extent)) {
    const Symbols::Polynomial terms = symbols.polynomial(extent);
    int newest = -1;
    for (const auto& [factors, coefficient] : terms) {
      for (const int factor : factors) {
        if (varies(Extent::of_symbol(factor))) newest = std::max(newest, factor);
      }
    }
    extent = 0;
    for (const auto& [all, coefficient] : terms) {
      std::vector<int> factors = all;
      Extent term = coefficient;
      if (const auto own = std::ranges::find(factors, newest); own != factors.end()) {
        factors.erase(own);
        const auto is_plain = [&](int other) {
          return symbols.at_most(0, Extent::of_symbol(other));
        };
        const auto end = bound_of_factor(symbols, newest, is_upper == (coefficient > 0), is_free);
        if (!end || !std::ranges::all_of(factors, is_plain)) return std::nullopt;
        term = symbols.multiply(term, *end);
      }
      for (const int factor : factors) term = symbols.multiply(term, Extent::of_symbol(factor));
      extent = symbols.add(extent, term);
    }
  }
  return extent;
}

}  // namespace

Extent Substitution::operator()(Extent extent) {
  if (extent.is_static()) return extent;
  if (!values_.contains(extent.symbol)) {
    const Extent value = value_of(extent.symbol);
    values_[extent.symbol] = value;
  }
  return to_.multiply(values_[extent.symbol], extent.factor);
}

Extent Substitution::value_of(int position) {
  const Symbol symbol = from_.all()[position];
  const Extent left = (*this)(symbol.left), right = (*this)(symbol.right);
  if (&from_ == &to_ && left == symbol.left && right == symbol.right) {
    return Extent::of_symbol(position);
  }
  switch (symbol.kind) {
    case Kind::Dim:
      return to_.dim(symbol.name);
    case Kind::Variable:
      return left == 0 ? to_.variable() : to_.variable(to_.add(left, -1));
    case Kind::Sum:
      return to_.add(left, right);
    case Kind::Product:
      return to_.multiply(left, right);
    case Kind::Quotient:
      return to_.divide(left, right);
    case Kind::Minimum:
      return to_.minimum(left, right);
    case Kind::Maximum:
      return to_.maximum(left, right);
  }
  internal_error("unknown kind of symbol");
}

std::optional<Extent> highest(Symbols& symbols, Extent extent, const VariableTest& is_free) {
  return bound(symbols, extent, true, is_free);
}

std::optional<Extent> lowest(Symbols& symbols, Extent extent, const VariableTest& is_free) {
  return bound(symbols, extent, false, is_free);
}

Extent widest(Symbols& symbols, Extent extent) {
  const auto is_bounded = [&](int variable) { return symbols.most(variable).has_value(); };
  return highest(symbols, extent, is_bounded).value_or(extent);
}

}  // namespace kiln
