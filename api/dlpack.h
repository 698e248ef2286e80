// Between Kiln's arrays and DLPack's tensors, with no copy. Streams are the caller's to order.
#pragma once

#include <dlpack/dlpack.h>

#include "kiln/array.h"

namespace kiln::api {

DLDataType to_dlpack(DType dtype);
// An OpenCL device's number is its position among those of all platforms.
DLDevice to_dlpack(Device device);
// The tensor shares the array's memory until its deleter is called.
DLManagedTensorVersioned* to_dlpack(Array array);

// A dtype or device that Kiln lacks, or a layout other than dense and row-major, is an error.
Array from_dlpack(const DLTensor& tensor, const std::shared_ptr<void>& owner = nullptr);

}  // namespace kiln::api
