// NumPy's promotion and broadcasting for pointwise functions.
#include "kiln/math.h"

#include <algorithm>
#include <cmath>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/functions/complex.h"
#include "ir/functions/elementary.h"
#include "ir/functions/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"

namespace kiln {

using ir::Access;
using ir::Function;
using ir::Scalar;
using ir::Typing;

namespace {

int kind_of(DType dtype) {
  return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

bool fits(const Value& number, DType dtype) {
  if (!number.is_weak() || !is_integer(number.dtype()) || !is_integer(dtype)) return true;
  const std::optional<Scalar> scalar = ir::uniform_value(number);
  return !scalar || scalar->cast(dtype).exact() == scalar->exact();
}

// The dtype that a function works in.
DType working_dtype(Function function, const Values& operands) {
  const ir::Row& row = ir::row_of(function);
  const DType common = result_type(operands);
  if (row.typing == Typing::Logical) return DType::Bool;
  if (accepts(function, computes_in(common))) return common;
  if (row.typing == Typing::Quotient) return DType::F64;
  if (row.typing == Typing::Real && !is_complex(common)) {
    const bool is_narrow = std::ranges::all_of(operands, [&](const Value& operand) {
      return size_of(operand.is_weak() ? common : operand.dtype()) <= 2;
    });
    return is_narrow ? DType::F32 : DType::F64;
  }
  if (common == DType::Bool && row.typing != Typing::NumberOnly) return DType::I8;
  fail(ErrorKind::Type, "{} is not defined for {}", row.info.name, name_of(common));
}

// The operands already have the working dtype.
Value apply_to(Function function, DType result, const Values& operands) {
  if (std::ranges::any_of(operands, Access::scope)) {
    return ir::emit(ir::builder_of(operands),
                    {.op = ir::Op::Pointwise, .dtype = result, .function = function},
                    broadcast_arrays(operands));
  }
  if (is_composite(function)) return row_of(function).expansion(ir::call_of(operands));
  std::vector<Scalar> scalars;
  for (const Value& operand : operands) scalars.push_back(ir::uniform_value(operand).value());
  const std::optional<Scalar> folded = evaluate(function, result, scalars);
  if (!folded) fail(ErrorKind::Value, "{} is not defined for these numbers", info(function).name);
  return Access::literal(nullptr, *folded);
}

// NumPy compares integers exactly, even where no dtype holds both.
std::optional<Value> compare_across_dtypes(Function function, const Value& x, const Value& y) {
  if (!is_integer(x.dtype()) || !is_integer(y.dtype())) return std::nullopt;
  const DType common = result_type({x, y});
  const auto is_safe = [&](const Value& side) {
    return fits(side, common) &&
           (!side.is_weak() || ir::uniform_value(side) || side.dtype() == common);
  };
  if (is_integer(common) && is_safe(x) && is_safe(y)) return std::nullopt;
  if (x.dtype() != DType::U64 && y.dtype() != DType::U64) {
    return ir::call(function, {x.astype(DType::I64), y.astype(DType::I64)});
  }
  const bool is_first_signed = x.dtype() != DType::U64;
  return where((is_first_signed ? x : y) < 0,
               ir::call(function, {!is_first_signed, is_first_signed}),
               ir::call(function, {x.astype(DType::U64), y.astype(DType::U64)}));
}

}  // namespace

Function ir::find_function(std::string_view name, size_t operands) {
  const std::optional<Function> function = find_function(name);
  if (!function || function == Function::Cast || function == Function::Bitcast) {
    fail(ErrorKind::Value, "there is no pointwise function '{}'", name);
  }
  if (static_cast<int>(operands) != info(*function).arity) {
    fail(ErrorKind::Type, "{} takes {} operands, not {}", name, info(*function).arity, operands);
  }
  return *function;
}

bool ir::are_sizes(const Values& operands) {
  bool is_dynamic = false;
  for (const Value& operand : operands) {
    if (!operand.is_weak() || operand.dtype() != DType::I64 || node_of(operand)) return false;
    is_dynamic = is_dynamic || !Access::number(operand).is_static();
  }
  return is_dynamic && std::ranges::all_of(operands, [&](const Value& operand) {
           return !Access::scope(operand) ||
                  Access::scope(operand) == &Access::root(builder_of(operands));
         });
}

std::optional<Extent> ir::size_arithmetic(std::string_view name, const Values& operands) {
  Symbols& symbols = symbols_of(builder_of(operands));
  const Extent x = Access::number(operands.front()), y = Access::number(operands.back());
  if (name == "add") return symbols.add(x, y);
  if (name == "subtract") return symbols.subtract(x, y);
  if (name == "multiply") return symbols.multiply(x, y);
  if (name == "negative") return symbols.multiply(x, -1);
  if (name == "positive") return x;
  if (name == "abs") return symbols.maximum(x, symbols.multiply(x, -1));
  if (name == "floor_divide") return symbols.divide(x, y);
  if (name == "remainder" && y.is_static() && y != 0) {
    return symbols.subtract(x, symbols.multiply(symbols.divide(x, y), y));
  }
  if (name == "minimum") return symbols.minimum(x, y);
  if (name == "maximum") return symbols.maximum(x, y);
  return std::nullopt;
}

Value ir::convert(const Value& x, DType dtype) {
  if (!fits(x, dtype)) {
    fail(ErrorKind::Value, "the integer {} does not fit in {}", uniform_value(x)->exact(),
         name_of(dtype));
  }
  Value converted = x.astype(dtype);
  // A weak integer that arrives with the call is checked then.
  if (!x.is_weak() || !node_of(x) || x.dtype() != DType::I64 || !is_integer(dtype) ||
      dtype == DType::I64) {
    return converted;
  }
  return check(converted,
               dtype == DType::U64 ? x >= 0 : converted.astype(DType::I64) == x.astype(DType::I64),
               "an integer is out of range for " + std::string(name_of(dtype)));
}

Value ir::call(Function function, const Values& operands) {
  const Row& row = row_of(function);
  if (function == Function::Where) {
    const DType dtype = result_type({operands[1], operands[2]});
    return apply_to(function, dtype,
                    {operands[0].astype(DType::Bool), convert(operands[1], dtype),
                     convert(operands[2], dtype)});
  }
  const DType common = result_type(operands);
  if (common == DType::Bool) {
    if (function == Function::Add || function == Function::Maximum)
      return call(Function::Or, operands);
    if (function == Function::Multiply || function == Function::Minimum)
      return call(Function::And, operands);
  }
  if (is_complex(common) && row.typing != Typing::Logical && !accepts(function, common)) {
    Values converted;
    for (const Value& operand : operands) converted.push_back(operand.astype(common));
    if (Value result = call_on_parts(function, converted); result.defined()) return result;
  }
  if (row.typing == Typing::Rounding && !is_inexact(common)) return operands[0].astype(common);
  if (row.typing == Typing::Test && operands.size() == 2) {
    if (auto exact = compare_across_dtypes(function, operands[0], operands[1])) return *exact;
  }
  const DType dtype = working_dtype(function, operands);
  Values converted;
  for (const Value& operand : operands) converted.push_back(convert(operand, dtype));
  if (is_half(dtype) && row.info.name == "nextafter") return next_half(converted[0], converted[1]);
  for (Value& operand : converted) operand = widened_half(operand);
  const Value result = apply_to(function, result_dtype(row.typing, computes_in(dtype)), converted);
  return is_half(dtype) && is_float(result.dtype()) ? result.astype(dtype) : result;
}

Value Value::astype(DType to) const {
  const DType from = dtype();
  if (node_ < 0 && number_.is_static()) {
    const Scalar scalar = ir::uniform_value(*this)->cast(to);
    return scope_ ? ir::constant(graph(), scalar) : Access::literal(nullptr, scalar);
  }
  Value strong = weak_ ? ir::materialize(graph(), *this) : *this;
  if (from == to) return strong;
  if (is_complex(from) && !is_complex(to) && to != DType::Bool) return real(strong).astype(to);
  return to == DType::Bool ? strong != 0 : apply_to(Function::Cast, to, {strong});
}

Value Value::view(DType to) const {
  if (to == dtype()) return astype(to);
  if (size_of(to) != size_of(dtype()) || to == DType::Bool || is_complex(to) ||
      is_complex(dtype())) {
    fail(ErrorKind::Type, "{} cannot be viewed as {}", name_of(dtype()), name_of(to));
  }
  return dtype() == DType::Bool ? astype(to) : apply_to(Function::Bitcast, to, {*this});
}

DType result_type(const Values& operands) {
  // Floats first: int8, uint16 and float32 meet in float32, although the first two give int32.
  DType strong = DType::Bool, weak = DType::Bool;
  for (const bool floats : {true, false}) {
    for (const Value& operand : operands) {
      if (is_inexact(operand.dtype()) != floats) continue;
      if (operand.is_weak()) weak = promote_weak(weak, operand.dtype());
      if (!operand.is_weak()) strong = promote(strong, operand.dtype());
    }
  }
  if (is_complex(weak) && is_float(strong)) return promote(strong, DType::C64);
  return kind_of(weak) > kind_of(strong) ? weak : strong;
}

Value pointwise(std::string_view name, const Values& operands) {
  const Function function = ir::find_function(name, operands.size());
  if (const auto size = ir::are_sizes(operands) ? ir::size_arithmetic(info(function).name, operands)
                                                : std::nullopt) {
    return ir::builder_of(operands).size(*size);
  }
  return ir::call(function, operands);
}

Value clip(const Value& x, const Value& low, const Value& high) {
  // A weak bound beyond the dtype's range, on its own side, limits nothing.
  const auto limits = [&](const Value& bound, bool is_low) {
    return bound.defined() &&
           (fits(bound, x.dtype()) || (ir::uniform_value(bound)->exact() < 0) != is_low);
  };
  const Value raised = limits(low, true) ? maximum(x, low) : x;
  return limits(high, false) ? minimum(raised, high) : raised;
}

Value round(const Value& x, int decimals) {
  if (is_complex(x.dtype())) return complex(round(real(x), decimals), round(imag(x), decimals));
  if (decimals == 0 || (decimals > 0 && !is_inexact(x.dtype()))) {
    return is_integer(x.dtype()) ? x : rint(x);
  }
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return (decimals > 0 ? rint(x * scale) / scale : rint(x / scale) * scale).astype(x.dtype());
}

}  // namespace kiln
