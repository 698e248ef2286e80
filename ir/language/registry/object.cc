#include "ir/language/registry/object.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/builder.h"
#include "ir/verify.h"

namespace kiln::text {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxLeaves = 1 << 22;

// Checks that nested sequences are rectangular, and lists their leaves.
void collect(const Object& object, std::span<const Extent> shape, Values& leaves) {
  const Objects* items = object.items();
  if (items == nullptr && shape.empty()) {
    if (object.get<Value>() == nullptr) expected("an array or a number", object);
    leaves.push_back(*object.get<Value>());
    return;
  }
  if (items == nullptr || shape.empty() || shape[0] != std::ssize(*items)) {
    fail(ErrorKind::Value, "the rows of this array differ in length");
  }
  for (const Object& item : *items) collect(item, shape.subspan(1), leaves);
}

Value strengthen(const Graph& graph, const Value& value, std::optional<DType> dtype) {
  if (value.is_weak()) return graph.full({}, value, dtype);
  return dtype ? value.astype(*dtype) : value;
}

// The dtype of an array of plain numbers; nothing if a leaf is anything else.
std::optional<DType> dtype_of_numbers(const Values& leaves) {
  DType widest = leaves.empty() ? DType::F64 : DType::Bool;
  bool has_negative = false;
  for (const Value& leaf : leaves) {
    const std::optional<ir::Scalar> scalar = ir::uniform_value(leaf);
    if (!scalar || !leaf.is_weak()) return std::nullopt;
    widest = promote_weak(widest, scalar->dtype);
    has_negative = has_negative || scalar->real() < 0;
  }
  return widest == DType::U64 && has_negative ? DType::F64 : widest;
}

Index::Item to_index_item(const Graph& graph, const Object& object) {
  if (object.is_none()) return newaxis;
  if (object.get<Ellipsis>() != nullptr) return ellipsis;
  if (const auto* slice = object.get<Slice>()) return *slice;
  const bool is_empty_list = object.items() != nullptr && flatten(object).empty();
  return to_value(graph, object, is_empty_list ? std::optional(DType::I64) : std::nullopt);
}

void append_leaves(const Object& tree, Values& leaves) {
  if (const Objects* items = tree.items()) {
    for (const Object& item : *items) append_leaves(item, leaves);
  } else if (const auto* value = tree.get<Value>()) {
    leaves.push_back(*value);
  } else if (!tree.is_none()) {
    expected("arrays, or tuples of them", tree);
  }
}

Object take_leaves(const Object& tree, std::span<const Value>& leaves) {
  if (tree.is_none()) return {};
  if (tree.items() == nullptr) {
    ensure(!leaves.empty(), "a tree has more leaves than values");
    return std::exchange(leaves, leaves.subspan(1))[0];
  }
  Objects items;
  for (const Object& item : *tree.items()) items.push_back(take_leaves(item, leaves));
  return Object::sequence(std::move(items), tree.get<Sequence>()->is_list);
}

}  // namespace

Object::Object(const Values& values) : Object(tuple({values.begin(), values.end()})) {}

Object Object::sequence(Objects items, bool is_list) {
  Object result;
  for (const Object& item : items) {
    result.depth_ = std::max(result.depth_, item.depth_ + 1);
    result.leaves_ += item.leaves_;
  }
  if (result.depth_ > kMaxDepth || result.leaves_ > kMaxLeaves) {
    fail(ErrorKind::Value, "a list may be nested {} deep, and hold {} items in all", kMaxDepth,
         kMaxLeaves);
  }
  result.content_ = Sequence{std::make_shared<const Objects>(std::move(items)), is_list};
  return result;
}

Object Object::wrapping(const Object& inner, Callable function) {
  if (inner.depth_ >= kMaxDepth) {
    fail(ErrorKind::Value, "functions may be nested {} deep", kMaxDepth);
  }
  Object result = std::move(function);
  result.depth_ = inner.depth_ + 1;
  return result;
}

const Objects* Object::items() const {
  const auto* sequence = get<Sequence>();
  return sequence == nullptr ? nullptr : sequence->items.get();
}

