// The printer's index arithmetic: its integer types, and its bounds checks.
#include <algorithm>
#include <array>

#include "codegen/print/printer.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using Kind = ir::Expression::Kind;

// Whether an index, every partial sum of it, and a loop's step past it, fit in 32 bits.
bool is_narrow(Expr index) {
  __int128 bound = std::abs(ir::offset_of(index));
  for (const auto& [atom, coefficient] : ir::terms_of(index)) {
    bound += __int128{std::abs(coefficient)} * std::max({-atom->low, atom->high, int64_t{1}});
  }
  return bound < (1 << 30);
}

// A load with no indirection, perhaps converted or clamped.
bool is_plainly_loaded(Expr value) {
  const std::vector<Expr> parts = ir::subexpressions({&value, 1});
  return !value->depends_on(ir::kIndirect) &&
         std::ranges::count(parts, Kind::Apply, &ir::Expression::kind) <= 2 &&
         std::ranges::count(parts, Kind::Load, &ir::Expression::kind) == 1 &&
         std::ranges::all_of(
             parts, [](Expr part) { return ir::cost_of(part) <= 2 && part->kind != Kind::Fold; });
}

// The host reports a bad index at once, out of line. A GPU thread only notes it, so that no branch
// stands between its loads, and reports it when it ends.
std::string declare_checked(TranslationUnit& unit, Type type) {
  const std::string scalar = unit.name({type.dtype});
  const std::string own = unit.name(type);
  const std::string bits =
      unit.name({type.dtype == DType::I32 ? DType::U32 : DType::U64, type.width});
  std::string helper = "checked_" + own;
  if (!unit.declares(helper)) return helper;
  SourceWriter& out = unit.helpers;
  out.open(text("\n{0} {1} {2}({1} value, {3} size, i32 check, Status* status)",
                unit.dialect.function, own, helper, scalar));
  const bool is_host_scalar = unit.target.device.is_host() && type.width == 1;
  if (is_host_scalar)
    out.line("if (__builtin_expect(({0})value < ({0})size, 1)) return value;", bits);
  out.line("{0} index = value < 0 ? value + size : value;", own);
  if (type.width > 1) {
    out.line("const auto bad = ({0})index >= ({0}){1};", bits, unit.splat("size", type));
    out.line("if (__builtin_expect(!__builtin_reduce_or(bad), 1)) return index;");
    out.line("report(status, check, __builtin_reduce_min(bad ? value : {}));",
             unit.splat(text("({})(~0ul >> {})", scalar, 65 - 8 * size_of(type.dtype)), type));
    out.line("return index & ~bad;");
  } else {
    out.line("const bool bad = ({0})index >= ({0})size;", bits);
    if (is_host_scalar) {
      out.line("if (__builtin_expect(bad, 0)) report(status, check, value);");
    } else {
      out.line("if (bad & (status->check == 0)) status->check = check, status->value = value;");
    }
    out.line("return bad ? 0 : index;");
  }
  out.close();
  return helper;
}

// As `apply` in base/symbols.h.
void declare_size_functions(TranslationUnit& unit) {
  if (!unit.declares("size_quotient")) return;
  unit.helpers.line("\n{} i64 size_maximum(i64 a, i64 b) {{ return a > b ? a : b; }}",
                    unit.dialect.function);
  unit.helpers.open(text("{} i64 size_quotient(i64 a, i64 b)", unit.dialect.function));
  unit.helpers.line("return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);");
  unit.helpers.close();
}

}  // namespace

// Generated code sets variables itself, so it computes what follows from them where that is used.
std::string Printer::symbol(int position) {
  const Symbol& own = program.symbols.all()[position];
  if (!own.is_derived() || program.symbols.variables(Extent::of_symbol(position)).empty()) {
    symbols.insert(position);
    return text("n{}", position);
  }
  const auto operand = [&](Extent extent) {
    if (extent.is_static()) return std::to_string(extent.factor);
    return (extent.factor == 1 ? "" : text("{} * ", extent.factor)) + symbol(extent.symbol);
  };
  const std::string left = operand(own.left), right = operand(own.right);
  if (own.kind == Symbol::Kind::Sum || own.kind == Symbol::Kind::Product)
    return text("({} {} {})", left, own.kind == Symbol::Kind::Sum ? '+' : '*', right);
  declare_size_functions(unit);
  return text("size_{}({}, {})", own.kind == Symbol::Kind::Maximum ? "maximum" : "quotient", left,
              right);
}

