#include "passes/kernel/sweeps/sweeps.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "ir/kernel/sweep_cost.h"
#include "passes/disjoint_sets.h"
#include "passes/kernel/sweeps/costs.h"
#include "passes/kernel/sweeps/emission.h"
#include "passes/kernel/sweeps/followers.h"
#include "passes/kernel/sweeps/selections.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;

bool is_selection(const Item& item) {
  const auto* operation = std::get_if<Operation>(&item);
  return operation != nullptr && operation->kind == Operation::Kind::Select;
}

// The operations of one sweep. Its level is the number of sweeps that must run before it.
struct Plan {
  size_t component = 0;
  int level = 0;
  std::vector<Tiled> members;
  ir::Sweep sweep;
};

bool have_one_frame(const ir::Sweep& left, const ir::Sweep& right) {
  return left.batch == right.batch && left.rows == right.rows && left.columns == right.columns;
}

bool share_elements(const ir::Sweep& left, const ir::Sweep& right) {
  const std::vector<Expr> own = ir::subexpressions(ir::roots_of(left));
  return std::ranges::any_of(ir::subexpressions(ir::roots_of(right)), [&](Expr part) {
    return !part->is_index() && (part->dependence & ir::kRowOrColumn) == ir::kRowOrColumn &&
           std::ranges::binary_search(own, part->id, {}, &ir::Expression::id);
  });
}

class Planner {
 public:
  Planner(Block& block, Context& context, Tiling tiling)
      : block_(block),
        context_(context),
        tiling_(tiling),
        matrices_(block, context, tiling >= Tiling::Everywhere),
        definitions_(matrices_.definitions) {}

  void run(bool may_cut) {
    if (tiling_ == Tiling::Never) {
      for (const Definition& definition : definitions_) decline(definition);
    }
    do {
      do matrices_.classify();
      while (!tile_readers());
      plan();
    } while (!settle());
    if (!plans_.empty()) rewrite(may_cut);
  }

 private:
  size_t number_of(const Definition& definition) const {
    return static_cast<size_t>(&definition - definitions_.data());
  }

  std::vector<const Definition*> matrices_read_by(const Definition& definition) const {
    std::vector<const Definition*> operands;
    for (const Expr load : definition.operation->loads()) {
      const Definition* operand = matrices_.definition_of(load);
      if (operand != nullptr && operand->is_matrix()) operands.push_back(operand);
    }
    return operands;
  }

  void decline(const Definition& definition) {
    if (definition.is_whole) matrices_.store(definition.buffer());
    declined_.insert(&definition);
  }

  // A contraction may gain from tiles even if it stores its result.
  bool is_contraction(const Definition& definition) const {
    const Operation& operation = *definition.operation;
    const auto least = cost::sweep::kLeastWork.on(matrices_.device_of(definition));
    const int64_t shortest =
        matrices_.is_forced || definition.is_product ? 1 : cost::sweep::kLongestLoneSum + 1;
    return context_.program.estimate(reduced_length(operation)) >= shortest &&
           axes_of(operation).size() > 2 && !declined_.contains(&definition) &&
           (matrices_.is_forced ||
            matrices_.size_of(operation.domain) * 4 >= static_cast<double>(least));
  }

  // A matrix that some reader cannot take from a sweep has to be stored. Returns whether none had.
  bool tile_readers() {
    tiled_.clear();
    bool is_stable = true;
    for (const Definition& definition : std::views::reverse(definitions_)) {
      std::vector<const Definition*> operands = matrices_read_by(definition);
      if (definition.role == Definition::Role::Recomputed) continue;
      if (definition.role == Definition::Role::Source) {
        std::erase_if(operands, [](const Definition* operand) {
          return operand->role != Definition::Role::Source && !operand->reads_source;
        });
      } else if (!operands.empty() || definition.needs_sweep || is_contraction(definition)) {
        std::optional<Tiled> tiled = tile(definition, matrices_);
        const bool contracts =
            tiled && (tiled->axes.depth >= 0 || !operands.empty() || definition.needs_sweep);
        if (contracts) {
          tiled_.emplace(definition.item, std::move(*tiled));
          continue;
        }
        ensure(!definition.needs_sweep || !operands.empty() || !is_stable,
               "a product or selection fits some sweep");
      }
      for (const Definition* operand : operands) matrices_.store(operand->buffer());
      is_stable &= operands.empty();
    }
    return is_stable;
  }

