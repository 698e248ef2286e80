// The reference interpreter's scalar: a value, and the range that a correct device may give for it.
//
// The ranges are the tests' only tolerances. They come from Kiln's rules for numbers: + - * / and
// sqrt round exactly, library functions are within a stated number of ulps, and reductions may run
// in any order. Rounding is monotonic, so exact operands give exact results, bit for bit.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "ir/graph.h"

namespace kiln::reference {

// Holds every value of every dtype exactly.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

// Ranges tell the zeros apart: -0 comes before +0.
struct Number {
  Number(Real exact = 0) : value(exact), low(exact), high(exact) {}

  // Could be anything, NaN included: what follows from a comparison that is too close to call.
  static Number unknown(Real nominal);
  bool is_unknown() const { return low == -kInfinity && high == kInfinity; }
  bool is_exact() const;
  bool spans_zero() const { return low <= 0 && high >= 0; }
  bool allows(Real actual) const;

  // Widens the range to take in another.
  void include(const Number& other);

  Real value, low, high;
};

// Makes each unknown.
void forget(std::span<Number> numbers);

// Floats round to nearest. Integers must already be in range.
Real round_to(DType dtype, Real value);
uint64_t bits_of_integer(Real value);
Real wrap_to(DType dtype, uint64_t bits);

// Allows a further `ulps` units in the last place on each side.
Number widen(Number number, DType dtype, Real ulps);

// One reduction, over terms that a device may combine in any order.
class Accumulator {
 public:
  Accumulator(ir::Reduction reduction, DType dtype);
  void add(const Number& term);
  // For sums. The product may be rounded, or fused with the addition.
  void add_product(const Number& left, const Number& right);
  Number result() const;

 private:
  void add_integer(const Number& term);
  void add_to_sum(const Number& term);
  void add_to_product(const Number& term);
  Number bound_rounding(Real magnitude) const;

  ir::Reduction reduction_;
  DType dtype_;
  Number total_;            // Before any rounding.
  int64_t roundings_ = -1;  // The most that one term can go through.
  bool has_products_ = false;
  bool integral_ = true;
  Real largest_ = 0;   // No finite partial result is larger in magnitude,
  Real smallest_ = 1;  // and no finite partial product smaller, unless it is zero.
};

}  // namespace kiln::reference
