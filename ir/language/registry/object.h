// Dynamically typed values, for languages that call the builder by name: graph files and Python.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kiln/graph.h"

namespace kiln::text {

class Object;
using Objects = std::vector<Object>;

struct Arguments {
  Objects positional;
  std::vector<std::pair<std::string, Object>> keywords;
};

// A list or a tuple. They differ only as an index, where a tuple has an item for each axis.
struct Sequence {
  std::shared_ptr<const Objects> items;
  bool is_list = false;
};

using Callable = std::function<Object(Arguments)>;

// `np` or `random`: its attributes are the names that start with `prefix`.
struct Namespace {
  std::string prefix;
};

// `x.at`, and with an index, `x.at[index]`.
struct Indexer {
  Value array;
  std::optional<Index> index;
};

// By default None. Numbers, True and False are weak Values.
class Object {
 public:
  using Content = std::variant<std::monostate, Value, DType, Device, std::string, Ellipsis, Slice,
                               Sequence, Callable, Namespace, Indexer>;

  Object() = default;
  template <typename T>
    requires std::is_constructible_v<Content, std::in_place_type_t<T>>
  Object(T content) : content_(std::in_place_type<T>, std::move(content)) {}
  Object(const Values& values);  // A tuple.

  // These refuse what is nested too deeply, or has too many leaves, to be walked.
  static Object tuple(Objects items) { return sequence(std::move(items), false); }
  static Object sequence(Objects items, bool is_list);
  static Object wrapping(const Object& inner, Callable function);

  bool is_none() const { return content_.index() == 0; }
  template <typename T>
  const T* get() const {
    return std::get_if<T>(&content_);
  }
  // Null unless it is a Sequence.
  const Objects* items() const;
  // "a tuple of 2", "f32[n]", for errors.
  std::string describe() const;

 private:
  Content content_;
  int depth_ = 0;
  int64_t leaves_ = 1;
};

// Throws a Type error: "expected `what`, but got ...".
[[noreturn]] void expected(std::string_view what, const Object& object);

// NumPy's asarray: a Value, or nested sequences of them. With a dtype, the result is not weak.
Value to_value(const Graph& graph, const Object& object, std::optional<DType> dtype = {});
// Constant scalars as the elements of an array.
std::string element_bytes(const Values& numbers, DType dtype);
int64_t to_integer(const Object& object);  // Must not depend on a dim or on data.
Index to_index(const Graph& graph, const Object& object);
Slice to_slice(const Graph& graph, const Object& start, const Object& stop, const Object& step);

// The Values in nested sequences, in order; None has none. `unflatten` puts others in their places.
Values flatten(const Object& tree);
Object unflatten(const Object& tree, std::span<const Value> leaves);

}  // namespace kiln::text
