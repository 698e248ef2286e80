// A dense, row-major array on a device. Copies of an Array share its memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "kiln/device.h"
#include "kiln/dtype.h"
#include "kiln/error.h"

namespace kiln {

namespace runtime {
class Call;
struct Pending;
}  // namespace runtime

class Array {
 public:
  // No array at all; converts to false.
  Array() = default;

  // A scalar, a vector, or `values` in a shape. All three copy to new host memory.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Array(T value) : Array(empty(dtype_of<T>(), {})) {
    *static_cast<T*>(data()) = value;
  }
  template <typename T>
  Array(const std::vector<T>& values) : Array(values, {static_cast<int64_t>(values.size())}) {}
  template <typename T>
  Array(const std::vector<T>& values, std::vector<int64_t> shape)
      : Array(empty(dtype_of<T>(), std::move(shape))) {
    expect(dtype_of<T>(), static_cast<int64_t>(values.size()));
    std::copy(values.begin(), values.end(), static_cast<T*>(data()));
  }

  // New memory with undefined contents.
  static Array empty(DType dtype, std::vector<int64_t> shape, Device device = Backend::Cpu);

  // The caller's memory, not copied: a host address, a CUdeviceptr or a cl_mem. It must stay valid
  // while Kiln uses it; `owner`, if given, is held for as long as the array is.
  static Array view(DType dtype, std::vector<int64_t> shape, void* data,
                    Device device = Backend::Cpu, const std::shared_ptr<void>& owner = nullptr);
  // The same memory, which no call will write through the result: a State or Donated argument is
  // copied first.
  Array read_only() const {
    Array same = *this;
    same.is_read_only_ = true;
    return same;
  }

  explicit operator bool() const { return device_.specified(); }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  Device device() const { return device_; }
  bool is_view() const { return is_view_; }
  bool is_read_only() const { return is_read_only_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * size_of(dtype_); }

  // A host address, a CUdeviceptr or a cl_mem. Does not wait for the device.
  void* data() const { return memory_.get(); }

  // Blocks until the contents are computed, and throws the error of a call that they depend on.
  void wait() const;
  // Throws that error too, but blocks only if such a call has checks that a GPU has yet to answer.
  void check() const;

  // This array if it is on `device` already, and otherwise a copy there.
  Array to(Device device) const;

  // The elements, read from any device. T must be the array's dtype.
  template <typename T>
  std::vector<T> to_vector() const {
    expect(dtype_of<T>(), size_);
    const Array host = to(Backend::Cpu);
    const T* first = static_cast<const T*>(host.data());
    return std::vector<T>(first, first + size_);
  }
  template <typename T>
  T item() const {
    expect(dtype_of<T>(), 1);
    return *static_cast<const T*>(to(Backend::Cpu).data());
  }

 private:
  friend class runtime::Call;

  Array(DType dtype, std::vector<int64_t> shape, Device device);
  void expect(DType dtype, int64_t size) const;

  DType dtype_ = DType::F64;
  bool is_view_ = false;
  bool is_read_only_ = false;
  Device device_;
  int64_t size_ = 0;
  std::vector<int64_t> shape_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<const runtime::Pending> pending_;  // Checks that a GPU has yet to answer.
};

}  // namespace kiln
