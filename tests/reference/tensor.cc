#include "tests/reference/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "base/dispatch.h"
#include "ir/scalar.h"

namespace kiln::reference {

int64_t count_of(const Sizes& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Tensor::Tensor(DType dtype, Sizes shape)
    : dtype(dtype), shape(std::move(shape)), elements(count_of(this->shape)) {}

Tensor::Tensor(DType dtype, Sizes shape, std::string_view bytes) : Tensor(dtype, std::move(shape)) {
  ensure(std::ssize(bytes) == size() * size_of(dtype), "the bytes do not fit the shape");
  if (is_half(dtype)) {
    const std::string all(bytes);
    for (int64_t i = 0; i < size(); ++i) elements[i] = ir::Scalar::load(dtype, all, i).real();
    return;
  }
  // A bool is read as a byte, so that one which is neither 0 nor 1 shows up in a comparison.
  dispatch(dtype == DType::Bool ? DType::U8 : dtype, [&]<typename T>() {
    for (int64_t i = 0; i < size(); ++i) {
      T element;
      std::memcpy(&element, bytes.data() + i * sizeof(T), sizeof(T));
      elements[i] = static_cast<Real>(element);
    }
  });
}

int64_t Tensor::offset(const Sizes& position) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    ensure(position[axis] >= 0 && position[axis] < shape[axis], "a view is out of range");
    offset = offset * shape[axis] + position[axis];
  }
  return offset;
}

std::string Tensor::bytes() const {
  std::string bytes;
  if (is_half(dtype)) {
    for (const Number& x : elements)
      bytes += ir::Scalar::of(static_cast<double>(x.value)).cast(dtype).bytes();
    return bytes;
  }
  bytes.resize(size() * size_of(dtype));
  dispatch(dtype, [&]<typename T>() {
    for (int64_t i = 0; i < size(); ++i) {
      const T element = static_cast<T>(elements[i].value);
      std::memcpy(bytes.data() + i * sizeof(T), &element, sizeof(T));
    }
  });
  return bytes;
}

std::string compare(const Tensor& expected, const Tensor& actual) {
  if (expected.dtype != actual.dtype || expected.shape != actual.shape) {
    return fmt::format("the type is {}{}, not {}{}", name_of(actual.dtype), actual.shape,
                       name_of(expected.dtype), expected.shape);
  }
  constexpr int kShown = 3;
  std::string report;
  int64_t wrong = 0;
  for_each_position(expected.shape, [&](int64_t offset, const Sizes& position) {
    const Number& allowed = expected.elements[offset];
    const Real value = actual.elements[offset].value;
    if (allowed.allows(value) || ++wrong > kShown) return;
    report += fmt::format("; at {}, {:.19g} is not {:.19g}", position, value, allowed.value);
    if (!allowed.is_exact())
      report += fmt::format(" ({:.19g} to {:.19g})", allowed.low, allowed.high);
  });
  return wrong == 0 ? "" : fmt::format("{} of {} are wrong{}", wrong, expected.size(), report);
}

}  // namespace kiln::reference
