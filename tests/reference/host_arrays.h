// Between the reference interpreter's tensors and the runtime's arrays.
#pragma once

#include <algorithm>

#include "kiln/array.h"
#include "tests/reference/tensor.h"

namespace kiln::reference {

inline Array to_array(const Tensor& tensor) {
  Array array = Array::empty(tensor.dtype, tensor.shape);
  std::ranges::copy(tensor.bytes(), static_cast<char*>(array.data()));
  return array;
}

inline Tensor to_tensor(const Array& array) {
  const Array host = array.to(Backend::Cpu);
  return {host.dtype(), host.shape(),
          std::string_view(static_cast<const char*>(host.data()), host.bytes())};
}

}  // namespace kiln::reference
