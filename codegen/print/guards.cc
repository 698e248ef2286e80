#include "codegen/print/guards.h"

#include <algorithm>
#include <ranges>

#include "ir/kernel/cost.h"
#include "ir/kernel/program.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using Kind = ir::Expression::Kind;

bool is_choice(Expr part) {
  return part->kind == Kind::Apply && part->function == ir::Function::Where &&
         !part->depends_on(ir::bit(ir::kSerial));
}

// A check must see every element, whichever side needs it. What a fold of no steps would compute is
// never computed, so no branch may count on it.
bool must_run(Expr part) {
  if (part->kind == Kind::Fold) return part->depends_on(ir::kCanFail) || !part->extent.is_static();
  return part->is_index() || part->kind == Kind::Assert || part->kind == Kind::Guarded;
}

}  // namespace

Guards::Guards(const ir::Program& program, std::span<const Expr> roots,
               const std::function<bool(Expr)>& is_known,
               const std::function<bool(Expr)>& is_eager) {
  for (const Expr root : roots) use(root, {kAlways, nullptr});
  const std::vector<Expr> parts = ir::subexpressions(roots);
  for (const Expr part : std::views::reverse(parts)) {
    const auto found = uses_.find(part);
    if (found == uses_.end()) continue;
    if (must_run(part) || is_eager(part) || is_known(part)) found->second = {kAlways, nullptr};
    if (is_known(part)) continue;
    const Use own = found->second;
    const int64_t cost =
        part->kind == Kind::Fold ? program.estimate(part->extent) : ir::cost_of(part);
    for (int guard = own.guard; guard != kAlways; guard = guards_[guard].parent) {
      guards_[guard].cost += cost;
    }
    if (!is_choice(part)) {
      for (const Expr operand : part->operands) use(operand, own);
      continue;
    }
    const Expr condition = part->operands[0];
    const std::pair sides(inner(own.guard, condition, true), inner(own.guard, condition, false));
    sides_[part] = sides;
    use(condition, own);
    use(part->operands[1], {sides.first, part});
    use(part->operands[2], {sides.second, part});
  }
  for (const Expr part : parts) {
    const auto found = uses_.find(part);
    if (found != uses_.end() && found->second.owner == nullptr && found->second.guard != kAlways &&
        part->kind != Kind::Constant && !part->depends_on(ir::bit(ir::kSerial))) {
      int outermost = found->second.guard;
      while (guards_[outermost].parent != kAlways) outermost = guards_[outermost].parent;
      if (pays(outermost)) shared_.push_back(part);
    }
  }
}

int Guards::of_side(Expr where, size_t operand) const {
  const auto found = sides_.find(where);
  if (found == sides_.end() || operand == 0) return kAlways;
  const int guard = operand == 1 ? found->second.first : found->second.second;
  const Expr value = where->operands[operand];
  return pays(guard) && value->kind != Kind::Constant && lies_in(value, guard) ? guard : kAlways;
}

bool Guards::lies_in(Expr expression, int guard) const {
  return common(uses_.at(expression).guard, guard) == guard;
}

bool Guards::pays(int guard) const { return guards_[guard].cost > cost::kBranchCycles; }

int Guards::inner(int parent, Expr condition, bool side) {
  const auto found = std::ranges::find_if(guards_, [&](const Guard& guard) {
    return guard.parent == parent && guard.condition == condition && guard.side == side;
  });
  if (found != guards_.end()) return static_cast<int>(found - guards_.begin());
  guards_.push_back({parent, condition, side, guards_[parent].depth + 1});
  return static_cast<int>(guards_.size()) - 1;
}

int Guards::common(int left, int right) const {
  while (left != right) {
    int& deeper = guards_[left].depth > guards_[right].depth ? left : right;
    deeper = guards_[deeper].parent;
  }
  return left;
}

void Guards::use(Expr expression, Use use) {
  const auto [entry, is_first] = uses_.try_emplace(expression, use);
  if (is_first) return;
  entry->second.guard = common(entry->second.guard, use.guard);
  if (entry->second.owner != use.owner) entry->second.owner = nullptr;
}

}  // namespace kiln::codegen
