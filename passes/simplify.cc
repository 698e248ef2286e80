#include "passes/simplify.h"

#include <algorithm>
#include <cmath>

#include "ir/kernel/cost.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/verify.h"
#include "passes/simplify_views.h"

namespace kiln::passes {
namespace {

using ir::Function;
using ir::is;
using ir::Node;
using ir::Op;
using ir::Reduction;
using ir::Scalar;

// Down to the sign of zero.
bool equals(const Value& value, double number) {
  const std::optional<Scalar> scalar = ir::uniform_value(value);
  return scalar && *scalar == Scalar::of(number).cast(value.dtype());
}

Value fold(const kiln::Graph& builder, const Node& node, const Values& operands) {
  if (!std::ranges::all_of(operands, is_known)) return {};
  const Extent count = ir::symbols_of(builder).product(node.shape);
  if (!count.is_static() || count.factor > cost::kMostFoldedElements) return {};
  std::string bytes;
  for (int64_t i = 0; i < count.factor; ++i) {
    std::vector<Scalar> scalars;
    for (const Value& x : operands) {
      scalars.push_back(is(x, Op::Constant) ? Scalar::load(x.dtype(), *ir::node_of(x)->bytes, i)
                                            : ir::uniform_value(x).value());
    }
    const std::optional<Scalar> result = evaluate(node.function, node.dtype, scalars);
    if (!result) return {};
    bytes += result->bytes();
  }
  return builder.constant(node.dtype, node.shape, bytes.data());
}

Value before_broadcast(const kiln::Graph& builder, const Node& node, Values operands) {
  std::vector<Shape> shapes;
  for (Value& operand : operands) {
    if (!is(operand, Op::Broadcast)) return {};
    operand = ir::operand_of(operand);
    shapes.push_back(operand.shape());
  }
  const Shape common = ir::broadcast_shapes(ir::symbols_of(builder), shapes);
  if (common == node.shape) return {};
  for (Value& operand : operands) operand = broadcast_to(operand, common);
  return broadcast_to(ir::emit(builder, node, operands), node.shape);
}

// For a commutative function, which is offered its operands both ways round.
Value absorb(Function function, const Value& x, const Value& y) {
  const bool is_exact = !is_inexact(x.dtype()), is_bool = x.dtype() == DType::Bool;
  switch (function) {
    case Function::Add:
      if (is(y, Function::Negative)) return x - ir::operand_of(y);
      return equals(y, -0.0) ? x : Value();
    case Function::Multiply:
      if (equals(y, -1)) return -x;
      return equals(y, 1) ? x : is_exact && equals(y, 0) ? y : Value();
    case Function::And:
      return equals(y, -1) || ir::same(x, y) ? x : equals(y, 0) ? y : Value();
    case Function::Or:
      return equals(y, 0) || ir::same(x, y) ? x : equals(y, -1) ? y : Value();
    case Function::Xor:
      for (size_t side = 0; side < 2 && is(x, Function::Xor); ++side) {
        if (ir::same(ir::operand_of(x, side), y)) return ir::operand_of(x, 1 - side);
      }
      return equals(y, 0) ? x : Value();
    default:
      if (is_exact && ir::same(x, y)) return x.graph().full(x.shape(), function == Function::Equal);
      return is_bool && equals(y, function == Function::Equal ? 1 : 0) ? x : Value();
  }
}

Value simplify_where(const Value& condition, const Value& x, const Value& y) {
  if (equals(condition, 1) || ir::same(x, y)) return x;
  if (equals(condition, 0)) return y;
  for (size_t side = 0; side < 2 && is(condition, Function::Xor); ++side) {
    if (equals(ir::operand_of(condition, side), 1))
      return where(ir::operand_of(condition, 1 - side), y, x);
  }
  if (is(x, Function::Where) && ir::same(ir::operand_of(x), condition)) {
    return where(condition, ir::operand_of(x, 1), y);
  }
  return {};
}

Value simplify_divide(const Value& x, const Value& y) {
  const std::optional<Scalar> divisor = ir::uniform_value(y);
  int exponent = 0;
  const bool is_power_of_two = divisor && std::abs(std::frexp(divisor->real(), &exponent)) == 0.5;
  return is_power_of_two && std::abs(exponent) < 120 ? x * (1 / divisor->real()) : Value();
}

Value simplify_cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (!is(x, Function::Cast)) return {};
  const Value inner = ir::operand_of(x);
  const bool kept_every_value =
      result_type({inner, x}) == x.dtype() && size_of(inner.dtype()) < size_of(x.dtype());
  return kept_every_value && is_inexact(inner.dtype()) == is_inexact(x.dtype())
             ? inner.astype(dtype)
             : Value();
}

Value simplify_pointwise(const kiln::Graph& builder, const Node& node, const Values& operands) {
  if (Value result = before_broadcast(builder, node, operands); result.defined()) return result;
  if (Value result = fold(builder, node, operands); result.defined()) return result;
  const Value &x = operands.front(), &y = operands.back();
  switch (node.function) {
    case Function::Add:
    case Function::Multiply:
    case Function::And:
    case Function::Or:
    case Function::Xor:
    case Function::Equal:
    case Function::NotEqual:
      if (Value result = absorb(node.function, x, y); result.defined()) return result;
      if (Value result = absorb(node.function, y, x); result.defined()) return result;
      return node.operands[0] > node.operands[1] ? ir::emit(builder, node, {y, x}) : Value();
    case Function::Subtract:
      if (is(y, Function::Negative)) return x + ir::operand_of(y);
      return equals(y, 0) ? x : Value();
    case Function::Divide:
      return simplify_divide(x, y);
    case Function::Negative:
      return is(x, Function::Negative) ? ir::operand_of(x) : Value();
    case Function::Where:
      return simplify_where(x, operands[1], y);
    case Function::Cast:
      return simplify_cast(x, node.dtype);
    default:
      return info(node.function).name == "fabs" && is(x, Function::Negative)
                 ? fabs(ir::operand_of(x))
                 : Value();
  }
}

// Reducing each piece means that the concatenation need never be stored.
Value reduce_pieces(const Node& node, const Value& x) {
  const Node& joined = *ir::node_of(x);
  if (joined.operands.size() > cost::kMostSplitPieces ||
      std::ranges::count(node.axes(), joined.axis()) == 0)
    return {};
  Value total;
  for (size_t i = 0; i < joined.operands.size(); ++i) {
    const Value part = ir::reduce(ir::operand_of(x, i), node.reduction, node.axes());
    total = i == 0 ? part : ir::combine(node.reduction, total, part);
  }
  return total;
}

// Whether a few steps lead from the value back to a reduction of at least that many elements.
bool follows_reduction(const Value& value, double elements, int steps) {
  const Node& node = *ir::node_of(value);
  Symbols& symbols = ir::symbols_of(value);
  if (node.op == Op::Reduce) {
    return symbols.estimate(symbols.product(ir::operand_of(value).shape())) >= elements;
  }
  const bool is_plain =
      node.op == Op::Pointwise || node.op == Op::Reshape || node.op == Op::Broadcast;
  for (size_t i = 0; is_plain && steps > 0 && i < node.operands.size(); ++i) {
    if (follows_reduction(ir::operand_of(value, i), elements, steps - 1)) return true;
  }
  return false;
}

// `where(valid.all(), terms, -inf).sum()` would have to store its terms until the verdict is in.
Value choose_after_reducing(const Node& node, const Value& x) {
  const Value condition = ir::operand_of(x);
  const Value first = ir::operand_of(x, 1), second = ir::operand_of(x, 2);
  if (!is(condition, Op::Broadcast) || !(is(first, Op::Broadcast) || is(second, Op::Broadcast)))
    return {};
  Symbols& symbols = ir::symbols_of(x);
  const Value verdict = ir::operand_of(condition);
  if (symbols.product(verdict.shape()) != 1 ||
      !follows_reduction(verdict, symbols.estimate(symbols.product(x.shape())) / 16, 6)) {
    return {};
  }
  return where(reshape(verdict, {}), ir::reduce(first, node.reduction, node.axes()),
               ir::reduce(second, node.reduction, node.axes()));
}

Value simplify_reduce(const kiln::Graph& builder, const Node& node, const Value& x) {
  Symbols& symbols = ir::symbols_of(builder);
  const auto identity = [&] {
    return ir::constant(builder, identity_of(node.reduction, node.dtype));
  };
  const Extent elements = symbols.product(x.shape());
  if (elements == 0) return broadcast_to(identity(), node.shape);
  if (std::ranges::all_of(node.axes(), [&](int64_t axis) { return x.shape()[axis] == 1; })) {
    return reshape(x, node.shape);
  }
  if (is(x, Op::Concatenate)) return reduce_pieces(node, x);
  if (is(x, Function::Where)) return choose_after_reducing(node, x);
  if (node.shape.empty() && (is(x, Op::Reshape) || is(x, Op::Transpose))) {
    const Value source = ir::operand_of(x);
    return ir::reduce(source, node.reduction, ir::normalize_axes({}, source.rank()));
  }
  if (!is(x, Op::Broadcast) || node.reduction == Reduction::Product) return {};
  const Value source = reshape(ir::operand_of(x), source_shape(x));
  if (source.shape() == x.shape()) return {};
  Extent copies = 1;
  for (const int64_t axis : node.axes()) {
    if (source.shape()[axis] == 1) copies = symbols.multiply(copies, x.shape()[axis]);
  }
  // Such a length is checked where its array is made.
  if (symbols.has_bounded_variable(copies) && !symbols.at_most(0, copies)) return {};
  Value result = ir::reduce(source, node.reduction, node.axes());
  if (node.reduction == Reduction::Sum) result = result * builder.size(copies).astype(node.dtype);
  if (!symbols.at_most(1, copies)) result = where(0 < builder.size(copies), result, identity());
  return broadcast_to(result, node.shape);
}

// Many terms for a small array need not wait for the terms before them, so one kernel can add both.
Value add_apart(const kiln::Graph& builder, const Node& node, Values operands) {
  constexpr double kFewestTerms = 4096, kFewestTermsEach = 16;
  Symbols& symbols = ir::symbols_of(builder);
  const Value x = operands[0];
  const Extent elements = symbols.product(x.shape());
  const double terms = symbols.estimate(symbols.product(operands[1].shape()));
  const bool is_chained =
      is(x, Op::IndexUpdate) || (is(x, Function::Add) && is(ir::operand_of(x, 1), Op::IndexUpdate));
  if (!is_chained || node.reduction != Reduction::Sum || !elements.is_static() ||
      terms < std::max(kFewestTerms, kFewestTermsEach * symbols.estimate(elements))) {
    return {};
  }
  operands[0] = builder.full(x.shape(), -0.0).astype(x.dtype());
  return x + ir::emit(builder, node, operands);
}

// The diagonal of matrices that are stacked from their columns, without those being stored.
Value diagonal_of_columns(const kiln::Graph& builder, const Node& node, const Values& operands) {
  const Value& x = operands[0];
  const int last = x.rank() - 1;
  if (!is(x, Op::Concatenate) || ir::node_of(x)->axis() != last || last < 1) return {};
  const size_t count = ir::node_of(x)->operands.size();
  if (count > cost::kMostSplitPieces || x.shape()[last] != std::ssize(ir::node_of(x)->operands) ||
      x.shape()[last - 1] != x.shape()[last] ||
      node.shape != Shape(x.shape().begin(), x.shape().end() - 1)) {
    return {};
  }
  for (int axis = 0; axis <= last; ++axis) {
    if (!ir::same(operands[axis + 1], ir::iota(builder, node.shape, std::min(axis, last - 1))))
      return {};
  }
  Value diagonal;
  for (size_t j = 0; j < count; ++j) {
    if (ir::operand_of(x, j).shape()[last] != 1) return {};
    const Value column = reshape(ir::operand_of(x, j), node.shape);
    diagonal = j == 0 ? column : where(operands.back().astype(DType::I32) == j, column, diagonal);
  }
  return diagonal;
}

// The node on what its first operand broadcasts, which is less to check or to send.
Value on_source(const kiln::Graph& builder, const Node& node, Values operands) {
  if (!is(operands[0], Op::Broadcast)) return {};
  operands[0] = ir::operand_of(operands[0]);
  return broadcast_to(ir::emit(builder, node, operands), node.shape);
}

Value simplify_node(const kiln::Graph& builder, const Node& node, const Values& operands) {
  if (result_count(node) > 0) return {};
  if (node.op != Op::Check && std::ranges::count(node.shape, 0) > 0) {
    const bool is_plain = node.op == Op::Broadcast && is(operands[0], Op::Constant);
    return is_plain ? Value() : builder.zeros(node.shape, node.dtype);
  }
  switch (node.op) {
    case Op::Size:
      return node.extents[0].is_static() ? builder.size(node.extents[0]) : Value();
    case Op::Pointwise:
      return simplify_pointwise(builder, node, operands);
    case Op::Reduce:
      return simplify_reduce(builder, node, operands[0]);
    case Op::Cumulative:
      return node.shape[node.axis()] == 1 ? operands[0] : Value();
    case Op::Gather:
      return diagonal_of_columns(builder, node, operands);
    case Op::IndexUpdate:
    case Op::Scatter:
      if (std::ranges::count(operands[1].shape(), 0) > 0) return operands[0];
      return add_apart(builder, node, operands);
    case Op::Check:
      return equals(operands[1], 1) ? operands[0] : on_source(builder, node, operands);
    case Op::Transfer:
      return on_source(builder, node, operands);
    default:
      return simplify_view(builder, node, operands);
  }
}

}  // namespace

ir::Graph simplify(const ir::Graph& graph) {
  // Rules invoke each other, so what one node may set off is bounded, in depth and in total.
  constexpr int kMaxDepth = 24, kMaxSteps = 2000;
  int depth = 0, steps = 0;
  return ir::rewrite(
      graph, [&](const kiln::Graph& builder, const Node& node, const Values& operands) -> Values {
        if (node.op == Op::Branch && ir::uniform_value(operands[0])) {
          const ir::Graph& taken = *node.bodies[equals(operands[0], 1) ? 0 : 1];
          return ir::inline_graph(builder, taken, {operands.begin() + 1, operands.end()});
        }
        if (depth == 0) steps = 0;
        if (depth >= kMaxDepth || ++steps > kMaxSteps) return {};
        const ir::Override deeper(depth, depth + 1);
        const Value result = simplify_node(builder, node, operands);
        return result.defined() ? Values{result} : Values{};
      });
}

}  // namespace kiln::passes
