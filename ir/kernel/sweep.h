// A sweep goes over a batch of matrices tile by tile, and stores none of them unless asked to.
//
// Its sources compute each element by a reduction of their own, as a matrix product does. Its sinks
// store the elements, or fold them along each row. The variables are kBatch, kSegment, kRow and
// kColumn, and kSerial for the depth of a source or sink.
#pragma once

#include <optional>

#include "ir/kernel/expression.h"

namespace kiln::ir {

struct Sweep {
  struct Contraction {
    Expr term = nullptr;
    Reduction reduction = Reduction::Sum;
    Extent depth = 1;
    // Whether it is a matrix product, which like a library's fuses each multiply with its add, and
    // never widens its sum.
    bool is_product = false;
  };

  // Reduces over its depth.
  struct Source : Contraction {
    Expr element = nullptr;  // The Load by which sinks read it.
  };

  struct Sink : Contraction {
    enum class Kind : uint8_t {
      Store,
      Total,  // Reduces over a segment's columns, once for each step of a static depth.
      Best,   // Keeps the `depth` least terms, or with Maximum the greatest, in stable order.
    };
    // What becomes of a follower's total so far when its leader's changes.
    enum class Correction : uint8_t { None, Rescale, Restart };
    struct Output {
      Expr destination = nullptr;
      Expr label = nullptr;  // What a Best stores for a column in place of its term, if anything.
    };

    Kind kind = Kind::Store;
    std::vector<Output> outputs;  // Only a Best has several.
    // A leader and its followers are one fold over a tuple. The leader is a minimum or maximum,
    // whose value so far the followers' terms read by this Load.
    Expr so_far = nullptr;
    int leader = -1;
    Correction correction = Correction::None;
  };

  bool only_stores() const;

  Extent batch = 1, rows = 1, columns = 1;
  int64_t segments = 1;  // Stretches of columns, each with its own results.
  std::vector<Source> sources;
  std::vector<Sink> sinks;
  // The dtype of the operands, if tensor cores do all the contractions. Sweeps that compute one
  // matrix agree on this, so that they get the same bits.
  std::optional<DType> tensor_cores;
};

// A contraction's term, as the values that are worth keeping for a whole tile. The left ones vary
// with the row and the reduced variable, and the right ones with that and the remaining variable.
struct TileOperands {
  std::vector<Expr> left, right;
  bool is_plain_product = false;  // Whether the term only multiplies one of each, perhaps widened.
};
TileOperands operands_of(const Sweep::Source& source);
TileOperands operands_of(const Sweep::Sink& sink);
inline bool has_depth(const Sweep::Sink& sink) {
  return sink.kind == Sweep::Sink::Kind::Total && sink.depth != 1;
}

// The follower's `total`, once its leader has gone from `before` to `after`.
Expr corrected(Expressions& expressions, const Sweep::Sink& follower, Expr total, Expr before,
               Expr after);
// The value that a Best with this reduction ranks last.
Expr worst_of(Expressions& expressions, Reduction reduction, DType dtype);
// `value` without the casts around it that change no number.
Expr before_widening(Expr value);

// The expressions that it computes.
std::vector<Expr> roots_of(const Sweep& sweep);
void rewrite(Sweep& sweep, Rewriter& rewriter);

}  // namespace kiln::ir
