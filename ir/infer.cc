// The type rule of each op.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "ir/builder.h"
#include "ir/custom.h"
#include "ir/functions/table.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

constexpr size_t kAny = SIZE_MAX;

Type type_of(const Node& node) { return {node.dtype, node.shape}; }

// The type rules, for one node.
class Rules {
 public:
  Rules(const Graph& graph, const Node& node)
      : graph_(graph), symbols_(*graph.symbols), node_(node) {}

  Type type() const;
  void check_size(const Shape& shape) const;

 private:
  void require(bool holds, std::string_view what, ErrorKind kind = ErrorKind::Value) const;
  void expect(size_t operands, size_t integers, size_t extents = 0) const;
  const Node& operand(size_t position) const;
  size_t rank() const { return operand(0).shape.size(); }
  void check_axes(std::span<const int64_t> axes) const;
  void check_reduction(bool may_assign) const;
  Shape index_shape(size_t first) const;
  void check_square() const;
  void check_body(const Graph& body, const std::vector<Type>& parameters) const;

  Type pointwise() const;
  Type view() const;
  Type concatenate() const;
  Type reduce() const;
  Type indexing(size_t first) const;
  Type matmul() const;
  void check_loop() const;
  void check_branch() const;
  Type result() const;

  const Graph& graph_;
  Symbols& symbols_;
  const Node& node_;
};

void Rules::require(bool holds, std::string_view what, ErrorKind kind) const {
  if (holds) return;
  constexpr size_t kMostListed = 8;
  std::string types;
  for (size_t i = 0; i < std::min(node_.operands.size(), kMostListed); ++i) {
    types += (i == 0 ? " of " : ", ") + describe(symbols_, operand(i).dtype, operand(i).shape);
  }
  if (node_.operands.size() > kMostListed) types += ", ...";
  const bool is_function = node_.op == Op::Pointwise;
  fail(kind, "{}{}: {}", is_function ? info(node_.function).name : name_of(node_.op), types, what);
}

void Rules::expect(size_t operands, size_t integers, size_t extents) const {
  require(operands == kAny || operands == node_.operands.size(), "wrong number of operands");
  require(integers == kAny || integers == node_.integers.size(), "wrong number of integers");
  require(extents == kAny || extents == node_.extents.size(), "wrong number of extents");
}

const Node& Rules::operand(size_t position) const {
  require(position < node_.operands.size(), "too few operands");
  return graph_[node_.operands[position]];
}

void Rules::check_size(const Shape& shape) const {
  if (shape.size() > kMaxRank) fail(ErrorKind::Value, "an array has at most {} axes", kMaxRank);
  double elements = 1;
  for (const Extent extent : shape) {
    require(extent.symbol < std::ssize(symbols_.all()), "a size belongs to another graph");
    require(!symbols_.at_most(extent, -1), "an axis has a negative length");
    if (extent.is_static()) elements *= std::max(1.0, static_cast<double>(extent.factor));
  }
  require(elements <= kMaxElements, "an array has at most 2^48 elements");
}

void Rules::check_axes(std::span<const int64_t> axes) const {
  uint64_t seen = 0;
  for (const int64_t axis : axes) {
    require(axis >= 0 && axis < std::ssize(operand(0).shape), "an axis is out of range");
    require((seen >> axis & 1) == 0, "an axis is repeated");
    seen |= uint64_t{1} << axis;
  }
}

void Rules::check_reduction(bool may_assign) const {
  require(may_assign || node_.reduction != Reduction::Assign, "needs a reduction");
  const bool is_arithmetic =
      node_.reduction == Reduction::Sum || node_.reduction == Reduction::Product;
  require(!is_arithmetic || operand(0).dtype != DType::Bool, "needs numbers", ErrorKind::Type);
}

Type Rules::pointwise() const {
  const Row& row = row_of(node_.function);
  expect(row.info.arity, 0);
  const DType dtype = operand(row.info.arity - 1).dtype;
  for (int i = 0; i < row.info.arity; ++i) {
    const DType wanted = node_.function == Function::Where && i == 0 ? DType::Bool : dtype;
    require(operand(i).dtype == wanted, "the dtypes do not match", ErrorKind::Type);
    require(operand(i).shape == operand(0).shape, "the shapes do not match");
  }
  require(accepts(row.typing, dtype), "not defined for this dtype", ErrorKind::Type);
  if (node_.function == Function::Bitcast) {
    require(size_of(dtype) == size_of(node_.dtype) && node_.dtype != DType::Bool,
            "needs a numeric dtype of the same size", ErrorKind::Type);
  }
  const bool converts = node_.function == Function::Cast || node_.function == Function::Bitcast;
  return {converts ? node_.dtype : result_dtype(row.typing, dtype), operand(0).shape};
}

