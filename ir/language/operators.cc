// C++'s operators on values.
#include "ir/primitives.h"

namespace kiln {

using ir::call_operator;

Value operator+(const Value& x, const Value& y) { return call_operator("add", {x, y}); }
Value operator-(const Value& x, const Value& y) { return call_operator("subtract", {x, y}); }
Value operator*(const Value& x, const Value& y) { return call_operator("multiply", {x, y}); }
Value operator/(const Value& x, const Value& y) { return call_operator("divide", {x, y}); }
Value operator%(const Value& x, const Value& y) { return call_operator("remainder", {x, y}); }
Value operator&(const Value& x, const Value& y) { return call_operator("bitwise_and", {x, y}); }
Value operator|(const Value& x, const Value& y) { return call_operator("bitwise_or", {x, y}); }
Value operator^(const Value& x, const Value& y) { return call_operator("bitwise_xor", {x, y}); }
Value operator<<(const Value& x, const Value& y) { return call_operator("left_shift", {x, y}); }
Value operator>>(const Value& x, const Value& y) { return call_operator("right_shift", {x, y}); }
Value operator<(const Value& x, const Value& y) { return call_operator("less", {x, y}); }
Value operator<=(const Value& x, const Value& y) { return call_operator("less_equal", {x, y}); }
Value operator>(const Value& x, const Value& y) { return call_operator("greater", {x, y}); }
Value operator>=(const Value& x, const Value& y) { return call_operator("greater_equal", {x, y}); }
Value operator==(const Value& x, const Value& y) { return call_operator("equal", {x, y}); }
Value operator!=(const Value& x, const Value& y) { return call_operator("not_equal", {x, y}); }
Value operator-(const Value& x) { return call_operator("negative", {x}); }
Value operator~(const Value& x) { return call_operator("invert", {x}); }

}  // namespace kiln
