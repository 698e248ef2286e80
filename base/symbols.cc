#include "base/symbols.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/fail.h"

namespace kiln {

using Kind = Symbol::Kind;

int64_t apply(Kind kind, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  switch (kind) {
    case Kind::Sum:
      overflow = __builtin_add_overflow(left, right, &result);
      break;
    case Kind::Product:
      overflow = __builtin_mul_overflow(left, right, &result);
      break;
    case Kind::Quotient:
      if (right == 0) return 0;
      if (right == -1) return apply(Kind::Product, left, -1);
      return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
    case Kind::Minimum:
      return std::min(left, right);
    case Kind::Maximum:
      return std::max(left, right);
    default:
      internal_error("not a derived symbol");
  }
  if (overflow) {
    fail(ErrorKind::Value, "a size is too large: that from {} and {} does not fit in 64 bits", left,
         right);
  }
  return result;
}

namespace {

using Polynomial = Symbols::Polynomial;

constexpr double kHugeSize = 0x1p32;
constexpr size_t kMaxTerms = 10'000, kMaxProvedTerms = 100;
constexpr int64_t kMaxLength = 100'000;
constexpr int kMaxDepth = 200;

double apply_roughly(Kind kind, double left, double right) {
  if (kind == Kind::Sum) return left + right;
  if (kind == Kind::Product) return left * right;
  return kind == Kind::Maximum ? std::max(left, right) : std::floor(left / std::max(right, 1.0));
}

void add_term(Polynomial& sum, const std::vector<int>& factors, int64_t coefficient) {
  int64_t& total = sum[factors];
  total = apply(Kind::Sum, total, coefficient);
  if (total == 0) sum.erase(factors);
}

Polynomial plus(Polynomial left, const Polynomial& right, int64_t scale = 1) {
  for (const auto& [factors, coefficient] : right) {
    add_term(left, factors, apply(Kind::Product, coefficient, scale));
  }
  return left;
}

// The greatest common divisor of the coefficients, with the sign of the last.
int64_t content(const Polynomial& terms) {
  int64_t divisor = 0;
  for (const auto& term : terms) divisor = std::gcd(divisor, apply(Kind::Product, term.second, -1));
  return terms.rbegin()->second < 0 ? -divisor : divisor;
}

}  // namespace

Extent Symbols::append(const Symbol& symbol) {
  const int position = static_cast<int>(symbols_.size());
  Facts facts{.polynomial = {{{position}, 1}}, .estimates = {kTypicalSize, kHugeSize}, .length = 1};
  if (symbol.kind == Kind::Variable) facts.variables = {position};
  for (size_t scale = 0; scale < 2 && symbol.kind == Kind::Variable && symbol.left != 0; ++scale) {
    facts.estimates[scale] = std::floor(estimate(symbol.left, scale) / 2);
  }
  if (symbol.is_derived()) {
    std::ranges::set_union(variables(symbol.left), variables(symbol.right),
                           std::back_inserter(facts.variables));
    for (const Extent side : {symbol.left, symbol.right}) {
      if (side.is_static()) continue;
      facts.length += facts_[side.symbol].length;
      facts.depth = std::max(facts.depth, facts_[side.symbol].depth);
    }
    for (size_t scale = 0; scale < facts.estimates.size(); ++scale) {
      facts.estimates[scale] =
          apply_roughly(symbol.kind, estimate(symbol.left, scale), estimate(symbol.right, scale));
    }
    if (symbol.kind == Kind::Sum) {
      facts.polynomial = plus(polynomial(symbol.left), polynomial(symbol.right));
    } else if (symbol.kind == Kind::Product) {
      std::vector<int> factors = polynomial(symbol.left).begin()->first;
      factors.push_back(symbol.right.symbol);
      facts.polynomial = {{factors, 1}};
    } else {
      ++facts.depth;
      facts.nonnegative =
          symbol.kind == Kind::Maximum || (at_most(0, symbol.left) && at_most(0, symbol.right));
    }
  }
  if (facts.length > kMaxLength || facts.depth > kMaxDepth) {
    fail(ErrorKind::Value, "a run-time size is too complicated: give its dims numbers");
  }
  symbols_.push_back(symbol);
  facts_.push_back(std::move(facts));
  return Extent::of_symbol(position);
}

Extent Symbols::dim(const std::string& name) {
  const Symbol symbol{.kind = Kind::Dim, .name = name};
  const auto position = std::ranges::find(symbols_, symbol) - symbols_.begin();
  if (position == std::ssize(symbols_)) return append(symbol);
  return Extent::of_symbol(static_cast<int>(position));
}

Extent Symbols::variable(std::optional<Extent> most) {
  const Extent variable = append({.kind = Kind::Variable, .left = most ? add(*most, 1) : 0});
  facts_.back().most = most.value_or(0);
  return variable;
}

std::optional<Extent> Symbols::most(int variable) const {
  const Symbol& symbol = symbols_[variable];
  return symbol.kind == Kind::Variable && symbol.left != 0 ? std::optional(facts_[variable].most)
                                                           : std::nullopt;
}

Extent Symbols::last_of(Extent count) {
  const bool is_clamped =
      !count.is_static() && count.factor == 1 && symbols_[count.symbol].kind == Kind::Maximum;
  return add(is_clamped ? symbols_[count.symbol].left : count, -1);
}

Extent Symbols::derive(Kind kind, Extent left, Extent right) {
  const auto known = derived_.find({kind, left, right});
  if (known != derived_.end()) return Extent::of_symbol(known->second);
  const Extent extent = append({.kind = kind, .left = left, .right = right});
  derived_[{kind, left, right}] = extent.symbol;
  return extent;
}

Polynomial Symbols::polynomial(Extent extent) const {
  if (extent.is_static()) return plus({}, {{{}, 1}}, extent.factor);
  return plus({}, facts_[extent.symbol].polynomial, extent.factor);
}

Extent Symbols::intern(const Polynomial& terms) {
  if (terms.empty()) return 0;
  if (terms.size() > kMaxTerms) {
    fail(ErrorKind::Value, "a run-time size has over {} terms: give its dims numbers", kMaxTerms);
  }
  const int64_t common = content(terms);
  Extent sum = 0;
  for (const auto& [factors, coefficient] : terms) {
    Extent term = 1;
    for (const int factor : factors) {
      const Extent next = Extent::of_symbol(factor);
      term = term.is_static() ? next : derive(Kind::Product, term, next);
    }
    term.factor = coefficient / common;
    sum = sum == 0 ? term : derive(Kind::Sum, term, sum);
  }
  return Extent::of_symbol(sum.symbol, common);
}

Extent Symbols::add(Extent left, Extent right) {
  if (left == 0) return right;
  if (right == 0) return left;
  if (left.symbol != right.symbol) return intern(plus(polynomial(left), polynomial(right)));
  return Extent::of_symbol(left.symbol, apply(Kind::Sum, left.factor, right.factor));
}

Extent Symbols::multiply(Extent left, Extent right) {
  if (left.is_static() || right.is_static()) {
    return Extent::of_symbol(std::max(left.symbol, right.symbol),
                             apply(Kind::Product, left.factor, right.factor));
  }
  Polynomial product;
  for (const auto& [left_factors, left_coefficient] : polynomial(left)) {
    if (product.size() > kMaxTerms) break;  // Which `intern` refuses.
    for (const auto& [right_factors, right_coefficient] : polynomial(right)) {
      std::vector<int> factors;
      std::ranges::merge(left_factors, right_factors, std::back_inserter(factors));
      add_term(product, factors, apply(Kind::Product, left_coefficient, right_coefficient));
    }
  }
  return intern(product);
}

Extent Symbols::divide(Extent left, Extent right) {
  if (left == 0 || right == 0) return 0;
  if (!right.is_static()) return derive(Kind::Quotient, left, right);
  if (left.is_static()) return apply(Kind::Quotient, left.factor, right.factor);
  if (right.factor < 0) return divide(multiply(left, -1), multiply(right, -1));
  // Whole multiples of the divisor leave the quotient.
  Polynomial whole, rest;
  for (const auto& [factors, coefficient] : polynomial(left)) {
    const int64_t times = apply(Kind::Quotient, coefficient, right.factor);
    add_term(whole, factors, times);
    add_term(rest, factors, coefficient - apply(Kind::Product, times, right.factor));
  }
  Extent remainder = intern(rest);
  if (remainder.is_static()) return intern(whole);
  const int64_t common = std::gcd(remainder.factor, right.factor);
  remainder.factor /= common;
  return add(intern(whole), derive(Kind::Quotient, remainder, right.factor / common));
}

Extent Symbols::cancel(Extent left, Extent right) {
  const auto leading = [&](Extent extent) -> std::pair<std::vector<int>, int64_t> {
    const Polynomial terms = polynomial(extent);
    return *std::ranges::max_element(
        terms, {}, [](const auto& term) { return std::pair(term.first.size(), term.first); });
  };
  if (right.is_static()) return divide(left, right);
  const auto [divisor, scale] = leading(right);
  Extent quotient = 0;
  for (Extent rest = left; rest != 0; rest = subtract(left, multiply(quotient, right))) {
    const auto [factors, coefficient] = leading(rest);
    if (coefficient % scale != 0 || !std::ranges::includes(factors, divisor))
      return divide(left, right);
    std::vector<int> others;
    std::ranges::set_difference(factors, divisor, std::back_inserter(others));
    quotient = add(quotient, intern({{others, coefficient / scale}}));
  }
  return quotient;
}

Extent Symbols::positive_part(Extent extent) {
  if (at_most(0, extent)) return extent;
  if (at_most(extent, 0)) return 0;
  const Extent unit = Extent::of_symbol(extent.symbol);
  if (extent.factor < 0) return multiply(subtract(positive_part(unit), unit), -extent.factor);
  if (extent.factor > 1) return multiply(positive_part(unit), extent.factor);
  const Polynomial terms = polynomial(extent);
  // max(c * max(e, 0) + rest, 0) is max(c * e + rest, 0) if c is positive and the rest is not.
  for (const auto& [factors, coefficient] : terms) {
    if (factors.size() != 1 || coefficient < 0) continue;
    const Symbol inner = symbols_[factors[0]];
    if (inner.kind != Kind::Maximum) continue;
    const Extent rest = subtract(extent, Extent::of_symbol(factors[0], coefficient));
    if (at_most(rest, 0)) return positive_part(add(multiply(inner.left, coefficient), rest));
  }
  return derive(Kind::Maximum, extent, 0);
}

Extent Symbols::minimum(Extent left, Extent right) {
  if (left.is_static() && right.is_static()) return std::min(left.factor, right.factor);
  return subtract(left, positive_part(subtract(left, right)));
}

Extent Symbols::maximum(Extent left, Extent right) {
  if (left.is_static() && right.is_static()) return std::max(left.factor, right.factor);
  return add(right, positive_part(subtract(left, right)));
}

Extent Symbols::product(std::span<const Extent> extents) {
  if (std::ranges::count(extents, 0) > 0) return 0;
  Extent result = 1;
  for (const Extent extent : extents) result = multiply(result, extent);
  return result;
}

// The terms with a bounded variable at whichever end makes each least, where that can be told.
Polynomial Symbols::at_worst(const Polynomial& terms, int variable) const {
  const auto is_plain = [&](int factor) { return facts_[factor].nonnegative; };
  Polynomial result;
  for (const auto& [all, coefficient] : terms) {
    std::vector<int> factors = all;
    const auto own = std::ranges::find(factors, variable);
    if (own == factors.end() || !std::ranges::all_of(factors, is_plain)) {
      add_term(result, factors, coefficient);
    } else if (coefficient < 0) {
      factors.erase(own);
      for (const auto& [others, scale] : polynomial(facts_[variable].most)) {
        std::vector<int> merged;
        std::ranges::merge(factors, others, std::back_inserter(merged));
        add_term(result, merged, apply(Kind::Product, coefficient, scale));
      }
    }
  }
  return result;
}

// Replaces the newest bounded variable by its bounds, and likewise a maximum or quotient, at most
// `effort` times over.
bool Symbols::is_nonnegative(const Polynomial& terms, int effort) const {
  const auto is_plain = [&](const auto& term) {
    return term.second > 0 &&
           std::ranges::all_of(term.first, [&](int factor) { return facts_[factor].nonnegative; });
  };
  if (std::ranges::all_of(terms, is_plain)) return true;
  int newest = -1;
  for (const auto& [factors, coefficient] : terms) {
    for (const int factor : factors) {
      if (most(factor) || (factors.size() == 1 && symbols_[factor].is_derived()))
        newest = std::max(newest, factor);
    }
  }
  if (newest >= 0 && most(newest)) {
    const Polynomial worst = at_worst(terms, newest);
    return worst != terms && worst.size() <= kMaxProvedTerms && is_nonnegative(worst, effort);
  }
  if (effort == 0) return false;
  for (const auto& [factors, coefficient] : terms | std::views::reverse) {
    if (factors.size() != 1 || !symbols_[factors[0]].is_derived()) continue;
    const Symbol& symbol = symbols_[factors[0]];
    Polynomial rest = terms;
    rest.erase(factors);
    Polynomial inner = polynomial(symbol.left);
    if (symbol.kind == Kind::Maximum) {
      const bool at_zero = is_nonnegative(rest, effort - 1);
      if (at_zero == (coefficient > 0)) return at_zero;
      return is_nonnegative(plus(rest, inner, coefficient), effort - 1);
    }
    if (!symbol.right.is_static()) continue;
    // With d the divisor, d * quotient lies in [inner - d + 1, inner]; and a whole number is not
    // negative if d times it exceeds -d.
    const int64_t divisor = symbol.right.factor;
    if (divisor > 1 << 20) continue;
    if (coefficient > 0) add_term(inner, {}, 1 - divisor);
    Polynomial scaled = plus(plus({}, rest, divisor), inner, coefficient);
    add_term(scaled, {}, divisor - 1);
    return is_nonnegative(scaled, effort - 1);
  }
  return false;
}

bool Symbols::at_most(Extent left, Extent right) const {
  if (left.is_static() && right.is_static()) return left.factor <= right.factor;
  return is_nonnegative(plus(polynomial(right), polynomial(left), -1));
}

double Symbols::estimate(Extent extent) const { return estimate(extent, 0); }

double Symbols::estimate_if_huge(Extent extent) const { return estimate(extent, 1); }

double Symbols::estimate(Extent extent, size_t scale) const {
  const auto factor = static_cast<double>(extent.factor);
  return extent.is_static() ? factor : factor * facts_[extent.symbol].estimates[scale];
}

const std::vector<int>& Symbols::variables(Extent extent) const {
  static const std::vector<int> kNone;
  return extent.is_static() ? kNone : facts_[extent.symbol].variables;
}

bool Symbols::has_bounded_variable(Extent extent) const {
  return std::ranges::any_of(variables(extent), [&](int id) { return most(id).has_value(); });
}

std::string Symbols::factor_to_string(int position) const {
  const Symbol& symbol = symbols_[position];
  if (symbol.kind == Kind::Dim) return symbol.name;
  if (symbol.kind == Kind::Variable) {
    std::string name = fmt::format("size{}", position);
    while (std::ranges::find(symbols_, name, &Symbol::name) != symbols_.end()) name += '_';
    return name;
  }
  if (symbol.kind == Kind::Maximum) return fmt::format("max({}, 0)", to_string(symbol.left));
  const auto operand = [&](Extent extent) {
    const std::string text = to_string(extent);
    return text.find_first_of(" *") == std::string::npos ? text : "(" + text + ")";
  };
  return fmt::format("({} // {})", operand(symbol.left), operand(symbol.right));
}

std::string Symbols::to_string(Extent extent) const {
  if (extent.is_static()) return std::to_string(extent.factor);
  const Polynomial sorted = polynomial(extent);
  std::vector<std::pair<std::vector<int>, int64_t>> terms(sorted.begin(), sorted.end());
  std::ranges::stable_partition(terms, [](const auto& term) { return !term.first.empty(); });
  std::string text;
  for (const auto& [factors, coefficient] : terms) {
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text = "-";
    std::vector<std::string> parts;
    if (std::abs(coefficient) != 1 || factors.empty()) {
      parts.push_back(std::to_string(std::abs(coefficient)));
    }
    for (const int factor : factors) parts.push_back(factor_to_string(factor));
    for (size_t i = 0; i < parts.size(); ++i) text += (i > 0 ? "*" : "") + parts[i];
  }
  return text;
}

}  // namespace kiln
