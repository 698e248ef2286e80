// The reference interpreter's ops that move or reduce elements. ir/graph.h says what each means.
#pragma once

#include "tests/reference/tensor.h"

namespace kiln::reference {

Tensor reshape(Tensor x, const Sizes& shape);
Tensor transpose(const Tensor& x, const Sizes& axes);
Tensor broadcast(const Tensor& x, const Sizes& shape);
Tensor slice(const Tensor& x, const Sizes& starts, const Sizes& steps, const Sizes& shape);
Tensor concatenate(const Operands& pieces, int64_t axis);
Tensor reduce(const Tensor& x, ir::Reduction reduction, const Sizes& axes);
Tensor accumulate(const Tensor& x, ir::Reduction reduction, int64_t axis);
Tensor argsort(const Tensor& x);
Tensor sorted(const Tensor& x);

Tensor read_indexed(const ir::Node& index_or_gather, const Operands& operands, const Sizes& shape);
Tensor update_indexed(const ir::Node& update_or_scatter, const Operands& operands);

}  // namespace kiln::reference
