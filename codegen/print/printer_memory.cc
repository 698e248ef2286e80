// The printer's loads and stores, which on the host may be vectors.
#include "codegen/print/printer.h"

namespace kiln::codegen {

using ir::Expr;
using Kind = ir::Expression::Kind;

namespace {

// Whether the lanes between two that have the same index must have it too.
bool is_monotonic(Expr index) {
  if (index->kind == Kind::Variable) return true;
  std::vector<Expr> varying = index->operands;
  std::erase_if(varying, [](Expr operand) { return !operand->depends_on(ir::bit(ir::kLane)); });
  const bool keeps_order = index->kind == Kind::Affine || index->kind == Kind::Minimum ||
                           (index->kind == Kind::Quotient && index->operands[1]->is_number());
  return keeps_order && varying.size() == 1 && is_monotonic(varying[0]);
}

}  // namespace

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

Expr Printer::at_lane(Expr expression, int lane) {
  ir::Rewriter rewriter(*program.expressions);
  return rewriter.set(ir::kLane, program.expressions->number(lane))(expression);
}

// How far the index moves from lane to lane if nothing in it wraps or is clamped within the vector,
// which `tests` then say. Nothing if that would be rare.
std::optional<int64_t> Printer::usual_step(Expr index, std::vector<std::string>& tests) {
  if (!is_vector(index)) return 0;
  if (index->kind == Kind::Variable) return 1;
  if (index->kind == Kind::Affine) {
    int64_t sum = 0;
    for (const auto& [atom, coefficient] : ir::terms_of(index)) {
      const std::optional<int64_t> step = usual_step(atom, tests);
      if (!step) return std::nullopt;
      sum += coefficient * *step;
    }
    return sum;
  }
  const bool divides = index->kind == Kind::Quotient || index->kind == Kind::Remainder;
  if (!divides && index->kind != Kind::Minimum) return std::nullopt;
  const Expr left = index->operands[0], right = index->operands[1];
  if (divides ? is_vector(right) || right->high < 4 * int64_t{width}
              : is_vector(left) == is_vector(right)) {
    return std::nullopt;
  }
  std::optional<int64_t> step = usual_step(is_vector(left) ? left : right, tests);
  if (!step) return std::nullopt;
  if (index->kind == Kind::Quotient) step = 0;
  const std::string first = (*this)(at_lane(index, 0));
  tests.push_back(
      text("{} == {} + {}", (*this)(at_lane(index, width - 1)), first, *step * (width - 1)));
  return step;
}

std::string Printer::load(Expr access) {
  if (!is_vector(access)) return element(access);
  const Type type = type_of(access);
  if (!is_vector(access->operands[0])) return unit.splat(element(access), type);
  const auto [pointer, offsets] = split(access);
  if (offsets->kind == Kind::Variable) return text("*(const {}*){}", unit.name(type), pointer);
  std::vector<std::string> tests;
  const std::optional<int64_t> step =
      offsets->depends_on(ir::kIndirect) ? std::nullopt : usual_step(offsets, tests);
  const bool is_usually_whole = step == 1 && !tests.empty();
  const bool may_be_level = step && !tests.empty() && is_monotonic(offsets);
  std::string lanes = gather(pointer, offsets);
  if (!is_usually_whole && !may_be_level) return lanes;
  const Expr first = at_lane(access, 0);
  const std::string start = (*this)(first->operands[0]);
  const std::string address = text("&{}[{}]", buffer_name(access->buffer()), start);
  std::string value = unit.name(type) + lanes;
  if (may_be_level) {
    value = text("{} == {} ? {} : {}", start, (*this)(at_lane(access, width - 1)->operands[0]),
                 unit.splat("*" + address, type), value);
  }
  if (!is_usually_whole) return value;
  return text("{} ? *(const {}*){} : {}", join(tests, " && "), unit.name(type), address, value);
}

std::string Printer::gather(const std::string& pointer, Expr offsets) {
  const std::string first = fresh_name("p");
  out.line("const auto* {} = {};", first, pointer);
  std::vector<std::string> lanes(width);
  for (int lane = 0; lane < width; ++lane)
    lanes[lane] = text("{}[{}]", first, lane_offset(offsets, lane));
  return "{" + join(lanes) + "}";
}

void Printer::store(Expr destination, const std::string& value) {
  accumulate(destination, ir::Reduction::Assign, value);
}

void Printer::accumulate(Expr destination, ir::Reduction reduction, const std::string& value) {
  const auto update = [&](const std::string& target, const std::string& with, int lanes) {
    if (reduction == ir::Reduction::Assign) return text("{} = {};", target, with);
    return text("{} = {};", target,
                unit.combine(reduction, {destination->dtype, lanes}, target, with));
  };
  if (width == 1) {
    out.line("{}", update(element(destination), value, 1));
    return;
  }
  const auto [pointer, offsets] = split(destination);
  if (offsets->kind == Kind::Variable) {
    const std::string vector = text("*({}*){}", unit.name({destination->dtype, width}), pointer);
    out.line("{}", update(vector, value, width));
    return;
  }
  // Lanes may collide, so they take turns.
  const std::string first = fresh_name("p");
  out.line("auto* {} = {};", first, pointer);
  for (int lane = 0; lane < width; ++lane) {
    out.line("{}", update(text("{}[{}]", first, lane_offset(offsets, lane)),
                          text("{}[{}]", value, lane), 1));
  }
}

void Printer::scatter(Expr destination, ir::Reduction reduction, const std::string& value) {
  const auto [pointer, offsets] = split(destination);
  const auto terms = ir::terms_of(offsets);
  if (terms.size() != 1 || terms[0].first->kind != Kind::Checked) {
    return accumulate(destination, reduction, value);
  }
  const std::string index = (*this)(terms[0].first);
  std::vector<std::string> tests;
  for (int lane = width - 1; lane > 0; --lane)
    tests.push_back(text("{0}[0] == {0}[{1}]", index, lane));
  {
    const Scope equal =
        open(text("if (__builtin_expect({}, 0) && {})", tests[0], join(tests, " && ")));
    const bool assigns = reduction == ir::Reduction::Assign;
    const std::string total = assigns ? text("{}[{}]", value, width - 1)
                                      : across_lanes(value, {destination->dtype, width}, reduction);
    const std::string target = text("({})[{}]", pointer, lane_offset(offsets, 0));
    out.line("{} = {};", target,
             assigns ? total : unit.combine(reduction, {destination->dtype}, target, total));
  }
  const Scope unequal = open("else");
  accumulate(destination, reduction, value);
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

}  // namespace kiln::codegen
