#include "passes/kernel/operation.h"

namespace kiln::passes {

std::vector<ir::Expr> Operation::loads() const {
  return ir::loads_of(ir::roots_of({.place = place, .value = value}));
}

}  // namespace kiln::passes