Type Rules::view() const {
  const Shape& from = operand(0).shape;
  Shape to = node_.shape;
  const auto require_fit = [&](bool holds, std::string_view why) {
    if (holds) return;
    require(false,
            fmt::format("cannot give {}: {}", describe(symbols_, operand(0).dtype, to), why));
  };
  if (node_.op == Op::Transpose) {
    expect(1, rank());
    check_axes(node_.integers);
    to.clear();
    for (const int64_t axis : node_.integers) to.push_back(from[axis]);
    return {operand(0).dtype, to};
  }
  check_size(to);
  if (node_.op == Op::Reshape) {
    expect(1, 0);
    const Extent have = symbols_.product(from), want = symbols_.product(to);
    if (have != want) {
      fail(ErrorKind::Value, "cannot reshape {} to {}: it has {} elements, not {}",
           describe(symbols_, operand(0).dtype, from), describe(symbols_, operand(0).dtype, to),
           symbols_.to_string(have), symbols_.to_string(want));
    }
  } else if (node_.op == Op::Broadcast) {
    expect(1, 0);
    require_fit(from.size() <= to.size(), "that has fewer axes");
    for (size_t i = 0; i < from.size(); ++i) {
      require_fit(from[i] == 1 || from[i] == to[to.size() - from.size() + i], "only a 1 stretches");
    }
  } else {
    expect(1, rank(), rank());
    require_fit(to.size() == rank(), "the ranks differ");
    for (size_t i = 0; i < rank(); ++i) {
      require(node_.integers[i] != 0, "a step is zero");
      if (!symbols_.at_most(1, to[i])) continue;
      const Extent span = symbols_.multiply(symbols_.add(to[i], -1), node_.integers[i]);
      for (const Extent end : {node_.extents[i], symbols_.add(node_.extents[i], span)}) {
        require_fit(!symbols_.at_most(end, -1) && !symbols_.at_most(from[i], end), "out of range");
      }
    }
  }
  return {operand(0).dtype, to};
}

Type Rules::concatenate() const {
  expect(kAny, 1);
  check_axes(node_.integers);
  const int64_t axis = node_.integers[0];
  Type type = type_of(operand(0));
  for (size_t i = 1; i < node_.operands.size(); ++i) {
    Shape shape = operand(i).shape;
    require(operand(i).dtype == type.dtype, "the dtypes differ", ErrorKind::Type);
    require(shape.size() == rank(), "the ranks differ");
    shape[axis] = type.shape[axis] = symbols_.add(type.shape[axis], shape[axis]);
    require(shape == type.shape, "the other axes differ");
  }
  return type;
}

Type Rules::reduce() const {
  expect(1, node_.op == Op::Reduce ? kAny : 1);
  check_axes(node_.integers);
  check_reduction(false);
  require(std::ranges::is_sorted(node_.integers), "the axes must ascend");
  Type type = type_of(operand(0));
  if (node_.op == Op::Cumulative) return type;
  for (size_t i = node_.integers.size(); i-- > 0;) {
    type.shape.erase(type.shape.begin() + node_.integers[i]);
  }
  return type;
}

Shape Rules::index_shape(size_t first) const {
  for (size_t i = first; i < node_.operands.size(); ++i) {
    require(is_integer(operand(i).dtype), "indices must be integers", ErrorKind::Type);
    require(operand(i).shape == operand(first).shape, "the indices differ in shape");
  }
  return operand(first).shape;
}

// `first` is the position of the first index: 1 to read, 2 to update.
Type Rules::indexing(size_t first) const {
  const Shape indices = index_shape(first);
  const size_t count = node_.operands.size() - first;
  const bool is_general = node_.op == Op::Index || node_.op == Op::IndexUpdate;
  expect(kAny, is_general ? count + 1 : count);
  Shape selected, indexed;
  if (is_general) {
    const auto axes = std::span(node_.integers).subspan(1);
    check_axes(axes);
    for (size_t axis = 0; axis < rank(); ++axis) {
      (std::ranges::count(axes, axis) > 0 ? indexed : selected).push_back(operand(0).shape[axis]);
    }
  } else {
    require(count == rank(), "needs one index for each axis");
    indexed = operand(0).shape;
  }
  const int64_t position = is_general ? node_.integers[0] : 0;
  require(position >= 0 && position <= std::ssize(selected), "the position is out of range");
  selected.insert(selected.begin() + position, indices.begin(), indices.end());
  require(std::ranges::count(indexed, 0) == 0 || std::ranges::count(selected, 0) > 0,
          "every index is out of range for an axis of size 0", ErrorKind::Index);
  Type type{operand(0).dtype, selected};
  if (first == 1) return type;
  check_reduction(true);
  require(type_of(operand(1)) == type, "the updates do not match the indices");
  return type_of(operand(0));
}

