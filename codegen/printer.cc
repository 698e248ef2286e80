#include "codegen/printer.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/fail.h"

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
  return !value->depends_on(ir::kIndirect) && std::ranges::count(parts, Kind::Apply, &ir::Expression::kind) <= 2 &&
         std::ranges::count(parts, Kind::Load, &ir::Expression::kind) == 1 &&
         std::ranges::all_of(parts, [](Expr part) { return ir::cost_of(part) <= 2 && part->kind != Kind::Fold; });
}

std::string variable_name(Expr variable) {
  constexpr std::array kNames = {"row", "column", "k", "lane", "step", "slot", "block"};
  return kNames.at(variable->number - ir::kRow);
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
  if (is_host_scalar) out.line("if (__builtin_expect(({0})value < ({0})size, 1)) return value;", bits);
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

}  // namespace

DType accumulator_dtype(ir::Reduction reduction, DType dtype, int64_t terms) {
  return ir::would_drift(reduction, dtype, terms) ? DType::F64 : dtype;
}

Printer::Scope::~Scope() {
  if (printer_ == nullptr) return;
  for (const Expr expression : printer_->scopes_.back()) printer_->names_.erase(expression);
  printer_->scopes_.pop_back();
  printer_->out.close();
}

Printer::Scope Printer::open(std::string_view header) {
  out.open(header);
  scopes_.emplace_back();
  return Scope(*this);
}

Printer::Scope Printer::open_loop(Expr variable, const std::string& begin, const std::string& end,
                                  const std::string& step) {
  const std::string name = variable_name(variable);
  return open(text("for ({0} {1} = {2}; {1} < {3}; {4})", unit.name({type_of(variable).dtype}),
                   name, begin, end, step == "1" ? "++" + name : name + " += " + step));
}

void Printer::bind(Expr expression, std::string name) {
  if (names_.emplace(expression, std::move(name)).second) scopes_.back().push_back(expression);
}

std::string Printer::let(Type type, const std::string& value) {
  std::string name = fresh_name("v");
  out.line("const {} {} = {};", unit.name(type), name, value);
  return name;
}

Type Printer::type_of(Expr expression) const {
  const int lanes = is_vector(expression) ? width : 1;
  if (!expression->is_index()) return {expression->dtype, lanes};
  const bool addresses_host = lanes == 1 && unit.target.device.is_host();
  return {!addresses_host && is_narrow(expression) ? DType::I32 : DType::I64, lanes};
}

// Only the plain letters and digits of a user's name reach the source.
std::string Printer::buffer_name(ir::BufferId buffer) const {
  std::string name;
  for (const char c : program.buffers[buffer].name.substr(0, 24)) {
    if (c >= 'A' && c <= 'Z') name += static_cast<char>(c - 'A' + 'a');
    if (c >= 'a' && c <= 'z') name += c;
    if (!name.empty() && ((c >= '0' && c <= '9') || c == '_')) name += c;
  }
  return name.empty() ? text("t{}", buffer) : text("{}_{}", name, buffer);
}

std::string Printer::operator()(Expr expression) {
  if (const auto found = names_.find(expression); found != names_.end()) return found->second;
  switch (expression->kind) {
    case Kind::Constant:
      return unit.literal(expression);
    case Kind::Symbol:
      symbols.insert(static_cast<int>(expression->number));
      return text("n{}", expression->number);
    case Kind::Guarded:
      for (const Expr index : std::span(expression->operands).subspan(1)) (*this)(index);
      bind(expression, as(expression->operands[0], type_of(expression)));
      break;
    case Kind::Fold:
      bind(expression, reduce_serially(expression->reduction, expression->extent,
                                       expression->operands[0], nullptr));
      break;
    case Kind::Assert:
      bind(expression, assertion(expression));
      break;
    case Kind::Affine:
    case Kind::Variable:
      if (!is_vector(expression)) return spell(expression);
      [[fallthrough]];
    default:
      bind(expression, let(type_of(expression), spell(expression)));
  }
  if (const auto spare = spares_.find(expression); spare != spares_.end()) {
    out.line("{} = {};", spare->second, names_.at(expression));
    std::erase(scopes_.back(), expression);
    names_[expression] = spare->second;
  }
  return names_.at(expression);
}

