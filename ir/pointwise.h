// The table of pointwise functions: what passes and printers need of a row. ir/functions/table.h
// has the rest, and ir/scalar.cc folds constants.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace kiln::ir {

// A row of the table. Only the rows that passes and printers must recognise have names here; the
// table lists them first, in this order. Unless noted, operands and result share one dtype.
enum class Function : uint8_t {
  Add,  // Integers wrap, in all arithmetic. No arithmetic takes bool.
  Subtract,
  Multiply,
  Divide,  // Floats only.
  Negative,
  MultiplyAdd,         // a * b + c, rounded once where the target has the instruction.
  DivideByReciprocal,  // (x, y, r): x / y, sooner. r is 1 / y, or NaN; see passes/relax.cc.
  QuotientForSum,     // The same, but the neighbour of x / y is allowed where that is nearly a tie.
  TruncatedQuotient,  // C's / and % on integers, with 1 in place of the divisors that can trap,
  TruncatedRemainder,  // which are 0 and -1.
  And,                 // Integers and bool, as are Or and Xor.
  Or,
  Xor,
  ShiftLeft,  // Both shifts take the count modulo the width.
  ShiftRight,
  Less,  // Comparisons give bool.
  LessEqual,
  Equal,
  NotEqual,
  Minimum,  // NaN if either operand is.
  Maximum,
  Where,    // (bool, a, b)
  Cast,     // To the node's dtype. Out-of-range floats give an unspecified integer.
  Bitcast,  // To the node's dtype, of the same size; not bool.
};

struct FunctionInfo {
  std::string_view name;  // NumPy's or SciPy's, where they have one.
  int arity;
  int cost;  // Roughly cycles for a vector of them: add 1, divide 4, exp 16.
  // In generated code: a C operator ("+"), or the name of a real function ("exp") that <math.h>,
  // CUDA and OpenCL all have. Empty for the rows that the printer spells itself, and for composite
  // functions, which a pass expands.
  std::string_view spelling;
};

const FunctionInfo& info(Function function);
std::optional<Function> find_function(std::string_view name);
// The same, or an error if there is none that takes so many operands.
Function find_function(std::string_view name, size_t operands);
int function_count();
// Whether the language has it. The others serve the compiler, and may differ from NumPy's at edges.
bool is_public(Function function);
bool is_composite(Function function);

}  // namespace kiln::ir
