#include "kiln/array.h"

#include <fmt/ranges.h>

#include "base/fail.h"
#include "kiln/system.h"
#include "runtime/devices.h"
#include "runtime/interrupt.h"
#include "runtime/pending.h"

namespace kiln {
namespace {

using runtime::context_of;
using runtime::Lease;

// The limit holds for an empty array's other axes too, so that each is a valid dim.
int64_t element_count(const std::vector<int64_t>& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      fail(ErrorKind::Value, "the shape [{}] has a negative size", fmt::join(shape, ", "));
    }
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      fail(ErrorKind::Value, "the shape [{}] is past the limit of {} elements",
           fmt::join(shape, ", "), kMaxElements);
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

}  // namespace

Array::Array(DType dtype, std::vector<int64_t> shape, Device device)
    : dtype_(dtype),
      device_(device.specified() ? device : default_device()),
      size_(element_count(shape)),
      shape_(std::move(shape)) {}

Array Array::empty(DType dtype, std::vector<int64_t> shape, Device device) {
  Array array(dtype, std::move(shape), device);
  array.memory_ = context_of(array.device_).allocate(array.bytes());
  return array;
}

Array Array::view(DType dtype, std::vector<int64_t> shape, void* data, Device device,
                  const std::shared_ptr<void>& owner) {
  Array array(dtype, std::move(shape), device);
  if (array.size_ == 0) return empty(dtype, std::move(array.shape_), device);
  if (data == nullptr)
    fail(ErrorKind::Value, "a view of {} elements has a null address", array.size_);
  array.is_view_ = true;
  if (!owner || array.device_.is_host()) {
    array.memory_ = {owner, data};
    return array;
  }
  // The owner may reuse the memory at once, so Kiln's kernels must be done with it.
  array.memory_ = {data, [owner, device = array.device_](void*) {
                     runtime::put_off_interrupts([&] { context_of(device).finish(); });
                   }};
  return array;
}

void Array::expect(DType dtype, int64_t size) const {
  if (!*this) fail(ErrorKind::Value, "the array is null");
  if (dtype != dtype_) {
    fail(ErrorKind::Type, "the array holds {}, not {}", name_of(dtype_), name_of(dtype));
  }
  if (size != size_) {
    fail(ErrorKind::Value, "the shape [{}] has {} elements, not {}", fmt::join(shape_, ", "), size_,
         size);
  }
}

void Array::wait() const {
  if (*this && !device_.is_host()) {
    Lease queue(context_of(device_));
    queue->wait();
    queue.end();
  }
  check();
}

void Array::check() const {
  if (pending_) pending_->answer();
}

Array Array::to(Device device) const {
  expect(dtype_, size_);
  if (!device.specified()) device = default_device();
  if (device == device_) return *this;
  Array copy(dtype_, shape_, device);
  Lease source(context_of(device_));
  Lease target(context_of(device));
  copy.memory_ = device.is_host() ? source->context().allocate_for_download(bytes())
                                  : target->allocate(bytes());
  runtime::transfer(*target, copy.data(), *source, data(), bytes());
  source->wait();
  if (pending_) pending_->settle(*source);
  target.end();
  source.end();
  if (pending_) pending_->answer();
  return copy;
}

}  // namespace kiln