std::vector<ir::Statement> Printer::compute(std::span<const ir::Statement> statements) {
  // A load under a branch could not be issued early, which is how a GPU hides its latency.
  const bool on_host = unit.target.device.is_host();
  std::vector<Expr> roots;
  for (const ir::Statement& statement : statements) {
    std::ranges::copy(ir::roots_of(statement), std::back_inserter(roots));
  }
  guards_.emplace(
      roots, [&](Expr part) { return names_.contains(part); },
      [&](Expr part) { return !on_host && part->kind == Kind::Load; });
  for (const Expr part : guards_->shared()) {
    spares_[part] = fresh_name("kept");
    out.line("{} {} = {};", unit.name(type_of(part)), spares_[part], is_vector(part) ? "{}" : "0");
  }
  for (const ir::Statement& statement : statements) {
    if (statement.kind != ir::Statement::Kind::Running) (*this)(statement.value);
    if (statement.place != nullptr) hoist(statement.place->operands, 0, 1);
  }
  for (const auto& [part, name] : spares_) names_.erase(part);
  spares_.clear();
  guards_.reset();
  std::vector<ir::Statement> writes(statements.begin(), statements.end());
  std::erase_if(writes, [](const ir::Statement& statement) { return statement.place == nullptr; });
  std::ranges::stable_partition(writes, [](const ir::Statement& statement) {
    return statement.kind == ir::Statement::Kind::Running;
  });
  return writes;
}

std::string Printer::under_guard(Expr value, int guard, Type type) {
  write_parts({&value, 1}, [&](Expr part) {
    return !part->depends_on(ir::bit(ir::kSerial)) && !guards_->lies_in(part, guard);
  });
  const Expr condition = (*guards_)[guard].condition;
  const bool side = (*guards_)[guard].side;
  std::string test = (*this)(condition);
  if (is_vector(condition)) test = text("__builtin_reduce_{}({})", side ? "or" : "and", test);
  std::string name = fresh_name("side");
  out.line("{} {} = {};", unit.name(type), name, type.width > 1 ? "{}" : "0");
  const Scope branch = open(text("if ({}{})", side ? "" : "!", test));
  out.line("{} = {};", name, as(value, type));
  return name;
}

std::string Printer::applied(Expr expression) {
  const int lanes = type_of(expression).width;
  std::vector<std::string> names;
  for (const Expr operand : expression->operands) {
    const int guard = guards_ ? guards_->of_side(expression, names.size()) : Guards::kAlways;
    const Type type = {operand->dtype, lanes};
    const bool is_lazy = guard != Guards::kAlways && !names_.contains(operand);
    names.push_back(is_lazy ? under_guard(operand, guard, type) : as(operand, type));
  }
  return unit.apply(expression->function, {expression->operands.back()->dtype, lanes},
                    expression->dtype, names);
}

// As the given type, which may be another integer type, or a vector where it is a scalar.
std::string Printer::as(Expr expression, Type type) {
  const Type own = type_of(expression);
  std::string value = (*this)(expression);
  if (expression->kind == Kind::Affine && own.width == 1) {
    const bool is_safe = own.dtype == DType::I32 || type.dtype == DType::I64;
    value = affine(expression, {is_safe ? type.dtype : own.dtype});
    if (!expression->is_number() || expression->number < 0) value = "(" + value + ")";
  }
  if (own.width == type.width) return unit.convert(value, own.dtype, type);
  // The C type of an index's text may be narrower or wider than its bounds call for.
  if (expression->is_index())
    return unit.splat(text("({}){}", unit.name({type.dtype}), value), type);
  return unit.splat(unit.convert(value, own.dtype, {type.dtype}), type);
}

std::string Printer::widened(Expr value) { return as(value, {value->dtype, width}); }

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
      ir::Rewriter rewriter(*program.expressions);
      lanes[lane] = text("({}){}", unit.name({own.dtype}),
                         (*this)(rewriter.set(ir::kLane, program.expressions->number(lane))(index)));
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

std::string Printer::assertion(Expr expression) {
  std::string condition = (*this)(expression->operands[0]);
  const int64_t check = expression->number + 1;
  if (!unit.target.device.is_host()) {
    out.line("if (!{} & (status->check == 0)) status->check = {};", condition, check);
  } else {
    const char* all = is_vector(expression) ? "__builtin_reduce_and" : "";
    out.line("if (__builtin_expect(!{}({}), 0)) report(status, {}, 0);", all, condition, check);
  }
  return condition;
}