Type Rules::matmul() const {
  expect(2, node_.op == Op::Matmul ? 0 : 2);
  Shape a = operand(0).shape;
  const Shape& b = operand(1).shape;
  require(operand(0).dtype == operand(1).dtype && operand(0).dtype != DType::Bool,
          "needs one numeric dtype", ErrorKind::Type);
  require(a.size() >= 2 && a.size() == b.size() && std::equal(a.begin(), a.end() - 2, b.begin()),
          "needs matrices with equal batch axes");
  require(a.back() == b[b.size() - 2], "the inner sizes differ");
  a.back() = b.back();
  return {operand(0).dtype, a};
}

void Rules::check_square() const {
  const Shape& shape = operand(0).shape;
  require(is_float(operand(0).dtype), "needs floats", ErrorKind::Type);
  require(rank() >= 2 && shape.back() == shape[rank() - 2], "needs square matrices");
}

void Rules::check_body(const Graph& body, const std::vector<Type>& parameters) const {
  require(body.inputs.size() == parameters.size(), "a body must take each operand");
  require(!body.outputs.empty(), "a body must return something");
  for (size_t i = 0; i < parameters.size(); ++i) {
    require(type_of(body[body.inputs[i].node]) == parameters[i],
            "a body's parameter does not match its operand");
  }
  std::set<int> measured;
  for (NodeId id = 0; id < body.size(); ++id) {
    require(body[id].op != Op::Transfer, "a body runs on one device: move the transfer outside it");
    if (body[id].op == Op::Measure) measured.insert(body[id].extents[0].symbol);
  }
  for (const Output& output : body.outputs) {
    for (const Extent extent : body[output.node].shape) {
      for (const int variable : symbols_.variables(extent)) {
        require(!measured.contains(variable), "the shape of a result depends on data in the body");
      }
    }
  }
}

void Rules::check_loop() const {
  expect(kAny, 3, kAny);
  const int64_t carries = node_.integers[0], sequences = node_.integers[1];
  const int64_t flags = node_.integers[2], operands = std::ssize(node_.operands);
  require(carries >= 0 && carries <= operands && sequences >= 0 && sequences <= operands - carries,
          "too few operands");
  require(flags == 0 || flags == kLoopReverse || flags == kLoopWhile, "unknown flags");
  expect(kAny, 3, flags == kLoopWhile ? 0 : 1);
  check_size(node_.extents);
  const Graph& body = *node_.bodies[0];
  if (flags == kLoopWhile) {
    require(carries > 0 && type_of(operand(0)) == Type{DType::Bool, {}},
            "the condition must be a bool scalar", ErrorKind::Type);
    require(sequences == 0 && std::ssize(body.outputs) == carries, "a while loop has no rows");
  }
  std::vector<Type> parameters;
  for (int64_t i = 0; i < operands; ++i) {
    Type& type = parameters.emplace_back(type_of(operand(i)));
    if (i < carries || i >= carries + sequences) continue;
    require(!type.shape.empty() && type.shape[0] == node_.extents[0],
            "each sequence must have one row for each step");
    type.shape.erase(type.shape.begin());
  }
  check_body(body, parameters);
  require(std::ssize(body.outputs) >= carries, "the body must return each carry");
  for (int64_t i = 0; i < carries; ++i) {
    const Node& next = body[body.outputs[i].node];
    if (type_of(next) == parameters[i]) continue;
    fail(ErrorKind::Type, "a loop's carry starts as {}, but its body returns {}",
         describe(symbols_, operand(i).dtype, operand(i).shape),
         describe(symbols_, next.dtype, next.shape));
  }
}

void Rules::check_branch() const {
  expect(kAny, 0);
  require(type_of(operand(0)) == Type{DType::Bool, {}}, "the predicate must be a bool scalar");
  std::vector<Type> parameters;
  for (size_t i = 1; i < node_.operands.size(); ++i) parameters.push_back(type_of(operand(i)));
  for (const auto& body : node_.bodies) check_body(*body, parameters);
  const Graph &first = *node_.bodies[0], &second = *node_.bodies[1];
  require(first.outputs.size() == second.outputs.size(), "the branches return different counts");
  for (size_t i = 0; i < first.outputs.size(); ++i) {
    const Node &left = first[first.outputs[i].node], &right = second[second.outputs[i].node];
    if (type_of(left) == type_of(right)) continue;
    fail(ErrorKind::Type, "one branch returns {} where the other returns {}",
         describe(symbols_, left.dtype, left.shape), describe(symbols_, right.dtype, right.shape));
  }
}

