#include "passes/kernel/rows.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "ir/kernel/cost.h"
#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using StatementKind = ir::Statement::Kind;

class RowChooser {
 public:
  RowChooser(std::vector<Operation*> operations, Context& context)
      : operations_(std::move(operations)), context_(context), layouts_(operations_.size()) {
    for (size_t i = 0; i < operations_.size(); ++i) {
      accesses_.push_back(operations_[i]->loads());
      if (operations_[i]->destination != nullptr)
        accesses_[i].push_back(operations_[i]->destination);
      for (const Expr access : accesses_[i]) users_[access->buffer()].emplace_back(i, access);
    }
  }

  // The most constrained operations choose first, and offer their row count to those that share a
  // buffer with them.
  std::vector<std::optional<Layout>> choose(bool agree) {
    std::vector<std::tuple<int, int64_t, size_t>> order;
    for (size_t i = 0; i < operations_.size(); ++i) {
      natural_.push_back(natural_layout(*operations_[i], context_));
      order.emplace_back(rank_of(natural_[i]), -context_.size(operations_[i]->domain), i);
    }
    std::ranges::sort(order);
    for (const auto& [rank, size, seed] : order) {
      if (layouts_[seed]) continue;
      layouts_[seed] = natural_[seed];
      if (agree && (natural_[seed].rows != 1 || natural_[seed].runs))
        spread(seed, natural_[seed].rows);
    }
    return std::move(layouts_);
  }

 private:
  int rank_of(const Layout& layout) const {
    if (layout.runs) return 0;
    if (layout.kind == StatementKind::RowTotal || layout.kind == StatementKind::RowScatter) {
      // A short reduction can as well be a serial loop inside its neighbours' longer rows.
      return layout.row_axes.size() > 1 &&
                     context_.program.estimate(layout.columns) <= cost::kShortLoop
                 ? 1
                 : 0;
    }
    if (layout.column_axes.empty()) return 4;
    return layout.kind == StatementKind::Total ? 2 : 3;
  }

  bool would_starve(size_t user, size_t seed, Extent rows) {
    const Target& target = context_.target(*operations_[user]);
    const int64_t size = context_.size(operations_[user]->domain);
    return !target.device.is_host() && context_.program.estimate(rows) < target.multiprocessors &&
           size / context_.program.estimate(rows) > cost::gpu::kTinyKernel &&
           size / cost::gpu::kMostGrowthOfFewRows > context_.size(operations_[seed]->domain);
  }

  // Whether it also reads a reduction of that buffer which cannot have such rows, as a softmax of
  // a product's result does. It then belongs in the kernel of that reduction.
  bool awaits_other_rows(size_t user, BufferId buffer, Extent rows) {
    return std::ranges::any_of(accesses_[user], [&](Expr access) {
      const size_t writer = users_[access->buffer()].front().first;
      const Operation& total = *operations_[writer];
      return writer != user && !layouts_[writer] && total.kind == Operation::Kind::Reduce &&
             total.destination->buffer() == access->buffer() &&
             std::ranges::count(accesses_[writer], buffer, &ir::Expression::buffer) > 0 &&
             natural_[writer].kind == StatementKind::RowTotal && natural_[writer].rows != 1 &&
             !layout_with_rows(total, rows, context_);
    });
  }

  void spread(size_t seed, Extent rows) {
    std::vector<std::pair<size_t, Layout>> frontier = {{seed, *layouts_[seed]}};
    while (!frontier.empty()) {
      const auto [from, layout] = frontier.back();
      frontier.pop_back();
      for (const Expr access : accesses_[from]) {
        if (!is_in_row(context_.program, access, layout.row, rows)) continue;
        if (!visited_.emplace(access->buffer(), rows).second) continue;
        for (const auto& [user, other] : users_[access->buffer()]) {
          if (layouts_[user] || would_starve(user, seed, rows) ||
              awaits_other_rows(user, access->buffer(), rows)) {
            continue;
          }
          const std::optional<Layout> offered =
              layout_with_rows(*operations_[user], rows, context_);
          if (!offered || !is_in_row(context_.program, other, offered->row, rows)) continue;
          // All that one row has is in it, so only the columns show what goes with it.
          if (rows == 1 && (offered->columns != layout.columns || offered->serial != 1 ||
                            offered->kind == StatementKind::RowScatter)) {
            continue;
          }
          layouts_[user] = offered;
          frontier.emplace_back(user, *offered);
        }
      }
    }
  }

