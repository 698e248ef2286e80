#include "passes/kernel/operation.h"

#include <algorithm>

namespace kiln::passes {

std::vector<ir::Expr> Operation::loads() const {
  std::vector<ir::Expr> roots = ir::roots_of({.destination = destination, .value = value});
  if (label != nullptr) roots.push_back(label);
  return ir::loads_of(roots);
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

bool is_injective(std::span<const ir::Expr> index, std::span<const ir::Expr> axes) {
  return std::ranges::all_of(axes, [&](ir::Expr axis) {
    return axis->is_number() || std::ranges::any_of(index, [&](ir::Expr entry) {
             const auto terms = ir::terms_of(entry);
             return terms.size() == 1 && terms[0].first == axis;
           });
  });
}

void for_each_block(std::vector<Block>& blocks, const std::function<void(Block&)>& visit) {
  for (Block& block : blocks) {
    visit(block);
    for (Item& item : block.items) {
      auto* opaque = std::get_if<Opaque>(&item);
      if (opaque == nullptr) continue;
      for (auto& body : opaque->bodies) for_each_block(body, visit);
    }
  }
}

}  // namespace kiln::passes
