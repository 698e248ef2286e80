#include "passes/kernel/operation.h"

namespace kiln::passes {

std::vector<ir::Expr> Operation::loads() const {
  std::vector<ir::Expr> found = ir::subexpressions(ir::roots_of({.place = place, .value = value}));
  std::erase_if(found, [](ir::Expr e) { return e->kind != ir::Expression::Kind::Load; });
  return found;
}

}  // namespace kiln::passes
