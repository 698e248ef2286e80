// Reverse-mode differentiation: what flows backwards, and the rules that carry it through ops.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

// A cotangent that remembers which elements came only through branches that `where` did not take.
// Those are zero whatever they were multiplied by since.
struct Cotangent {
  Value value;  // Undefined if it is zero.
  Value mask;   // A bool scalar or array, false for such elements; undefined if there are none.
  bool is_clean = true;  // Whether `value` is already zero where the mask is false.

  Value clean() const { return is_clean ? value : where(mask, value, 0); }
};

Cotangent operator+(const Cotangent& left, const Cotangent& right);

// The cotangent of each of `wrt`, from those of `ys`.
std::vector<Cotangent> backpropagate(const Values& ys, const std::vector<Cotangent>& seeds,
                                     const Values& wrt);

// The cotangent of one operand of `y`, which is no Slice and has no other result.
Cotangent pull_back(const Value& y, size_t position, const Cotangent& cotangent);

// The cotangent of each `wanted` operand of a Loop or Branch, from those of its results.
std::vector<Cotangent> pull_back_results(const Node& node, const Values& operands,
                                         const std::vector<bool>& wanted,
                                         const std::vector<Cotangent>& cotangents);
std::vector<Cotangent> pull_back_custom(const Node& node, const Values& operands,
                                        const std::vector<bool>& wanted,
                                        const std::vector<Cotangent>& cotangents);
Cotangent pull_back_lu(const Value& a, const Cotangent& cotangent);

// For each element, the product of the others along `axes`.
Value product_of_others(const Value& x, const std::vector<int64_t>& axes);
// The matrices `a` for which a[rows] is `permuted`.
Value unpermute_rows(const Value& permuted, const Value& rows);
Value cofactors(const Value& a);

// The cotangent of `x`, from those of some Slice nodes of it.
struct Piece {
  const Node* slice;
  Cotangent cotangent;
};
Cotangent assemble(const Value& x, std::vector<Piece> pieces);

}  // namespace kiln::ir