  std::vector<Operation*> operations_;
  Context& context_;
  std::vector<Layout> natural_;
  std::vector<std::optional<Layout>> layouts_;
  std::vector<std::vector<Expr>> accesses_;
  std::unordered_map<BufferId, std::vector<std::pair<size_t, Expr>>> users_;
  std::set<std::pair<BufferId, Extent>> visited_;
};

// A total over a segmented row leaves a partial result for each segment. Returns the operation that
// combines them.
Operation combine_segments(const Operation& total, const Layout& layout, RowOperation& bound,
                           Context& context) {
  ir::Expressions& expressions = context.expressions();
  const BufferId partial = context.temporary(total.value->dtype, {bound.rows}, total.device_index);
  bound.statement.destination =
      context.program.load(partial, {expressions.variable(ir::kRow, bound.rows)});
  const Extent segments = context.program.symbols.divide_up(bound.cut_from, bound.columns);
  Operation join = total;
  join.domain = {layout.rows, segments};
  join.reduced = ir::bit(1);
  const std::vector<Expr> axes = expressions.axes(join.domain);
  const Expr ordinal =
      expressions.flatten(std::vector{axes[1], axes[0]}, Shape{segments, layout.rows});
  join.value = context.program.load(partial, {ordinal});
  ir::Rewriter rewriter(expressions);
  set_group(rewriter, total, layout.row_axes, axes[0], context);
  join.destination = rewriter(total.destination);
  return join;
}

// Adds what finds the reduction over all that comes before each segment of a running one. Returns
// that, for the segment that is the row.
Expr start_segments(const Operation& running, const Layout& layout, Context& context,
                    std::vector<RowItem>& items) {
  ir::Expressions& e = context.expressions();
  Layout as_total = layout;
  as_total.runs = false;
  as_total.kind = StatementKind::RowTotal;
  RowOperation totals = bind(running, as_total, context);
  Operation starts = combine_segments(running, as_total, totals, context);
  items.emplace_back(totals);

  const std::vector<Expr> axes = e.axes(starts.domain);
  const Expr earlier =
      e.scale(e.minimum(e.add(e.number(1), e.scale(axes[1], -1)), e.number(0)), -1);
  const DType dtype = running.value->dtype;
  starts.value = e.if_below(axes[1], 1, e.identity(running.reduction, dtype),
                            ir::Rewriter(e).set(1, earlier)(starts.value));
  const BufferId buffer = context.temporary(dtype, starts.domain, running.device_index);
  starts.destination = context.program.load(buffer, axes);
  Layout whole_rows = natural_layout(starts, context);
  whole_rows.may_cut = false;
  items.emplace_back(bind(starts, whole_rows, context));
  const Expr ordinal = e.variable(ir::kRow, totals.rows), rows = e.size(layout.rows);
  return context.program.load(buffer, {e.remainder(ordinal, rows), e.quotient(ordinal, rows)});
}

// Drops the fill before a shared scatter that starts from the identity. The scheduler
// initialises such a buffer itself.
void drop_fills(std::vector<RowItem>& items, Context& context) {
  std::unordered_map<BufferId, size_t> first_writer;
  std::vector<bool> dropped(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    auto* operation = std::get_if<RowOperation>(&items[i]);
    if (operation == nullptr || operation->statement.destination == nullptr) continue;
    ir::Statement& statement = operation->statement;
    const size_t first = first_writer.try_emplace(statement.destination->buffer(), i).first->second;
    if (statement.kind != StatementKind::Scatter || first == i) continue;
    const Expr identity =
        context.expressions().identity(statement.reduction, statement.value->dtype);
    statement.fresh = std::get<RowOperation>(items[first]).statement.value == identity;
    dropped[first] = statement.fresh;
  }
  std::vector<RowItem> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!dropped[i]) kept.push_back(std::move(items[i]));
  }
  items = std::move(kept);
}

}  // namespace