  // A sink can read its `leader` while the sweep runs, but a source cannot.
  int level_of(const ir::Sweep& sweep, Expr leader = nullptr) {
    int level = 0;
    for (const Expr load : ir::loads_of(ir::roots_of(sweep))) {
      if (load != leader) level = std::max(level, levels_[load->buffer()]);
    }
    for (const ir::Sweep::Source& source : sweep.sources) {
      for (const Expr load : ir::loads_of({&source.term, 1}))
        level = std::max(level, levels_[load->buffer()]);
    }
    return level;
  }

  static bool join(Plan& plan, const Tiled& tiled) {
    plan.members.push_back(tiled);
    ir::Sweep sweep = merged(plan.members);
    if (!fits(sweep)) {
      plan.members.pop_back();
      return false;
    }
    plan.sweep = std::move(sweep);
    return true;
  }

  // Returns the level of the sweep that it goes to.
  int place(const Tiled& tiled, size_t component) {
    const int level = level_of(tiled.sweep);
    for (Plan& plan : plans_) {
      if (plan.component != component || !have_one_frame(plan.sweep, tiled.sweep)) continue;
      if (plan.level >= level) {
        if (plan.level == level && share_elements(plan.sweep, tiled.sweep) && join(plan, tiled))
          return level;
        continue;
      }
      // Pairs of floats cannot be rescaled.
      if (!context_.target(tiled.operation()).has_f64) continue;
      const auto follower = as_follower(tiled, plan.members, context_.expressions());
      if (!follower) continue;
      const ir::Sweep::Sink& leader = plan.sweep.sinks[follower->sweep.sinks[0].leader];
      if (level_of(follower->sweep, leader.outputs[0].destination) <= plan.level &&
          join(plan, *follower)) {
        return plan.level;
      }
    }
    plans_.push_back({component, level, {tiled}, tiled.sweep});
    return level;
  }

  void plan() {
    DisjointSets sets(definitions_.size());
    std::set<size_t> vanished;
    for (const Definition& definition : definitions_) {
      if (definition.is_matrix()) vanished.insert(definition.item);
      for (const Definition* operand : matrices_read_by(definition))
        sets.join(number_of(*operand), number_of(definition));
    }
    components_.clear();
    for (const Definition& definition : definitions_) {
      if (definition.is_matrix() || tiled_.contains(definition.item))
        components_[sets.find(number_of(definition))].insert(&definition);
    }
    plans_.clear();
    levels_.clear();
    kept_.clear();
    checks_level_ = 0;
    for (size_t i = 0; i < block_.items.size(); ++i) {
      if (const auto tiled = tiled_.find(i); tiled != tiled_.end()) {
        const Definition& definition = *tiled->second.definition;
        levels_[definition.buffer()] = place(tiled->second, sets.find(number_of(definition))) + 1;
      } else if (!vanished.contains(i)) {
        kept_.emplace(level_of(block_.items[i]), i);
      }
    }
  }

  // Also gives that level to what the item writes.
  int level_of(const Item& item) {
    std::vector<BufferId> reads, writes;
    int level = 0;
    const auto* operation = std::get_if<Operation>(&item);
    if (operation != nullptr) {
      for (const Expr load : operation->loads()) reads.push_back(load->buffer());
      if (operation->destination != nullptr) writes = {operation->destination->buffer()};
    } else {
      reads = std::get<Opaque>(item).reads;
      writes = std::get<Opaque>(item).writes;
      // Checks stay before the control flow that follows them.
      if (!std::get<Opaque>(item).bodies.empty()) level = checks_level_;
    }
    for (const auto* list : {&reads, &writes}) {
      for (const BufferId buffer : *list) level = std::max(level, levels_[buffer]);
    }
    for (const BufferId buffer : writes) levels_[buffer] = level;
    if (operation != nullptr && writes.empty()) checks_level_ = std::max(checks_level_, level);
    return level;
  }