std::string Printer::spell(Expr expression) {
  const Type type = type_of(expression);
  const auto& operands = expression->operands;
  switch (expression->kind) {
    case Kind::Apply:
 return applied(expression);
    case Kind::Load:
      return load(expression);
    case Kind::FromIndex:
      return as(operands[0], type);
    case Kind::Affine:
      return affine(expression, type);
    case Kind::Variable: {
      if (type.width == 1) return variable_name(expression);
      std::string lanes = "{0";
      for (int lane = 1; lane < width; ++lane) lanes += text(", {}", lane);
      return lanes + "}";
    }
    case Kind::Quotient:
    case Kind::Remainder:
      return divided(expression);
    case Kind::Checked:
      return checked(expression);
    default: {
      const bool narrow = type.dtype == DType::I32 && std::ranges::all_of(operands, is_narrow);
      const Type wide = {narrow ? DType::I32 : DType::I64, type.width};
      const std::array names = {as(operands[0], wide), as(operands[1], wide)};
      const auto function =
          expression->kind == Kind::Product ? ir::Function::Multiply : ir::Function::Minimum;
      return unit.convert(unit.apply(function, wide, wide.dtype, names), wide.dtype, type);
    }
  }
}

std::string Printer::element(Expr access) {
  return text("{}[{}]", buffer_name(access->buffer()), (*this)(access->operands[0]));
}

std::pair<std::string, Expr> Printer::split(Expr access) {
  ir::Expressions& expressions = *program.expressions;
  Expr offsets = expressions.number(0);
  for (const auto& [atom, coefficient] : ir::terms_of(access->operands[0])) {
    if (is_vector(atom)) offsets = expressions.add(offsets, expressions.scale(atom, coefficient));
  }
  const Expr shared = expressions.add(access->operands[0], expressions.scale(offsets, -1));
  const std::string buffer = buffer_name(access->buffer());
  if (shared == expressions.number(0)) return {buffer, offsets};
  return {text("&{}[{}]", buffer, (*this)(shared)), offsets};
}

std::string Printer::lane_offset(Expr offsets, int lane) {
  std::vector<std::string> terms;
  for (const auto& [atom, coefficient] : ir::terms_of(offsets)) {
    if (atom->kind == Kind::Variable) {
      terms.push_back(std::to_string(coefficient * lane));
      continue;
    }
    // An unsigned lane comes out of its vector ready to be an address, with no sign to extend.
    const bool is_unsigned = atom->low >= 0 && type_of(atom).dtype == DType::I32;
    terms.push_back(text("{}(i64){}{}[{}]", coefficient == 1 ? "" : text("{} * ", coefficient),
                         is_unsigned ? "(u32)" : "", (*this)(atom), lane));
  }
  return terms.empty() ? "0" : join(terms, " + ");
}

std::string Printer::load(Expr access) {
  if (!is_vector(access)) return element(access);
  const Type type = type_of(access);
  if (!is_vector(access->operands[0])) return unit.splat(element(access), type);
  const auto [pointer, offsets] = split(access);
  if (offsets->kind == Kind::Variable) return text("*(const {}*){}", unit.name(type), pointer);
  const std::string first = fresh_name("p");
  out.line("const auto* {} = {};", first, pointer);
  std::vector<std::string> lanes(width);
  for (int lane = 0; lane < width; ++lane) lanes[lane] = text("{}[{}]", first, lane_offset(offsets, lane));
  return "{" + join(lanes) + "}";
}

void Printer::store(Expr place, const std::string& value) {
  accumulate(place, ir::Reduction::Assign, value);
}

void Printer::accumulate(Expr place, ir::Reduction reduction, const std::string& value) {
  const auto update = [&](const std::string& target, const std::string& with, int lanes) {
    if (reduction == ir::Reduction::Assign) return text("{} = {};", target, with);
    return text("{} = {};", target, unit.combine(reduction, {place->dtype, lanes}, target, with));
  };
  if (width == 1) {
    out.line("{}", update(element(place), value, 1));
    return;
  }
  const auto [pointer, offsets] = split(place);
  if (offsets->kind == Kind::Variable) {
    const std::string vector = text("*({}*){}", unit.name({place->dtype, width}), pointer);
    out.line("{}", update(vector, value, width));
    return;
  }
  // Lanes may collide, so they take turns.
  const std::string first = fresh_name("p");
  out.line("auto* {} = {};", first, pointer);
  for (int lane = 0; lane < width; ++lane) {
    out.line("{}", update(text("{}[{}]", first, lane_offset(offsets, lane)), text("{}[{}]", value, lane), 1));
  }
}

