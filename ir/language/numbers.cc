// Python's operators on weak values: each gives Python's result or raises. What is known when the
// graph is built fails then, and the rest is checked in the call.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/variables.h"
#include "ir/functions/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"

namespace kiln::ir {
namespace {

using Wide = __int128;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool is_constant(const Value& number) { return uniform_value(number).has_value(); }

std::string overflow_message(std::string_view name) {
  return fmt::format("the result of {} does not fit in 64 bits: write an operand as a float", name);
}

// A constant leaves its graph, so that conditions on it are settled at once. A bool is 0 or 1.
Value as_operand(const Value& weak, bool keeps_bool) {
  const std::optional<Scalar> scalar = uniform_value(weak);
  Value number = scalar ? Access::weakened(Access::literal(nullptr, *scalar)) : weak;
  if (number.dtype() != DType::Bool || keeps_bool) return number;
  return Access::weakened(number.astype(DType::I64));
}

// Operators on the result are NumPy's.
Value strong(const Value& number) { return number.astype(number.dtype()); }

// The second operand of a division, a shift or an integer power, if Python would accept it.
Value valid_second(std::string_view name, const Value& x, const Value& y) {
  const auto require = [&](const Value& condition, const std::string& message) {
    return Access::weakened(check(y, condition, message));
  };
  if (is_among(name, {"divide", "floor_divide", "remainder"})) {
    return require(strong(y) != 0, "division by zero");
  }
  if (!is_integer(x.dtype()) || !is_signed(y.dtype())) return y;
  if (is_among(name, {"left_shift", "right_shift"})) {
    return require(strong(y) >= 0, "negative shift count");
  }
  if (name != "power") return y;
  return require(strong(y) >= 0,
                 "an integer to a negative power is a float: write the base as a float");
}

Value real_power(const Value& base, const Value& exponent) {
  const Value x = base.astype(DType::F64), y = exponent.astype(DType::F64);
  const std::optional<Scalar> known = uniform_value(y);
  const Value are_finite = isfinite(x) & isfinite(y);
  // The square root of -inf or of -0.0 is not the power.
  const Value plain = known && known->real() == 0.5 ? fabs(x) : x;
  Value result = pointwise(is_constant(x) ? "real_power" : "power", {plain, y});
  if (!known || known->real() < 0) {
    result = check(result, ~(are_finite & (x == 0) & (y < 0)),
                   "division by zero: zero has no negative power");
  }
  if (!known || known->real() != std::floor(known->real())) {
    result = check(result, ~(are_finite & (x < 0) & (y != floor(y))),
                   "a negative number to a fractional power is complex");
  }
  if (known && known->real() >= 0 && known->real() <= 1) return result;
  return check(result, ~(are_finite & (x != 0) & isinf(result)),
               "the result of power does not fit in 64 bits, even as a float");
}

// Python does not round an integer to compare it with a float.
Value compare_exactly(std::string_view name, const Value& x, const Value& y) {
  const Value& whole = is_float(x.dtype()) ? y : x;
  const std::optional<Scalar> known = uniform_value(whole);
  const bool is_exact = known ? std::abs(known->real()) < 0x1p53 : are_sizes({whole});
  if (is_exact) return pointwise(name, {x, y});
  const Value left = x.astype(DType::F64), right = y.astype(DType::F64);
  const Value is_past_range = left == (whole.dtype() == DType::U64 ? 0x1p64 : 0x1p63);
  const Value if_tied =
      where(is_past_range, pointwise(name, {is_float(x.dtype()), is_float(y.dtype())}),
            pointwise(name, {x.astype(whole.dtype()), y.astype(whole.dtype())}));
  return where(left == right, if_tied, pointwise(name, {left, right}));
}

// x * factor ** count, unless that overflows.
std::optional<Wide> times_power(Wide x, Wide factor, Wide count) {
  // Past 128 factors, only the parity of the count can matter.
  for (Wide i = count > 130 ? 130 + count % 2 : count; i > 0; --i) {
    if (__builtin_mul_overflow(x, factor, &x)) return std::nullopt;
  }
  return x;
}

std::optional<Wide> wide_result(std::string_view name, Wide x, Wide y) {
  if (name == "add") return x + y;
  if (name == "subtract") return x - y;
  if (name == "multiply") return times_power(x, y, 1);
  if (name == "power") return times_power(1, x, y);
  if (name == "left_shift") return times_power(x, 2, y);
  if (name == "right_shift") return x >> std::min<Wide>(y, 64);
  if (name == "negative") return -x;
  if (name == "positive") return x;
  if (name == "abs") return x < 0 ? -x : x;
  if (name == "invert") return ~x;
  if (name == "bitwise_and") return x & y;
  if (name == "bitwise_or") return x | y;
  if (name == "bitwise_xor") return x ^ y;
  if (name == "minimum") return std::min(x, y);
  if (name == "maximum") return std::max(x, y);
  ensure(is_among(name, {"floor_divide", "remainder"}), "an operator has no rule for integers");
  const Wide quotient = x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
  return name == "floor_divide" ? quotient : x - quotient * y;
}

Value constant_integers(std::string_view name, const Values& operands) {
  const std::optional<Wide> result = wide_result(name, uniform_value(operands.front())->exact(),
                                                 uniform_value(operands.back())->exact());
  if (!result || *result < INT64_MIN || *result > UINT64_MAX) {
    fail(ErrorKind::Value, "{}", overflow_message(name));
  }
  return *result < 0 ? Value(static_cast<int64_t>(*result)) : Value(static_cast<uint64_t>(*result));
}

// The result in float32, which every device has; undefined if the integer cannot have wrapped.
Value rough_result(std::string_view name, const Values& operands) {
  const Value x = operands.front().astype(DType::F32), y = operands.back().astype(DType::F32);
  const bool is_unsigned = result_type(operands) == DType::U64;
  if (is_among(name, {"add", "subtract", "multiply"})) return pointwise(name, {x, y});
  if (is_among(name, {"negative", "abs"})) return pointwise(name, {x});
  if (name == "invert" && is_unsigned) return -x;
  if (name == "power") return power(x, y);
  if (name == "left_shift") return x * exp2(minimum(y, 100));
  const std::optional<Scalar> divisor = uniform_value(operands.back());
  if (name == "floor_divide" && (!divisor || divisor->exact() == -1)) return x / y;
  return {};
}

// A result that has wrapped is off by a multiple of 2^64, which no rounding can hide.
Value run_time_integers(std::string_view name, const Values& operands) {
  const DType dtype = result_type(operands);
  Values converted;
  for (const Value& operand : operands) {
    const Value same_bits = operand.astype(dtype);
    converted.push_back(operand.dtype() == dtype
                            ? same_bits
                            : check(same_bits, strong(operand) >= 0,
                                    fmt::format("{} of a negative integer and one of 2^63 or more "
                                                "does not fit in 64 bits",
                                                name)));
  }
  // A negative count and a zero divisor have their own errors, which no other may hide.
  if (is_among(name, {"power", "left_shift"})) converted[1] = maximum(converted[1], 0);
  Value result = pointwise(name, converted);
  if (dtype == DType::I64 && is_among(name, {"add", "subtract"})) {
    // It has wrapped if it lies on the wrong side of its first operand.
    const Value &x = converted[0], &y = converted[1];
    return check(result, (name == "add" ? result < x : result > x) == (y < 0),
                 overflow_message(name));
  }
  const Value rough = rough_result(name, converted);
  if (!rough.defined()) return result;
  Value fits = fabs(rough - result.astype(DType::F32)) < 0x1p62;
  if (name == "floor_divide") fits = fits | (converted[1] == 0);
  return check(result, fits, overflow_message(name));
}

// The answer to a comparison of sizes, if their bounds settle it.
std::optional<bool> compare_sizes(std::string_view name, const Values& operands) {
  Symbols& symbols = symbols_of(builder_of(operands));
  Extent x = Access::number(operands.front()), y = Access::number(operands.back());
  if (std::max(std::abs(static_cast<double>(x.factor)), std::abs(static_cast<double>(y.factor))) >
      kMaxElements) {
    return std::nullopt;
  }
  if (is_among(name, {"greater", "greater_equal"})) std::swap(x, y);
  const bool is_below = symbols.at_most(symbols.add(x, 1), y);
  const bool is_above = symbols.at_most(symbols.add(y, 1), x);
  if (is_among(name, {"equal", "not_equal"}) && (x == y || is_below || is_above))
    return (x == y) == (name == "equal");
  if (is_among(name, {"less", "greater"}) && (is_below || symbols.at_most(y, x))) return is_below;
  if (is_among(name, {"less_equal", "greater_equal"}) && (is_above || symbols.at_most(x, y)))
    return !is_above;
  return std::nullopt;
}

// Whether the result is a size too. One that follows a counter is so only while it stays small,
// since nothing checks it for overflow.
bool gives_size(std::string_view name, const Values& operands) {
  if (!are_sizes(operands)) return false;
  Symbols& symbols = symbols_of(builder_of(operands));
  double magnitude = 1;
  bool follows_variable = false;
  for (const Value& operand : operands) {
    const Extent size = Access::number(operand);
    if (size.factor == INT64_MIN) return false;
    follows_variable |= symbols.has_bounded_variable(size);
    const double own =
        std::max(std::abs(symbols.estimate(widest(symbols, size))),
                 std::abs(symbols.estimate(widest(symbols, symbols.subtract(0, size)))));
    magnitude = name == "multiply" ? magnitude * own : magnitude + own;
  }
  return (!follows_variable || magnitude <= kMaxElements) && size_arithmetic(name, operands);
}

Value on_numbers(const Row& row, Values operands) {
  const std::string_view name = row.info.name;
  const Value x = operands.front(), y = operands.back();
  const bool has_float = is_float(x.dtype()) || is_float(y.dtype());
  if (row.typing == Typing::Test) {
    if (const auto known = are_sizes(operands) ? compare_sizes(name, operands) : std::nullopt)
      return *known;
    return is_float(x.dtype()) == is_float(y.dtype()) ? pointwise(name, operands)
                                                      : compare_exactly(name, x, y);
  }
  if (name == "power" && (has_float || (is_constant(y) && uniform_value(y)->real() < 0))) {
    return real_power(x, y);
  }
  const Value second = valid_second(name, x, y);
  // A dynamic divisor of a size goes unchecked, so that the quotient can be a shape.
  if (gives_size(name, operands)) return pointwise(name, operands);
  operands.back() = second;
  if (has_float || name == "divide" || x.dtype() == DType::Bool) return pointwise(name, operands);
  return std::ranges::all_of(operands, is_constant) ? constant_integers(name, operands)
                                                    : run_time_integers(name, operands);
}

}  // namespace

bool checks_overflow(const Node& node) {
  return node.op == Op::Check &&
         (*node.bytes == overflow_message("add") || *node.bytes == overflow_message("subtract"));
}

Value checked_total(const Value& start, const Value& terms) {
  const Value total = start + reduce(terms, Reduction::Sum, {0});
  const Value rough =
      start.astype(DType::F32) + reduce(terms.astype(DType::F32), Reduction::Sum, {0});
  return check(total, fabs(rough - total.astype(DType::F32)) < 0x1p62, overflow_message("add"));
}

Value call_operator(std::string_view name, const Values& operands) {
  if (!std::ranges::all_of(operands, &Value::is_weak)) return pointwise(name, operands);
  if (is_complex(result_type(operands))) {
    Values numbers = operands;
    if (name == "divide") numbers[1] = valid_second(name, operands[0], operands[1]);
    return Access::weakened(pointwise(name, numbers));
  }
  const Row& row = row_of(find_function(name, operands.size()));
  const bool keeps_bool = is_among(name, {"bitwise_and", "bitwise_or", "bitwise_xor"}) &&
                          result_type(operands) == DType::Bool;
  Values numbers;
  for (const Value& operand : operands) numbers.push_back(as_operand(operand, keeps_bool));
  const Value result = Access::weakened(on_numbers(row, numbers));
  const bool has_graph = std::ranges::any_of(operands, Access::scope);
  return has_graph ? builder_of(operands).number(result) : result;
}

}  // namespace kiln::ir