Type Printer::type_of(Expr expression) const {
  const int lanes = is_vector(expression) ? width : 1;
  if (!expression->is_index()) return {expression->dtype, lanes};
  const bool addresses_host = lanes == 1 && unit.target.device.is_host();
  return {!addresses_host && is_narrow(expression) ? DType::I32 : DType::I64, lanes};
}

std::string Printer::affine(Expr index, Type type) {
  ir::Expressions& expressions = *program.expressions;
  std::string sum;
  const auto add = [&](int64_t coefficient, const std::string& term) {
    sum += coefficient < 0 ? (sum.empty() ? "-" : " - ") : (sum.empty() ? "" : " + ");
    const int64_t magnitude = std::abs(coefficient);
    sum += term.empty()     ? std::to_string(magnitude)
           : magnitude == 1 ? term
                            : text("{} * {}", magnitude, term);
  };
  Expr uniform = expressions.number(index->number);
  for (const auto& [atom, coefficient] : ir::terms_of(index)) {
    if (type.width > 1 && !is_vector(atom)) {
      uniform = expressions.add(uniform, expressions.scale(atom, coefficient));
    } else {
      add(coefficient, as(atom, type));
    }
  }
  if (type.width > 1 && uniform != expressions.number(0)) {
    add(1, as(uniform, type));
  } else if (index->number != 0 || sum.empty()) {
    add(index->number, "");
  }
  return sum;
}

std::string Printer::divided(Expr index) {
  const Expr divisor = index->operands[1];
  const Type own = type_of(index);
  const bool narrow = type_of(index->operands[0]).dtype == DType::I32 && is_narrow(divisor);
  const Type type = {narrow ? DType::U32 : DType::U64, own.width};
  std::string right = as(divisor, type);
  // A dynamic size may be zero where nothing will use the result.
  if (!divisor->is_number()) right = text("({0} == 0 ? {0} + 1 : {0})", right);
  if (divisor->is_number() && own.width == 1) right = std::to_string(divisor->number);
  const char sign = index->kind == Kind::Quotient ? '/' : '%';
  return unit.convert(text("{} {} {}", as(index->operands[0], type), sign, right), type.dtype, own);
}

std::string Printer::checked(Expr index) {
  const Expr value = index->operands[0];
  const Type own = type_of(index);
  if (own.width > 1 && is_plainly_loaded(value)) {
    // Each lane ends up as an address, so it is best loaded and checked in an integer register.
    std::vector<std::string> lanes(width);
    for (int lane = 0; lane < width; ++lane) {
      lanes[lane] = text("({}){}", unit.name({own.dtype}), (*this)(at_lane(index, lane)));
    }
    return "{" + join(lanes) + "}";
  }
  if (index->number < 0) return as(value, own);
  const bool narrow =
      value->low >= INT32_MIN && value->high <= INT32_MAX && is_narrow(index->operands[1]);
  const Type type = {narrow ? DType::I32 : DType::I64, own.width};
  const std::string operand = as(value, type);
  const std::string call = text("{}({}, {}, {}, status)", declare_checked(unit, type), operand,
                                (*this)(index->operands[1]), index->number + 1);
  return unit.convert(call, type.dtype, own);
}

std::string Printer::product_or_minimum(Expr index) {
  const Type type = type_of(index);
  const auto& operands = index->operands;
  const bool narrow = type.dtype == DType::I32 && std::ranges::all_of(operands, is_narrow);
  const Type wide = {narrow ? DType::I32 : DType::I64, type.width};
  const std::array names = {as(operands[0], wide), as(operands[1], wide)};
  const auto function =
      index->kind == Kind::Product ? ir::Function::Multiply : ir::Function::Minimum;
  return unit.convert(unit.apply(function, wide, wide.dtype, names), wide.dtype, type);
}

}  // namespace kiln::codegen
