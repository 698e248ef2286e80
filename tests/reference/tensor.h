// The reference interpreter's arrays: dense, row-major, and made of Numbers whatever the dtype.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tests/reference/number.h"

namespace kiln::reference {

using Sizes = std::vector<int64_t>;

struct Tensor {
  Tensor() = default;
  Tensor(DType dtype, Sizes shape);  // Zeros.
  Tensor(DType dtype, Sizes shape, std::string_view bytes);

  int64_t size() const { return std::ssize(elements); }
  int64_t offset(const Sizes& position) const;
  const Number& at(const Sizes& position) const { return elements[offset(position)]; }
  std::string bytes() const;

  DType dtype = DType::F64;
  Sizes shape;
  std::vector<Number> elements;
};

using Operands = std::vector<const Tensor*>;

int64_t count_of(const Sizes& shape);

// Calls visit(offset, position) for each element, in order.
template <typename Visitor>
void for_each_position(const Sizes& shape, const Visitor& visit) {
  Sizes position(shape.size());
  for (int64_t offset = 0, count = count_of(shape); offset < count; ++offset) {
    visit(offset, position);
    for (size_t axis = shape.size(); axis-- > 0 && ++position[axis] == shape[axis];) {
      position[axis] = 0;
    }
  }
}

// Empty if `actual` is one of the results that `expected` allows; otherwise how they differ.
std::string compare(const Tensor& expected, const Tensor& actual);

}  // namespace kiln::reference
