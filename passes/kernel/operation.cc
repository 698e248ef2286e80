#include "passes/kernel/operation.h"

namespace kiln::passes {

std::vector<ir::Expr> Operation::loads() const {
  return ir::loads_of(ir::roots_of({.place = place, .value = value}));
}

bool is_reduced(const Operation& operation, int axis) {
  return (operation.reduced & ir::bit(axis)) != 0;
}

Axes axes_of(const Operation& operation) {
  Axes axes;
  for (int axis = 0; axis < std::ssize(operation.domain); ++axis) {
    if (operation.domain[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

Axes only(const Operation& operation, Axes axes, bool reduced) {
  std::erase_if(axes, [&](int axis) { return is_reduced(operation, axis) != reduced; });
  return axes;
}

Shape shape_of(const Operation& operation, std::span<const int> axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(operation.domain[axis]);
  return shape;
}

}  // namespace kiln::passes
