#include "codegen/print/printer.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "codegen/print/halves.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using Kind = ir::Expression::Kind;

std::string variable_name(Expr variable) {
  return std::string(ir::name_of(static_cast<ir::Slot>(variable->number)));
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
      return symbol(static_cast<int>(expression->number));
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
      program, roots, [&](Expr part) { return names_.contains(part); },
      [&](Expr part) { return !skips_unneeded || (!on_host && part->kind == Kind::Load); });
  for (const Expr part : guards_->shared()) {
    spares_[part] = fresh_name("kept");
    out.line("{} {} = {};", unit.name(type_of(part)), spares_[part], is_vector(part) ? "{}" : "0");
  }
  for (const ir::Statement& statement : statements) {
    if (statement.kind != ir::Statement::Kind::Running) (*this)(statement.value);
    if (statement.destination != nullptr) hoist(statement.destination->operands, 0, 1);
  }
  for (const auto& [part, name] : spares_) names_.erase(part);
  spares_.clear();
  guards_.reset();
  std::vector<ir::Statement> writes(statements.begin(), statements.end());
  std::erase_if(writes,
                [](const ir::Statement& statement) { return statement.destination == nullptr; });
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
  const Expr first = expression->operands[0];
  if (unit.target.device.backend == Backend::Cuda && expression->function == ir::Function::Cast &&
      is_half(expression->dtype) && first->dtype == DType::F32 && first->kind == Kind::Apply &&
      info(first->function).name == "exp") {
    return round_to_half(unit, rough_exponential(unit, (*this)(first->operands[0])), DType::F32,
                         {expression->dtype});
  }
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
    case Kind::Product:
    case Kind::Minimum:
      return product_or_minimum(expression);
    case Kind::Constant:
    case Kind::Symbol:
    case Kind::Guarded:
    case Kind::Fold:
    case Kind::Running:
    case Kind::Assert:
      break;
  }
  internal_error("an expression that needs no declaration of its own was spelled");
}

// With a `destination`, stores the total so far at each step.
std::string Printer::reduce_serially(ir::Reduction reduction, Extent extent, Expr value,
                                     Expr destination) {
  ir::Expressions& expressions = *program.expressions;
  const int lanes = destination != nullptr || is_vector(value) ? width : 1;
  const Type type = {accumulator_dtype(reduction, value->dtype, program.estimate(extent)), lanes};
  hoist(ir::roots_of({.destination = destination, .value = value}), ir::bit(ir::kSerial), extent);
  const std::string total = fresh_name("total");
  out.line("{} {} = {};", unit.name(type), total,
           unit.splat(unit.literal(expressions.identity(reduction, type.dtype)), type));
  const std::string result = unit.convert(total, type.dtype, {value->dtype, lanes});
  {
    const bool is_short = lanes > 1 && extent.is_static() &&
                          extent.factor <= cost::kLongestUnrolledFold &&
                          value->depth <= cost::kDeepestUnrolledFold;
    if (!unit.target.device.is_host() || is_short) out.line("#pragma unroll {}", unrolled);
    const Scope loop = open_loop(expressions.variable(ir::kSerial, extent));
    const std::string term = as(expressions.cast(value, type.dtype), type);
    out.line("{} = {};", total, unit.combine(reduction, type, total, term));
    if (destination != nullptr) store(destination, let({value->dtype, lanes}, result));
  }
  return destination != nullptr || result == total ? total : let({value->dtype, lanes}, result);
}

void Printer::running(const ir::Statement& statement) {
  reduce_serially(statement.reduction, statement.serial, statement.value, statement.destination);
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