RowOperation bind(const Operation& operation, const Layout& layout, Context& context) {
  ir::Expressions& expressions = context.expressions();
  RowOperation bound{.device_index = operation.device_index,
                     .rows = layout.rows,
                     .columns = layout.columns,
                     .count = expressions.size(layout.columns),
                     .overwrites = operation.overwrites};
  Expr row = expressions.variable(ir::kRow, bound.rows);
  Expr column = expressions.variable(ir::kColumn, bound.columns);
  if (const int64_t segment = segment_length(layout, operation, context); segment > 0) {
    Symbols& symbols = context.program.symbols;
    const Extent segments = symbols.divide_up(layout.columns, segment);
    bound.cut_from = layout.columns;
    bound.rows = symbols.multiply(layout.rows, segments);
    bound.columns = segment;
    const Expr ordinal = expressions.variable(ir::kRow, bound.rows);
    // Segments are ordered with the row changing fastest, so data that all rows read stays cached.
    const Expr start =
        expressions.scale(expressions.quotient(ordinal, expressions.size(layout.rows)), segment);
    row = expressions.remainder(ordinal, expressions.size(layout.rows));
    column = expressions.add(start, expressions.variable(ir::kColumn, segment));
    bound.count = expressions.minimum(expressions.number(segment),
                                      expressions.add(bound.count, expressions.scale(start, -1)));
  }
  ir::Rewriter rewriter(expressions);
  set_group(rewriter, operation, layout.row_axes, row, context);
  set_group(rewriter, operation, layout.column_axes, column, context);
  set_group(rewriter, operation, layout.serial_axes,
            expressions.variable(ir::kSerial, layout.serial), context);
  bound.statement = {
      .kind = layout.kind,
      .destination = operation.destination == nullptr ? nullptr : rewriter(operation.destination),
      .value = rewriter(operation.value),
      .reduction = operation.reduction,
      .fresh = false};
  if (layout.kind == StatementKind::Running) {
    bound.statement.serial = layout.serial;
  } else if (layout.runs) {
    bound.statement.value = expressions.running(operation.reduction, bound.statement.value);
  } else {
    bound.statement.value =
        expressions.fold(operation.reduction, layout.serial, bound.statement.value);
  }
  return bound;
}

std::vector<RowItem> assign_rows(Block block, Context& context, bool agree) {
  std::vector<Operation*> operations;
  for (Item& item : block.items) {
    if (auto* operation = std::get_if<Operation>(&item)) operations.push_back(operation);
  }
  const auto layouts = RowChooser(operations, context).choose(agree);
  auto next = layouts.begin();
  std::vector<RowItem> items;
  for (Item& item : block.items) {
    if (auto* opaque = std::get_if<Opaque>(&item)) {
      items.emplace_back(std::move(*opaque));
      continue;
    }
    const auto& operation = std::get<Operation>(item);
    const Layout layout = next++->value();
    RowOperation bound = bind(operation, layout, context);
    if (bound.cut_from != 0 && layout.runs) {
      bound.statement.value = context.expressions().combine(
          operation.reduction, start_segments(operation, layout, context, items),
          bound.statement.value);
    }
    if (bound.cut_from == 0 || layout.kind != StatementKind::RowTotal) {
      items.emplace_back(bound);
      continue;
    }
    const Operation join = combine_segments(operation, layout, bound, context);
    Layout whole_rows = natural_layout(join, context);
    whole_rows.may_cut = false;
    items.emplace_back(bound);
    items.emplace_back(bind(join, whole_rows, context));
  }
  drop_fills(items, context);
  return items;
}

}  // namespace kiln::passes
