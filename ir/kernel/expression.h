// The scalar expressions of kernels: values, and the index algebra that addresses them.
// Expressions are immutable and merged as they are built, so equal means the same pointer.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace kiln::ir {

using BufferId = int32_t;

// Loop variables. Slots below kRow are the axes of an op before it joins a kernel. The code
// generator brings in those from kLane on when it splits loops.
// clang-format off
enum Slot : uint8_t {
  kRow = 48, kColumn, kSerial, kBatch, kSegment,
  kLane, kStep, kRowInBlock, kBlock, kRowTile, kColumnTile, kChunk, kThread,
};
// clang-format on
std::string_view name_of(Slot slot);

// What an expression depends on: a bit for each slot, and these two.
using Dependence = uint64_t;
constexpr Dependence bit(int slot) { return Dependence{1} << slot; }
inline constexpr Dependence kIndirect = bit(62);  // Some index comes from a value.
inline constexpr Dependence kCanFail = bit(63);

inline constexpr Dependence kAnyAxis = bit(kRow) - 1;
inline constexpr Dependence kRowOrColumn = bit(kRow) | bit(kColumn);

struct Expression;
using Expr = const Expression*;

struct Expression {
  enum class Kind : uint8_t {
    // Values.
    Constant,   // number: the element's bytes.
    Apply,      // function(operands).
    Load,       // number: the buffer; operands: the index.
    Fold,       // `reduction` of operands[0] as the variable kSerial covers `extent`.
    Running,    // `reduction` of operands[0] over the row's columns up to this one. GPU only.
    Assert,     // operands[0], a bool; number: the check that fails if it is false.
    Guarded,    // operands[0], once the indices that follow it have been checked.
    FromIndex,  // operands[0] as an i64.

    // Indices. Each is a number plus multiples of atoms, or a lone atom.
    Affine,    // number + coefficients . operands.
    Variable,  // number: the slot; covers `extent`.
    Symbol,    // number: a run-time size or loop counter.
    Quotient,  // Of a non-negative index by a positive one, as is Remainder.
    Remainder,
    Product,
    Minimum,
    Checked,  // The value operands[0], wrapped into [0, operands[1]); number: the check that
              // fails if it is out of range, or -1 if it cannot be.
  };

  Kind kind = Kind::Affine;
  DType dtype = DType::I64;
  Function function = Function::Add;
  Reduction reduction = Reduction::Assign;
  int64_t number = 0;
  Extent extent;
  std::vector<Expr> operands;
  std::vector<int64_t> coefficients;

  // Derived from the above.
  int id = 0;  // Order of creation, which makes printing independent of addresses.
  int depth = 0;
  Dependence dependence = 0;
  int64_t low = INT64_MIN, high = INT64_MAX;  // Bounds, if an index or an integer.

  bool is_index() const { return kind >= Kind::Affine; }
  bool is_number() const { return kind == Kind::Affine && operands.empty(); }
  bool depends_on(Dependence mask) const { return (dependence & mask) != 0; }
  BufferId buffer() const { return static_cast<BufferId>(number); }
};

// Owns expressions, and simplifies them as they are made.
class Expressions {
 public:
  Expr constant(DType dtype, const void* element);
  Expr identity(Reduction reduction, DType dtype);
  Expr apply(Function function, DType dtype, std::vector<Expr> operands);
  Expr cast(Expr value, DType dtype);
  Expr combine(Reduction reduction, Expr left, Expr right);
  Expr load(BufferId buffer, DType dtype, std::vector<Expr> index);
  Expr fold(Reduction reduction, Extent extent, Expr value);
  Expr running(Reduction reduction, Expr value);
  Expr assertion(Expr condition, int check);
  Expr guarded(Expr value, std::span<const Expr> indices);
  Expr from_index(Expr index);
  Expr if_below(Expr index, int64_t limit, Expr below, Expr otherwise);

  Expr number(int64_t number);
  Expr variable(int slot, Extent extent);
  Expr symbol(int symbol, int64_t low, int64_t high);
  Expr size(Extent extent);  // Taken to be non-negative.
  Expr add(Expr left, Expr right);
  Expr scale(Expr index, int64_t factor);
  Expr multiply(Expr left, Expr right);
  Expr quotient(Expr dividend, Expr divisor);
  Expr remainder(Expr dividend, Expr divisor);
  Expr minimum(Expr left, Expr right);
  Expr checked(Expr value, Extent size, int check);

  // The variables of slots 0, 1, ..., with 0 for an axis of length one.
  std::vector<Expr> axes(std::span<const Extent> shape);
  // Between a row-major position and the index on each axis.
  Expr flatten(std::span<const Expr> index, std::span<const Extent> shape);
  std::vector<Expr> unflatten(Expr position, std::span<const Extent> shape);

  // `expression` over other operands, simplified again.
  Expr rebuild(Expr expression, std::vector<Expr> operands);

 private:
  struct Hash {
    size_t operator()(Expr expression) const;
  };
  struct Equal {
    bool operator()(Expr left, Expr right) const;
  };

  Expr intern(Expression expression);
  Expr affine(int64_t number, std::vector<std::pair<Expr, int64_t>> terms);
  Expr divide(Expression::Kind kind, Expr dividend, Expr divisor);

  std::deque<Expression> arena_;
  std::unordered_set<Expr, Hash, Equal> interned_;
};

Function function_of(Reduction reduction);

// The atoms of an index with their coefficients, and its constant term.
std::vector<std::pair<Expr, int64_t>> terms_of(Expr index);
int64_t offset_of(Expr index);
// A number that always divides the index; 0 if the index is 0.
int64_t divisor_of(Expr index);

// Replaces variables and loads throughout expressions, visiting shared parts once.
class Rewriter {
 public:
  // `on_load` sees each load after its index has been rewritten.
  explicit Rewriter(Expressions& expressions, std::function<Expr(Expr)> on_load = {})
      : expressions_(expressions), on_load_(std::move(on_load)) {}

  Rewriter& set(int slot, Expr index);
  Rewriter& set_axes(std::span<const Expr> index);
  // Nothing within `replacement` is rewritten.
  Rewriter& replace(Expr part, Expr replacement);
  Expr operator()(Expr expression);

 private:
  Expressions& expressions_;
  std::function<Expr(Expr)> on_load_;
  std::unordered_map<int64_t, Expr> variables_;
  Dependence replaced_ = 0;
  bool replaces_parts_ = false;
  std::unordered_map<Expr, Expr> done_;
};

// Every distinct expression under `roots`, operands first.
std::vector<Expr> subexpressions(std::span<const Expr> roots);
std::vector<Expr> loads_of(std::span<const Expr> roots);

// Rough cycles for a vector of the expression, its operands aside.
int cost_of(Expr expression);

}  // namespace kiln::ir