std::string Object::describe() const {
  if (const auto* value = get<Value>()) {
    if (value->is_weak() && is_complex(value->dtype())) return "a complex number";
    if (value->is_weak()) return is_float(value->dtype()) ? "a float" : "an integer";
    return ir::describe(ir::symbols_of(value->graph()), value->dtype(), value->shape());
  }
  if (const auto* sequence = get<Sequence>()) {
    return fmt::format("a {} of {}", sequence->is_list ? "list" : "tuple", sequence->items->size());
  }
  constexpr const char* kKinds[] = {"None",    "", "a dtype",    "a device", "a string",  "...",
                                    "a slice", "", "a function", "a module", "a bare .at"};
  return kKinds[content_.index()];
}

void expected(std::string_view what, const Object& object) {
  fail(ErrorKind::Type, "expected {}, but got {}", what, object.describe());
}

Value to_value(const Graph& graph, const Object& object, std::optional<DType> dtype) {
  if (const auto* value = object.get<Value>()) {
    return dtype              ? strengthen(graph, *value, dtype)
           : value->is_weak() ? graph.number(*value)
                              : *value;
  }
  Shape shape;
  for (const Objects* row = object.items(); row != nullptr;) {
    shape.emplace_back(std::ssize(*row));
    row = row->empty() ? nullptr : row->front().items();
  }
  Values leaves;
  collect(object, shape, leaves);
  if (const std::optional<DType> natural = dtype_of_numbers(leaves)) {
    const DType chosen = dtype.value_or(*natural);
    return graph.constant(chosen, shape, element_bytes(leaves, chosen).data());
  }
  for (Value& leaf : leaves) leaf = strengthen(graph, leaf, dtype);
  shape.insert(shape.end(), leaves[0].shape().begin(), leaves[0].shape().end());
  return reshape(stack(leaves), shape);
}

std::string element_bytes(const Values& numbers, DType dtype) {
  std::string bytes;
  for (const Value& number : numbers) {
    const std::optional<ir::Scalar> scalar = ir::uniform_value(number);
    if (!scalar || number.rank() != 0) expected("a constant number", number);
    const ir::Scalar element = scalar->cast(dtype);
    if (is_integer(dtype) && element.real() != std::trunc(scalar->real())) {
      fail(ErrorKind::Value, "{} is out of range for {}", scalar->real(), name_of(dtype));
    }
    bytes += element.bytes();
  }
  return bytes;
}

int64_t to_integer(const Object& object) {
  const auto* value = object.get<Value>();
  if (value == nullptr || value->rank() != 0 || is_inexact(value->dtype())) {
    expected("an integer", object);
  }
  const std::optional<ir::Scalar> scalar = ir::uniform_value(*value);
  if (!scalar) {
    fail(ErrorKind::Value, "this integer must be known when compiling{}",
         value->as_extent() ? "; give its dims numbers"
                            : ", but comes from an input; write a number, or in Python name the "
                              "argument in static_argnums");
  }
  if (scalar->dtype == DType::U64 && scalar->integer() < 0) {
    fail(ErrorKind::Value, "{} is too large", scalar->bits);
  }
  return scalar->integer();
}

Index to_index(const Graph& graph, const Object& object) {
  const auto* sequence = object.get<Sequence>();
  const bool is_tuple = sequence != nullptr && !sequence->is_list;
  std::vector<Index::Item> items;
  for (const Object& item : is_tuple ? *sequence->items : Objects{object})
    items.push_back(to_index_item(graph, item));
  return items;
}

Slice to_slice(const Graph& graph, const Object& start, const Object& stop, const Object& step) {
  const auto bound = [&](const Object& object) {
    return object.is_none() ? Value() : to_value(graph, object);
  };
  return {bound(start), bound(stop), step.is_none() ? 1 : to_integer(step)};
}

Values flatten(const Object& tree) {
  Values leaves;
  append_leaves(tree, leaves);
  return leaves;
}

Object unflatten(const Object& tree, std::span<const Value> leaves) {
  return take_leaves(tree, leaves);
}

}  // namespace kiln::text
