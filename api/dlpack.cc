#include "api/dlpack.h"

#include <fmt/ranges.h>

#include <span>

#include "base/fail.h"
#include "runtime/opencl/opencl.h"

namespace kiln::api {
namespace {

constexpr int kMaxRank = 64;

struct Export {
  Array array;
  std::vector<int64_t> shape, strides;
  DLManagedTensorVersioned managed;
};

std::vector<int64_t> dense_strides(const Array& array) {
  std::vector<int64_t> strides(array.shape().size(), 1);
  for (size_t axis = strides.size(); axis > 1 && array.size() > 0; --axis) {
    strides[axis - 2] = strides[axis - 1] * array.shape()[axis - 1];
  }
  return strides;
}

DType dtype_from(DLDataType type) {
  for (const DType dtype : kDTypes) {
    const DLDataType own = to_dlpack(dtype);
    if (own.code == type.code && own.bits == type.bits && type.lanes == 1) return dtype;
  }
  fail(ErrorKind::Type, "Kiln has no dtype for DLPack's code {}, {} bits, {} lanes", type.code,
       type.bits, type.lanes);
}

Device device_from(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Backend::Cpu;
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) {
    return {Backend::Cuda, device.device_id};
  }
  if (device.device_type == kDLOpenCL && device.device_id >= 0) {
    const std::vector<DeviceInfo> all = runtime::opencl::list();
    if (device.device_id < std::ssize(all)) return all[device.device_id].device;
  }
  fail(ErrorKind::Device, "Kiln has no device for DLPack's type {}, number {}",
       static_cast<int>(device.device_type), device.device_id);
}

// The stride of an axis of one element means nothing.
void check_dense(const Array& array, std::span<const int64_t> strides) {
  int64_t expected = 1;
  for (size_t axis = strides.size(); axis-- > 0; expected *= array.shape()[axis]) {
    if (array.shape()[axis] != 1 && strides[axis] != expected) {
      fail(ErrorKind::Value, "a tensor must be dense and row-major, but shape {} has strides {}",
           array.shape(), strides);
    }
  }
}

}  // namespace

DLDataType to_dlpack(DType dtype) {
  DLDataTypeCode code = kDLBool;
  if (is_float(dtype)) code = dtype == DType::BF16 ? kDLBfloat : kDLFloat;
  if (is_complex(dtype)) code = kDLComplex;
  if (is_integer(dtype)) code = is_signed(dtype) ? kDLInt : kDLUInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DLDevice to_dlpack(Device device) {
  if (device.backend == Backend::Cuda) return {kDLCUDA, device.index};
  if (device.backend != Backend::OpenCl) return {kDLCPU, 0};
  const std::vector<DeviceInfo> all = runtime::opencl::list();
  const auto position = std::ranges::find(all, device, &DeviceInfo::device) - all.begin();
  return {kDLOpenCL, static_cast<int32_t>(position)};
}

DLManagedTensorVersioned* to_dlpack(Array array) {
  auto held = std::make_unique<Export>();
  held->shape = array.shape();
  held->strides = dense_strides(array);
  held->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = held.get(),
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      .dl_tensor = {.data = array.size() > 0 ? array.data() : nullptr,
                    .device = to_dlpack(array.device()),
                    .ndim = static_cast<int32_t>(held->shape.size()),
                    .dtype = to_dlpack(array.dtype()),
                    .shape = held->shape.data(),
                    .strides = held->strides.data()}};
  held->array = std::move(array);
  return &held.release()->managed;
}

Array from_dlpack(const DLTensor& tensor, const std::shared_ptr<void>& owner) {
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    fail(ErrorKind::Value, "a tensor has {} axes, or no shape", tensor.ndim);
  }
  const Device device = device_from(tensor.device);
  if (device.backend == Backend::OpenCl && tensor.byte_offset != 0) {
    fail(ErrorKind::Value, "a tensor must start at the beginning of its OpenCL buffer");
  }
  char* data =
      tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  Array array = Array::view(dtype_from(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim},
                            data, device, owner);
  if (tensor.strides != nullptr && array.size() > 0) {
    check_dense(array, {tensor.strides, array.shape().size()});
  }
  return array;
}

}  // namespace kiln::api
