// The run-time sizes of a graph or module, and arithmetic on extents.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "kiln/extent.h"

namespace kiln {

// No tensor has more elements, so an element count times a dtype's size cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// What a size that only a call knows is taken to be: enough to fill a GPU once.
inline constexpr int64_t kTypicalSize = 1 << 17;

struct Symbol {
  // The numbers are stored in modules: append only.
  enum class Kind : uint8_t {
    Dim,       // Read from the shape of an argument.
    Variable,  // Set while the plan runs: a loop counter, or a size that depends on data. It is
               // below `left`, unless that is 0.
    Sum,       // The rest are `left OP right`, over earlier symbols.
    Product,
    Quotient,  // Rounded down; 0 if `right` is 0.
    Minimum,
    Maximum,
  };
  Kind kind = Kind::Dim;
  std::string name;  // Dims only.
  Extent left, right;

  bool is_derived() const { return kind > Kind::Variable; }
  bool operator==(const Symbol&) const = default;
};

// The value of a derived symbol from those of its operands. Overflow is a Value error.
int64_t apply(Symbol::Kind kind, int64_t left, int64_t right);

// Append-only. Each extent is kept as a polynomial in dims, variables, quotients and terms
// max(e, 0), so most extents that are always equal compare equal: min(n, 1) + max(n - 1, 0) is n.
// Dims and variables are never negative.
class Symbols {
 public:
  Extent dim(const std::string& name);
  // With `most`, it is never more than that. So it means something only where that is not negative.
  Extent variable(std::optional<Extent> most = {});
  std::optional<Extent> most(int variable) const;
  // The number of the last of `count` trips, where there is one: for max(n, 0) that is n - 1.
  Extent last_of(Extent count);

  Extent add(Extent left, Extent right);
  Extent subtract(Extent left, Extent right) { return add(left, multiply(right, -1)); }
  Extent multiply(Extent left, Extent right);
  Extent divide(Extent left, Extent right);
  Extent divide_up(Extent left, Extent right) { return divide(add(left, add(right, -1)), right); }
  // Like `divide`, but n * m over n is m, even though n may be 0.
  Extent cancel(Extent left, Extent right);
  Extent minimum(Extent left, Extent right);
  Extent maximum(Extent left, Extent right);
  Extent product(std::span<const Extent> extents);

  // Whether left <= right for certain; false also means "cannot tell".
  bool at_most(Extent left, Extent right) const;
  // The value if every dim and variable were kTypicalSize, or half its bound, for choices that
  // affect only speed.
  double estimate(Extent extent) const;
  // The same if they were huge, which shows whether the extent has a bound, as min(n, 4) has.
  double estimate_if_huge(Extent extent) const;
  // The variables that it depends on.
  const std::vector<int>& variables(Extent extent) const;
  bool has_bounded_variable(Extent extent) const;

  // Terms by their sorted factors, none of which is a Sum or a Product; no coefficient is zero.
  using Polynomial = std::map<std::vector<int>, int64_t>;
  Polynomial polynomial(Extent extent) const;

  const std::vector<Symbol>& all() const { return symbols_; }
  // "3", "n", "4*n", "max(n - 1, 0)".
  std::string to_string(Extent extent) const;

 private:
  struct Facts {
    Polynomial polynomial;
    std::vector<int> variables;
    std::array<double, 2> estimates;  // For typical dims and variables, and for huge ones.
    int64_t length;                   // Of its expression, written out in full.
    int depth = 0;                    // Of the maxima and quotients in it.
    bool nonnegative = true;          // Of a symbol that can be a factor.
    Extent most;                      // Of a variable that has a bound.
  };

  double estimate(Extent extent, size_t scale) const;
  Extent append(const Symbol& symbol);
  Extent derive(Symbol::Kind kind, Extent left, Extent right);
  Extent intern(const Polynomial& terms);
  Extent positive_part(Extent extent);
  bool is_nonnegative(const Polynomial& terms, int effort = 6) const;
  Polynomial at_worst(const Polynomial& terms, int variable) const;
  std::string factor_to_string(int position) const;

  std::vector<Symbol> symbols_;
  std::vector<Facts> facts_;  // Of each symbol.
  std::map<std::tuple<Symbol::Kind, Extent, Extent>, int> derived_;
};

}  // namespace kiln
