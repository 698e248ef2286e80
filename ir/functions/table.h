// A whole row of the table of pointwise functions; ir/pointwise.h shows the part that back ends
// see.
#pragma once

#include <array>

#include "ir/pointwise.h"
#include "kiln/graph.h"

namespace kiln::ir {

// Which dtypes a function works in, and what the builder does with the others.
enum class Typing : uint8_t {
  Any,
  Number,      // bool becomes i8.
  NumberOnly,  // bool is refused.
  Real,        // Integers become the smallest float that holds them.
  Quotient,    // Integers become f64.
  Rounding,    // Integers are returned unchanged.
  Integer,     // bool becomes i8, and floats are refused.
  Bits,        // Floats are refused.
  Test,        // Any dtype, and the result is bool.
  Logical,     // Everything becomes bool.
  Pair,        // From floats to a complex number.
  Component,   // From a complex number to a float.
};

// The operands of one application, all of one shape. A derivative also gets the result `f` and its
// cotangent `g`, and returns the cotangent of one operand.
struct Application {
  Value x, y, z, f, g;
};
using Formula = Value (*)(const Application&);

struct Row {
  FunctionInfo info;
  Typing typing;
  // For each operand; null where the derivative is zero.
  std::array<Formula, 3> derivatives;
  Formula expansion = nullptr;  // Of a composite function, in terms of others.
  // Of a function that selects: where each operand is chosen. Elsewhere its derivative gives zero.
  std::array<Formula, 3> chosen{};
};

const Row& row_of(Function function);
Application call_of(const Values& operands);
// Whether a node of that function may have operands of that dtype.
bool accepts(Function function, DType dtype);
DType result_dtype(Typing typing, DType operands);

}  // namespace kiln::ir
