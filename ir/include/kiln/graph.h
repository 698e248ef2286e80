// Building a graph: its inputs, outputs and constants, and the values that flow between them.
// A graph and its values belong to one thread at a time. Bad input throws kiln::Error.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kiln/device.h"
#include "kiln/dtype.h"
#include "kiln/error.h"
#include "kiln/extent.h"

namespace kiln {

namespace ir {
struct Access;
struct Scope;
}  // namespace ir

class Graph;
class Place;
struct Index;

// An array in a graph, or a number. Numbers are weak, as Python's are in NumPy 2: `x * 2.0` has
// the dtype of a float32 `x`. Copies are cheap, and keep their graph alive.
class Value {
 public:
  Value() = default;  // No value, for an argument that is left out.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Value(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      set_number(DType::Bool, number);
    } else if constexpr (std::is_floating_point_v<T>) {
      set_number(static_cast<double>(number));
    } else {
      const bool is_huge = number > 0 && static_cast<uint64_t>(number) > INT64_MAX;
      set_number(is_huge ? DType::U64 : DType::I64, static_cast<uint64_t>(number));
    }
  }

  bool defined() const { return dtype_.has_value(); }
  bool is_weak() const { return weak_; }
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  Graph graph() const;

  // The length of an axis, and the number of elements, as weak integers. Their sums, differences,
  // products and floor quotients are sizes too.
  Value size(int axis) const;
  Value size() const;
  // Of an integer scalar that depends on no data.
  std::optional<Extent> as_extent() const;

  Value astype(DType dtype) const;
  Value view(DType dtype) const;  // The same bits as another dtype of the same size.

  // NumPy's indexing: x[i], x[{Slice{}, newaxis, table}], x.at({0, mask}).set(1.0).
  Value operator[](const Index& index) const;
  Place at(const Index& index) const;

 private:
  friend struct ir::Access;
  void set_number(DType dtype, uint64_t bits);
  void set_number(double number);

  std::shared_ptr<ir::Scope> scope_;
  int32_t node_ = -1;  // If negative, the value is `number_`, and has not been made a node.
  Extent number_;      // A size, or a scalar's bits.
  std::optional<DType> dtype_;
  bool weak_ = false;
};

using Values = std::vector<Value>;

struct Slice {
  Value start, stop;  // Integer scalars.
  int64_t step = 1;
};
inline constexpr struct NewAxis {
} newaxis;
inline constexpr struct Ellipsis {
} ellipsis;

// What stands between NumPy's square brackets.
struct Index {
  using Item = std::variant<Value, Slice, NewAxis, Ellipsis>;
  template <std::convertible_to<Item> T>
  Index(T item) {
    items.emplace_back(std::move(item));
  }
  Index(std::initializer_list<Item> items) : items(items) {}
  Index(std::vector<Item> items) : items(std::move(items)) {}
  std::vector<Item> items;
};

// Part of an array. Each update returns a new array. Where indices repeat, the last `set` wins and
// the other updates accumulate.
class Place {
 public:
  Value set(const Value& updates) const;
  Value add(const Value& updates) const;
  Value multiply(const Value& updates) const;
  Value min(const Value& updates) const;
  Value max(const Value& updates) const;

 private:
  friend class Value;
  Place(Value array, Index index) : array_(std::move(array)), index_(std::move(index)) {}
  Value array_;
  Index index_;
};

// A handle: copies name the same graph.
class Graph {
 public:
  explicit Graph(std::string name = "main");

  // A size that each call reads from the shapes of its arguments.
  Extent dim(const std::string& name) const;
  // Without a device, an input lives on the device compiled for. A call may overwrite a donated
  // one.
  Value input(const std::string& name, DType dtype, const Shape& shape, Device device = {},
              bool donated = false) const;
  void output(const std::string& name, const Value& value) const;
  // A variable that lasts between calls. All the updates of a call see the old values.
  Value state(const std::string& name, DType dtype, const Shape& shape, Device device = {}) const;
  void update(const Value& state, const Value& next) const;

  // A number, tied to this graph so that functions of numbers alone can build arrays. Still weak.
  Value number(const Value& number) const;
  Value size(Extent extent) const;  // A weak integer.
  // The size that an integer scalar holds. If that depends on data, a call waits for it.
  Extent extent(const Value& size) const;

  // Copies the elements, which are dense and row-major.
  Value constant(DType dtype, const Shape& shape, const void* elements) const;
  template <typename T>
  Value constant(const std::vector<T>& elements) const {
    const Shape shape{static_cast<int64_t>(elements.size())};
    if constexpr (std::is_same_v<T, bool>) {
      return constant(DType::Bool, shape, std::string(elements.begin(), elements.end()).data());
    } else {
      return constant(dtype_of<T>(), shape, elements.data());
    }
  }
  Value full(const Shape& shape, const Value& fill, std::optional<DType> dtype = {}) const;
  Value zeros(const Shape& shape, DType dtype = DType::F64) const { return full(shape, 0, dtype); }
  Value ones(const Shape& shape, DType dtype = DType::F64) const { return full(shape, 1, dtype); }
  Value arange(const Value& stop) const { return arange(0, stop); }
  Value arange(const Value& start, const Value& stop, const Value& step = 1) const;
  Value linspace(const Value& start, const Value& stop, Extent count, bool endpoint = true) const;
  Value eye(Extent rows, std::optional<Extent> columns = {}, int64_t k = 0,
            DType dtype = DType::F64) const;

 private:
  friend struct ir::Access;
  explicit Graph(std::shared_ptr<ir::Scope> root) : root_(std::move(root)) {}
  std::shared_ptr<ir::Scope> root_;
};

}  // namespace kiln
