// Rewriting expressions, and listing their parts.
#include <algorithm>

#include "ir/kernel/expression.h"

namespace kiln::ir {

using Kind = Expression::Kind;

Rewriter& Rewriter::set(int slot, Expr index) {
  variables_[slot] = index;
  replaced_ |= bit(slot);
  return *this;
}

Rewriter& Rewriter::set_axes(std::span<const Expr> index) {
  for (size_t axis = 0; axis < index.size(); ++axis) set(static_cast<int>(axis), index[axis]);
  return *this;
}

Rewriter& Rewriter::replace(Expr part, Expr replacement) {
  done_[part] = replacement;
  replaces_parts_ = true;
  return *this;
}

Expr Rewriter::operator()(Expr expression) {
  if (!on_load_ && !replaces_parts_ && !expression->depends_on(replaced_)) return expression;
  if (expression->kind == Kind::Variable) {
    return expression->depends_on(replaced_) ? variables_.at(expression->number) : expression;
  }
  if (const auto found = done_.find(expression); found != done_.end()) return found->second;
  std::vector<Expr> operands;
  operands.reserve(expression->operands.size());
  for (const Expr operand : expression->operands) operands.push_back((*this)(operand));
  Expr result = expressions_.rebuild(expression, std::move(operands));
  if (expression->kind == Kind::Load && on_load_) result = on_load_(result);
  return done_[expression] = result;
}

std::vector<Expr> subexpressions(std::span<const Expr> roots) {
  std::vector<Expr> found;
  std::unordered_set<Expr> seen;
  const auto visit = [&](Expr expression) {
    if (seen.insert(expression).second) found.push_back(expression);
  };
  std::ranges::for_each(roots, visit);
  size_t next = 0;
  while (next < found.size()) std::ranges::for_each(found[next++]->operands, visit);
  std::ranges::sort(found, {}, &Expression::id);
  return found;
}

std::vector<Expr> loads_of(std::span<const Expr> roots) {
  std::vector<Expr> loads = subexpressions(roots);
  std::erase_if(loads, [](Expr expression) { return expression->kind != Kind::Load; });
  return loads;
}

}  // namespace kiln::ir