  // Declines each component that would gain nothing. Returns whether there was none.
  bool settle() {
    bool is_settled = true;
    for (const auto& [component, own] : components_) {
      std::vector<const ir::Sweep*> sweeps;
      std::set<const Definition*> replaced = own;
      for (const Plan& plan : plans_) {
        if (plan.component != component) continue;
        sweeps.push_back(&plan.sweep);
        for (const Tiled& member : plan.members)
          replaced.insert(member.absorbed.begin(), member.absorbed.end());
      }
      const Definition& first = **own.begin();
      const auto dtype = tensor_core_dtype(sweeps, context_.target(*first.operation));
      for (Plan& plan : plans_) {
        if (plan.component == component) plan.sweep.tensor_cores = dtype;
      }
      if (matrices_.is_forced || (own.size() == 1 && first.needs_sweep && !first.is_matrix()) ||
          (!sweeps.empty() && prefers_sweeps(sweeps, replaced, matrices_))) {
        continue;
      }
      for (const Definition* definition : own) {
        // Without its neighbours, a contraction gets another chance by itself.
        if (own.size() == 1) decline(*definition);
        if (definition->is_matrix()) matrices_.store(definition->buffer());
      }
      is_settled = false;
    }
    return is_settled;
  }

  void rewrite(bool may_cut) {
    std::ranges::stable_sort(plans_, {}, &Plan::level);
    std::vector<Item> items;
    auto kept = kept_.begin();
    const auto keep_up_to = [&](int level) {
      for (; kept != kept_.end() && kept->first <= level; ++kept)
        items.push_back(block_.items[kept->second]);
    };
    for (Plan& plan : plans_) {
      keep_up_to(plan.level);
      const bool is_cut = tiling_ == Tiling::InSegments && !plan.sweep.only_stores();
      const Target& target = context_.target(plan.members[0].operation());
      if (may_cut) plan.sweep.segments = is_cut ? 3 : segments_for(plan.sweep, target, matrices_);
      emit_sweep(plan.sweep, plan.members, context_, items);
    }
    keep_up_to(INT32_MAX);
    block_.items = std::move(items);
  }

  Block& block_;
  Context& context_;
  const Tiling tiling_;
  Matrices matrices_;
  const std::vector<Definition>& definitions_;
  std::set<const Definition*> declined_;

  std::map<size_t, Tiled> tiled_;  // By item.
  std::map<size_t, std::set<const Definition*>> components_;
  std::vector<Plan> plans_;
  std::unordered_map<BufferId, int> levels_;  // The number of sweeps that each needs.
  std::set<std::pair<int, size_t>> kept_;     // The level and position of each other item.
  int checks_level_ = 0;
};

// Of those that sweeps now compute for themselves.
void drop_unread(Block& block, const Context& context) {
  std::set<BufferId> read;
  std::vector<Item> items;
  for (Item& item : std::views::reverse(block.items)) {
    if (const auto* operation = std::get_if<Operation>(&item)) {
      if (operation->kind == Operation::Kind::Map && !operation->value->depends_on(ir::kCanFail) &&
          !operation->destination->depends_on(ir::kCanFail) &&
          !context.escapes[operation->destination->buffer()] &&
          !read.contains(operation->destination->buffer())) {
        continue;
      }
      for (const Expr load : operation->loads()) read.insert(load->buffer());
      if (operation->overwrites) read.insert(operation->destination->buffer());
    } else {
      read.insert(std::get<Opaque>(item).reads.begin(), std::get<Opaque>(item).reads.end());
    }
    items.push_back(std::move(item));
  }
  std::ranges::reverse(items);
  block.items = std::move(items);
}

bool has_candidate(const Block& block, Context& context, Tiling tiling) {
  return std::ranges::any_of(block.items, [&](const Item& item) {
    const auto* operation = std::get_if<Operation>(&item);
    if (operation == nullptr) return std::get<Opaque>(item).product.has_value();
    const Device device = context.target(*operation).device;
    return is_selection(item) || tiling >= Tiling::Everywhere ||
           (operation->kind == Operation::Kind::Reduce && operation->domain.size() > 1 &&
            context.size(operation->domain) >= cost::sweep::kSmallestMatrix.on(device));
  });
}

}  // namespace

void make_sweeps(Block& block, Context& context, Tiling tiling) {
  if (!has_candidate(block, context, tiling)) return;
  for (Item& item : std::exchange(block.items, {})) {
    if (is_selection(item)) {
      fold_lone_selection(std::get<Operation>(item), context, block.items);
    } else {
      block.items.push_back(std::move(item));
    }
  }
  // A selection in segments leaves a shorter one, which is not cut again.
  bool may_cut = true;
  do {
    Planner(block, context, may_cut ? tiling : Tiling::Never).run(may_cut);
    may_cut = false;
  } while (std::ranges::any_of(block.items, is_selection));
  drop_unread(block, context);
}

}  // namespace kiln::passes
