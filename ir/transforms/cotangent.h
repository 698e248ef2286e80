// Reverse-mode differentiation: what flows backwards, and the rules that carry it through ops.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

// Why an op leaves elements out of its result.
enum class Dropped : uint8_t {
  ByPlace,  // A condition or an index says which. They may be whole rows of missing data.
  ByValue,  // They lost a comparison, or stand here and there.
};

// A cotangent that remembers which elements were dropped on every way to the result: by `where`, a
// slice, an index, an assignment or a maximum. Those are zero even if multiplied by NaN since.
struct Cotangent {
  Value value;  // Undefined if it is zero.
  Value mask;   // A bool scalar or array, false for such elements; undefined if there are none.
  bool is_clean = true;  // Whether `value` is already zero where the mask is false.
  // A scalar or undefined mask that a matrix product takes in place of `mask`. To honour an array,
  // a product must copy its other factor, which is not worth it for elements dropped by value.
  std::optional<Value> product_mask;

  Value clean() const { return is_clean ? value : where(mask, value, 0); }
  Value for_products() const { return product_mask.value_or(mask); }
  // With more elements dropped. If it is clean, `value` must be zero in those too.
  Cotangent only_where(const Value& kept, Dropped dropped) const;
  // Through a linear map that copies or adds elements, and so on bool tells which reach a true one.
  Cotangent moved(const std::function<Value(const Value&)>& map) const {
    if (mask.rank() == 0) return {map(value), mask, is_clean};
    return {map(clean()), map(mask), true, product_mask};
  }
};

Cotangent operator+(const Cotangent& left, const Cotangent& right);

// Whether an update of `part` elements is so small that a loop's trip must not cost the `whole`.
bool is_small_update(const Symbols& symbols, Extent part, Extent whole);
bool is_small_update(const Value& part, const Value& whole);

// The cotangent of each of `wrt`, from those of `ys`.
std::vector<Cotangent> backpropagate(const Values& ys, const std::vector<Cotangent>& seeds,
                                     const Values& wrt);
// The same as plain arrays, with zeros where nothing arrives.
Values dense_gradients(const Values& ys, const std::vector<Cotangent>& seeds, const Values& wrt);
Values dense_gradients(const Values& ys, const Values& seeds, const Values& wrt);
// A gradient lives on the device of the value that it belongs to.
Values on_devices_of(Values gradients, const Values& wrt);
void require_float(const Value& x);
// A user's tangent or cotangent of `x`, with its type.
Value direction_for(const Value& x, const Value& direction, std::string_view kind);

// The rules that ir/transforms/rules.cc lists. Each of these gives the cotangent of one operand of
// `y`, from that of `y`.
using OperandVjp = Cotangent(const Value& y, size_t position, const Cotangent& cotangent);
OperandVjp pull_back_pointwise, pull_back_reshape, pull_back_transpose, pull_back_broadcast,
    pull_back_reduce, pull_back_cumulative, pull_back_read, pull_back_update, pull_back_check,
    pull_back_matmul, pull_back_determinant, pull_back_fourier, pull_back_convolution;
// Each of these gives that of every `wanted` operand of an op, from those of its several results.
using ResultsVjp = std::vector<Cotangent>(const Node& node, const Values& operands,
                                          const std::vector<bool>& wanted,
                                          const std::vector<Cotangent>& cotangents);
ResultsVjp pull_back_custom;
// The same, added to `sums`, which are the operands' cotangents so far.
using BodiesVjp = std::vector<Cotangent>(const Node& node, const Values& operands,
                                         const std::vector<bool>& wanted,
                                         const std::vector<Cotangent>& cotangents,
                                         std::vector<Cotangent> sums);
BodiesVjp pull_back_loop, pull_back_branch;
// The same for a graph's inputs. It is run again for this, once the cotangents are known.
std::vector<Cotangent> pull_back_recomputed(const Graph& graph, const Values& arguments,
                                            const std::vector<bool>& wanted,
                                            const std::vector<Cotangent>& cotangents);

// Of the square of an `abs` or a `norm`: that operand. Otherwise an undefined value.
Value squared_magnitude(const Value& y);
// The cotangent of the magnitude's own operand. The square is smooth in that, with no kink at zero.
Cotangent pull_back_past(const Value& magnitude, const Cotangent& of_square);

Values operands_of(const Value& y);
// Whether a minimum or maximum chose each element.
inline Value is_extreme(const Value& x, const Value& extreme) { return (x == extreme) | isnan(x); }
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
