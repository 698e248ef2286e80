// The type rules of the ops that make, map, reduce or order elements.
#include <algorithm>

#include "ir/functions/table.h"
#include "ir/ops/rules.h"

namespace kiln::ir {

Type infer_input(const Checker& checker) {
  checker.expect(0);
  return type_of(checker.node);
}

Type infer_constant(const Checker& checker) {
  const Node& node = checker.node;
  checker.expect(0);
  checker.check_size(node.shape);
  checker.require(std::ranges::all_of(node.shape, &Extent::is_static), "the shape must be numbers");
  const int64_t bytes = checker.symbols.product(node.shape).factor * size_of(node.dtype);
  checker.require(node.bytes && std::ssize(*node.bytes) == bytes,
                  "the elements do not fit the shape");
  return type_of(node);
}

Type infer_iota(const Checker& checker) {
  checker.expect(0);
  checker.require(checker.node.shape.size() == 1, "has one axis");
  return {DType::I64, checker.node.shape};
}

Type infer_size(const Checker& checker) {
  checker.expect(0, 1);
  return {DType::I64, {}};
}

Type infer_pointwise(const Checker& checker) {
  const Node& node = checker.node;
  const Row& row = row_of(node.function);
  checker.expect(row.info.arity);
  const DType dtype = checker.operand(row.info.arity - 1).dtype;
  const Shape& shape = checker.operand(0).shape;
  for (int i = 0; i < row.info.arity; ++i) {
    const DType wanted = node.function == Function::Where && i == 0 ? DType::Bool : dtype;
    checker.require(checker.operand(i).dtype == wanted, "the dtypes do not match", ErrorKind::Type);
    checker.require(checker.operand(i).shape == shape, "the shapes do not match");
  }
  checker.require(accepts(node.function, dtype), "not defined for this dtype", ErrorKind::Type);
  if (node.function == Function::Bitcast) {
    checker.require(size_of(dtype) == size_of(node.dtype) && node.dtype != DType::Bool &&
                        !is_complex(node.dtype),
                    "needs a numeric dtype of the same size", ErrorKind::Type);
  }
  const bool converts = node.function == Function::Cast || node.function == Function::Bitcast;
  return {converts ? node.dtype : result_dtype(row.typing, dtype), shape};
}

Type infer_reduce(const Checker& checker) {
  const std::vector<int64_t>& axes = checker.node.axes();
  checker.expect(1);
  checker.check_axes(axes);
  checker.check_reduction(false);
  checker.require(std::ranges::is_sorted(axes), "the axes must ascend");
  Type type = type_of(checker.operand(0));
  for (size_t i = axes.size(); i-- > 0;) type.shape.erase(type.shape.begin() + axes[i]);
  return type;
}

Type infer_cumulative(const Checker& checker) {
  checker.expect(1);
  checker.check_axes({&checker.node.as<AxisAttributes>().axis, 1});
  checker.check_reduction(false);
  return type_of(checker.operand(0));
}

}  // namespace kiln::ir