void Printer::scatter(Expr place, ir::Reduction reduction, const std::string& value) {
  const auto [pointer, offsets] = split(place);
  const auto terms = ir::terms_of(offsets);
  if (terms.size() != 1 || terms[0].first->kind != Kind::Checked ) {
    return accumulate(place, reduction, value);
  }
  const std::string index = (*this)(terms[0].first);
  std::vector<std::string> tests;
  for (int lane = width - 1; lane > 0; --lane) tests.push_back(text("{0}[0] == {0}[{1}]", index, lane));
  {
    const Scope equal = open(text("if (__builtin_expect({}, 0) && {})", tests[0], join(tests, " && ")));
    const std::string total = across_lanes(value, {place->dtype, width}, reduction);
    const std::string target = text("({})[{}]", pointer, lane_offset(offsets, 0));
    out.line("{} = {};", target, unit.combine(reduction, {place->dtype}, target, total));
  }
  const Scope unequal = open("else");
  accumulate(place, reduction, value);
}

std::string Printer::across_lanes(std::string value, Type type, ir::Reduction reduction) {
  for (int half = type.width / 2; half >= 1; half /= 2) {
    const auto part = [&](int first) {
      if (half == 1) return text("{}[{}]", value, first);
      std::string lanes;
      for (int i = first; i < first + half; ++i) lanes += text(", {}", i);
      return let({type.dtype, half}, text("__builtin_shufflevector({0}, {0}{1})", value, lanes));
    };
    const std::string low = part(0);
    value = let({type.dtype, half}, unit.combine(reduction, {type.dtype, half}, low, part(half)));
  }
  return value;
}

// With a `place`, stores the total so far at each step.
std::string Printer::reduce_serially(ir::Reduction reduction, Extent extent, Expr value,
                                     Expr place) {
  ir::Expressions& expressions = *program.expressions;
  const int lanes = place != nullptr || is_vector(value) ? width : 1;
  const Type type = {accumulator_dtype(reduction, value->dtype, ir::estimate(extent)), lanes};
  hoist(ir::roots_of({.place = place, .value = value}), ir::bit(ir::kSerial), extent);
  const std::string total = fresh_name("total");
  out.line("{} {} = {};", unit.name(type), total,
           unit.splat(unit.literal(expressions.identity(reduction, type.dtype)), type));
  const std::string result = unit.convert(total, type.dtype, {value->dtype, lanes});
  {
    if (!unit.target.device.is_host()) out.line("#pragma unroll 8");
    const Scope loop = open_loop(expressions.variable(ir::kSerial, extent));
    const std::string term = as(expressions.cast(value, type.dtype), type);
    out.line("{} = {};", total, unit.combine(reduction, type, total, term));
    if (place != nullptr) store(place, let({value->dtype, lanes}, result));
  }
  return place != nullptr || result == total ? total : let({value->dtype, lanes}, result);
}

void Printer::running(const ir::Statement& statement) {
  reduce_serially(statement.reduction, statement.serial, statement.value, statement.place);
}

void Printer::hoist(std::span<const Expr> roots, ir::Dependence inner, Extent trips) {
  if (!trips.is_static()) inner |= ir::kIndirect;
  inner |= ir::bit(ir::kSerial);
  write_parts(roots, [&](Expr part) { return !part->depends_on(inner); });
}

void Printer::write_parts(std::span<const Expr> roots, const std::function<bool(Expr)>& is_ready) {
  std::unordered_set<Expr> seen;
  const auto visit = [&](Expr expression, const auto& self) -> void {
    if (names_.contains(expression) || !seen.insert(expression).second) return;
    // A vector of positions is only made where a load turns out to need it.
    const bool is_position = expression->kind == Kind::Affine || expression->kind == Kind::Variable;
    if (!is_position && is_ready(expression)) {
      (*this)(expression);
      return;
    }
    for (const Expr operand : expression->operands) self(operand, self);
  };
  for (const Expr root : roots) visit(root, visit);
}

}  // namespace kiln::codegen
