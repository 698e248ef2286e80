// The type rules of reading and updating by integer arrays.
#include <algorithm>

#include "ir/ops/rules.h"

namespace kiln::ir {
namespace {

Shape index_shape(const Checker& checker, size_t first) {
  for (size_t i = first; i < checker.node.operands.size(); ++i) {
    const Node& indices = checker.operand(i);
    checker.require(is_integer(indices.dtype), "indices must be integers", ErrorKind::Type);
    checker.require(indices.shape == checker.operand(first).shape, "the indices differ in shape");
  }
  return checker.operand(first).shape;
}

// The elements that the indices select. `first` is the position of the first of those operands.
Type selection(const Checker& checker, size_t first) {
  const Shape indices = index_shape(checker, first);
  const Node &node = checker.node, &x = checker.operand(0);
  const auto* general = std::get_if<IndexAttributes>(&node.attributes);
  const std::vector<int64_t>& axes = general != nullptr ? general->axes : node.axes();
  checker.expect(Checker::kAny);
  checker.require(axes.size() == node.operands.size() - first, "wrong number of axes");
  Shape selected, indexed;
  if (general != nullptr) {
    checker.check_axes(axes);
    for (size_t axis = 0; axis < x.shape.size(); ++axis) {
      (std::ranges::count(axes, axis) > 0 ? indexed : selected).push_back(x.shape[axis]);
    }
  } else {
    checker.require(axes.size() == x.shape.size(), "needs one index for each axis");
    indexed = x.shape;
  }
  const int64_t position = general != nullptr ? general->position : 0;
  checker.require(position >= 0 && position <= std::ssize(selected),
                  "the position is out of range");
  selected.insert(selected.begin() + position, indices.begin(), indices.end());
  checker.require(std::ranges::count(indexed, 0) == 0 || std::ranges::count(selected, 0) > 0,
                  "every index is out of range for an axis of size 0", ErrorKind::Index);
  return {x.dtype, selected};
}

}  // namespace

Type infer_read(const Checker& checker) { return selection(checker, 1); }

Type infer_update(const Checker& checker) {
  const Type selected = selection(checker, 2);
  checker.check_reduction(true);
  checker.require(type_of(checker.operand(1)) == selected, "the updates do not match the indices");
  return type_of(checker.operand(0));
}

}  // namespace kiln::ir