Type Rules::result() const {
  expect(1, 1);
  const Node& owner = operand(0);
  const int64_t position = node_.integers[0];
  require(position >= 0 && static_cast<size_t>(position) < result_count(owner), "no such result");
  if (owner.op == Op::Custom) {
    const auto [dtype, shape] = custom_result(owner, position);
    return {dtype, shape};
  }
  if (owner.op == Op::Lu) {
    const Node& matrix = graph_[owner.operands[0]];
    if (position == 0) return type_of(matrix);
    return {DType::I64, Shape(matrix.shape.begin(), matrix.shape.end() - 1)};
  }
  const Graph& body = *owner.bodies[0];
  Type type = type_of(body[body.outputs[position].node]);
  if (owner.op == Op::Loop && position >= owner.integers[0]) {
    type.shape.insert(type.shape.begin(), owner.extents[0]);
  }
  return type;
}

Type Rules::type() const {
  const size_t bodies = node_.op == Op::Branch ? 2 : node_.op == Op::Loop ? 1 : 0;
  require(node_.bodies.size() == bodies, "wrong number of bodies");
  for (size_t i = 0; i < node_.operands.size(); ++i) {
    require(node_.op == Op::Result || result_count(operand(i)) == 0,
            "an operand has several results");
  }
  for (const Extent extent : node_.extents) {
    require(extent.symbol < std::ssize(symbols_.all()), "a size belongs to another graph");
  }
  switch (node_.op) {
    case Op::Input:
      expect(0, 1);
      return type_of(node_);
    case Op::Constant:
      expect(0, 0);
      check_size(node_.shape);
      require(std::ranges::all_of(node_.shape, &Extent::is_static), "the shape must be numbers");
      require(node_.bytes && std::ssize(*node_.bytes) ==
                                 symbols_.product(node_.shape).factor * size_of(node_.dtype),
              "the elements do not fit the shape");
      return type_of(node_);
    case Op::Iota:
      expect(0, 0);
      require(node_.shape.size() == 1, "has one axis");
      return {DType::I64, node_.shape};
    case Op::Size:
      expect(0, 0, 1);
      return {DType::I64, {}};
    case Op::Pointwise:
      return pointwise();
    case Op::Reshape:
    case Op::Transpose:
    case Op::Broadcast:
    case Op::Slice:
      return view();
    case Op::Concatenate:
      return concatenate();
    case Op::Reduce:
    case Op::Cumulative:
      return reduce();
    case Op::Index:
    case Op::Gather:
      return indexing(1);
    case Op::IndexUpdate:
    case Op::Scatter:
      return indexing(2);
    case Op::TriangularSolve:
      check_square();
      return matmul();
    case Op::Matmul:
      return matmul();
    case Op::ArgSort:
      expect(1, 0);
      require(rank() > 0, "needs an axis");
      return {DType::I64, operand(0).shape};
    case Op::Determinant:
      expect(1, 0);
      check_square();
      return {operand(0).dtype, Shape(operand(0).shape.begin(), operand(0).shape.end() - 2)};
    case Op::Cholesky:
    case Op::Lu:
      check_square();
      [[fallthrough]];
    case Op::Transfer:
      expect(1, 0);
      return type_of(operand(0));
    case Op::Check:
      expect(2, 1);
      require(operand(1).dtype == DType::Bool, "the condition must be bool", ErrorKind::Type);
      require(node_.bytes && node_.integers[0] >= 0 &&
                  node_.integers[0] < static_cast<int64_t>(ErrorKind::Internal),
              "needs a kind of error and a message");
      return type_of(operand(0));
    case Op::Measure:
      expect(1, 0, 1);
      require(type_of(operand(0)) == Type{DType::I64, {}}, "needs an i64 scalar");
      require(!node_.extents[0].is_static() && node_.extents[0].factor == 1 &&
                  symbols_.all()[node_.extents[0].symbol].kind == Symbol::Kind::Variable,
              "must set a variable");
      return type_of(operand(0));
    case Op::Loop:
      check_loop();
      return {DType::F64, {}};
    case Op::Branch:
      check_branch();
      return {DType::F64, {}};
    case Op::Result:
      return result();
    case Op::Custom:
      require(node_.custom && node_.bytes, "lacks its code");
      return {DType::F64, {}};
  }
  internal_error("unknown op");
}

}  // namespace

void infer(const Graph& graph, Node& node) {
  const Rules rules(graph, node);
  Type type = rules.type();
  rules.check_size(type.shape);
  node.dtype = type.dtype;
  node.shape = std::move(type.shape);
}

size_t result_count(const Node& node) {
  if (node.op == Op::Lu) return 2;
  if (node.custom) return node.custom->results.size();
  return node.bodies.empty() ? 0 : node.bodies[0]->outputs.size();
}

std::string describe(const Symbols& symbols, DType dtype, const Shape& shape) {
  std::string text;
  for (const Extent extent : shape) text += (text.empty() ? "" : ", ") + symbols.to_string(extent);
  return fmt::format("{}[{}]", name_of(dtype), text);
}

}  // namespace kiln::ir
