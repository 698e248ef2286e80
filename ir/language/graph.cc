// The members of Graph, and those of Value that add no op.
#include "kiln/graph.h"

#include <algorithm>
#include <cmath>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/verify.h"

namespace kiln {

using ir::Access;
using ir::Op;

namespace {

void require_top_level(const ir::Scope& root) {
  if (root.innermost == &root) return;
  fail(ErrorKind::Value, "inputs, outputs and state belong outside any loop, branch or gradient");
}

Value declare(ir::Scope& root, const ir::Input& input, const ir::Type& type, Device device) {
  require_top_level(root);
  if (root.input_names.contains(input.name)) {
    fail(ErrorKind::Value, "there are two inputs named '{}'", input.name);
  }
  const std::vector<Symbol>& symbols = root.graph.symbols->all();
  for (const Extent extent : type.shape) {
    if (extent.is_static()) continue;
    if (extent.symbol >= std::ssize(symbols) || symbols[extent.symbol].kind != Symbol::Kind::Dim) {
      fail(ErrorKind::Value, "each axis of '{}' must be a number, or a number times a dim",
           input.name);
    }
  }
  Value value = add_input(root, input, type, device);
  root.input_names.insert(input.name);
  return value;
}

constexpr int kMaxSizeDepth = 8;

// Looks through at most `depth` ops, so that a size which needs no data is never measured.
std::optional<Extent> known_size(const Value& value, int depth) {
  if (!is_integer(value.dtype()) || value.rank() > 0) return std::nullopt;
  if (const auto scalar = ir::uniform_value(value)) {
    return static_cast<int64_t>(std::min<__int128>(scalar->exact(), INT64_MAX));
  }
  const ir::Node* node = ir::node_of(value);
  if (node == nullptr) return Access::number(value);
  if (node->op == Op::Size || node->op == Op::Measure) return node->extents[0];
  if (node->op != Op::Pointwise || node->dtype != DType::I64 || depth == 0) return std::nullopt;
  Values sizes;
  for (size_t i = 0; i < node->operands.size(); ++i) {
    const std::optional<Extent> size = known_size(ir::operand_of(value, i), depth - 1);
    // An i64 that could wrap is no size.
    if (!size || size->factor > INT32_MAX || size->factor < INT32_MIN) return std::nullopt;
    sizes.push_back(value.graph().size(*size));
  }
  if (node->function == ir::Function::Cast) return Access::number(sizes[0]);
  return ir::size_arithmetic(info(node->function).name, sizes);
}

Extent range_length(const Graph& graph, const Value& start, const Value& stop, const Value& step) {
  Symbols& symbols = ir::symbols_of(graph);
  const auto from = start.as_extent(), to = stop.as_extent(), by = step.as_extent();
  const auto first = ir::uniform_value(start), last = ir::uniform_value(stop);
  const auto stride = ir::uniform_value(step);
  if (stride && stride->real() == 0) fail(ErrorKind::Value, "the step of arange is zero");
  if (from && to && by && by->is_static()) {
    return symbols.maximum(symbols.multiply(symbols.divide(symbols.subtract(*from, *to), *by), -1),
                           0);
  }
  if (first && last && stride) {
    const double length = std::ceil((last->real() - first->real()) / stride->real());
    if (!(length <= kMaxElements)) fail(ErrorKind::Value, "arange has no usable length");
    return static_cast<int64_t>(std::max(length, 0.0));
  }
  const Value length = ceil((graph.number(stop).astype(DType::F64) - start) / step);
  return graph.extent(
      maximum(check(length, length <= kMaxElements, "arange has no usable length"), 0)
          .astype(DType::I64));
}

}  // namespace

void Value::set_number(DType dtype, uint64_t bits) {
  dtype_ = dtype;
  number_ = static_cast<int64_t>(bits);
  weak_ = true;
}

void Value::set_number(double number) { set_number(DType::F64, ir::Scalar::of(number).bits); }

DType Value::dtype() const {
  if (!dtype_) fail(ErrorKind::Value, "a value is missing");
  return *dtype_;
}

const Shape& Value::shape() const {
  static const Shape kScalar;
  return node_ < 0 ? kScalar : scope_->graph[node_].shape;
}

Graph Value::graph() const { return ir::builder_of({*this}); }

Value Value::size(int axis) const {
  return graph().size(shape()[ir::normalize_axis(axis, rank())]);
}

Value Value::size() const {
  return scope_ ? graph().size(ir::symbols_of(*this).product(shape())) : 1;
}

std::optional<Extent> Value::as_extent() const { return known_size(*this, kMaxSizeDepth); }

Graph::Graph(std::string name) : root_(std::make_shared<ir::Scope>(ir::Graph(std::move(name)))) {}

Extent Graph::dim(const std::string& name) const { return root_->graph.symbols->dim(name); }

Value Graph::input(const std::string& name, DType dtype, const Shape& shape, Device device,
                   bool donated) const {
  const auto role = donated ? ir::Input::Role::Donated : ir::Input::Role::Argument;
  return declare(*root_, {.name = name, .role = role}, {dtype, shape}, device);
}

Value Graph::state(const std::string& name, DType dtype, const Shape& shape, Device device) const {
  return declare(*root_, {.name = name, .role = ir::Input::Role::State}, {dtype, shape}, device);
}

void Graph::output(const std::string& name, const Value& value) const {
  require_top_level(*root_);
  const ir::NodeId node = Access::id(ir::materialize(*this, value));
  if (!root_->output_names.insert(name).second) {
    fail(ErrorKind::Value, "there are two outputs named '{}'", name);
  }
  // Updates come last, so that the order of these calls is no part of a graph's identity.
  std::vector<ir::Output>& outputs = root_->graph.outputs;
  const auto is_result = [](const ir::Output& output) { return output.updates < 0; };
  outputs.insert(std::partition_point(outputs.begin(), outputs.end(), is_result), {name, node});
}

void Graph::update(const Value& state, const Value& next) const {
  require_top_level(*root_);
  ir::Graph& graph = root_->graph;
  const ir::Node& node = *ir::node_of(ir::materialize(*this, state));
  if (node.op != Op::Input || graph.inputs[node.position()].role != ir::Input::Role::State) {
    fail(ErrorKind::Value, "only a state variable can be updated");
  }
  const int position = static_cast<int>(node.position());
  const std::string& name = graph.inputs[position].name;
  const Value value = next.is_weak() && result_type({state, next}) == node.dtype
                          ? full_like(state, next)
                          : ir::materialize(*this, next);
  if (ir::type_of(value) != ir::type_of(state)) {
    fail(ErrorKind::Type, "the state '{}' is {}, but its update is {}", name, ir::describe(state),
         ir::describe(value));
  }
  if (std::ranges::count(graph.outputs, position, &ir::Output::updates) > 0) {
    fail(ErrorKind::Value, "the state '{}' is updated twice", name);
  }
  graph.outputs.push_back({name, Access::id(value), position});
}

Value Graph::number(const Value& number) const {
  if (Access::scope(number) != nullptr) return number;
  const Value tied = Access::literal(root_.get(), number.dtype(), Access::number(number));
  return number.is_weak() ? Access::weakened(tied) : tied;
}

Value Graph::size(Extent extent) const {
  if (extent.symbol >= std::ssize(root_->graph.symbols->all())) {
    fail(ErrorKind::Value, "a size belongs to another graph");
  }
  return Access::weakened(Access::literal(root_.get(), DType::I64, extent));
}

Extent Graph::extent(const Value& size) const {
  if (const auto known = size.as_extent()) return *known;
  if (!is_integer(size.dtype()) || size.rank() > 0) {
    fail(ErrorKind::Type, "a size must be an integer scalar, not {}", ir::describe(size));
  }
  const Value wide = ir::materialize(*this, size).astype(DType::I64);
  const Value valid =
      check(wide, (wide >= 0) & (wide <= kMaxElements), "a size must be from 0 to 2^48");
  return ir::measure(valid);
}

Value Graph::constant(DType dtype, const Shape& shape, const void* elements) const {
  ir::Node probe{.op = Op::Input, .shape = shape, .attributes = ir::PositionAttributes()};
  ir::infer(root_->graph, probe);  // Before the size is trusted.
  const Extent count = root_->graph.symbols->product(shape);
  if (!count.is_static()) fail(ErrorKind::Value, "the shape of a constant must be numbers");
  if (is_complex(dtype)) {
    Shape paired = shape;
    paired.emplace_back(2);
    return ir::from_pairs(constant(real_dtype(dtype), paired, elements));
  }
  auto bytes = std::make_shared<std::string>();
  if (count != 0) bytes->assign(static_cast<const char*>(elements), count.factor * size_of(dtype));
  if (dtype == DType::Bool) std::ranges::replace_if(*bytes, [](char c) { return c != 0; }, 1);
  return ir::emit(*this, {.op = Op::Constant, .dtype = dtype, .shape = shape, .bytes = bytes});
}

Value Graph::full(const Shape& shape, const Value& fill, std::optional<DType> dtype) const {
  return broadcast_to(ir::convert(number(fill), dtype.value_or(fill.dtype())), shape);
}

Value Graph::arange(const Value& start, const Value& stop, const Value& step) const {
  if (start.rank() + stop.rank() + step.rank() > 0) fail(ErrorKind::Value, "arange takes scalars");
  Value result = ir::iota(*this, {range_length(*this, start, stop, step)}, 0);
  if (step.as_extent() != 1) result = result * step;
  return start.as_extent() == 0 && !is_float(stop.dtype())
             ? result
             : (result + start).astype(result_type({result, start, stop}));
}

Value Graph::linspace(const Value& start, const Value& stop, Extent count, bool endpoint) const {
  const DType dtype = promote(result_type({start, stop}), DType::F64);
  const Value first = number(start).astype(dtype), last = number(stop).astype(dtype);
  Shape column(1 + std::max(first.rank(), last.rank()), 1);
  column[0] = count;
  const Value position = ir::iota(*this, column, 0);
  const Value steps = maximum(size(count) - int{endpoint}, 1);
  return where(position == steps, last, position * ((last - first) / steps) + first);
}

Value Graph::eye(Extent rows, std::optional<Extent> columns, int64_t k, DType dtype) const {
  const Shape shape{rows, columns.value_or(rows)};
  return (ir::iota(*this, shape, 1) - ir::iota(*this, shape, 0) == k).astype(dtype);
}

}  // namespace kiln
