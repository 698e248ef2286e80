#include "passes/kernel/layout.h"

#include <algorithm>
#include <numeric>

#include "ir/kernel/cost.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using StatementKind = ir::Statement::Kind;

Extent extent_of(const Operation& operation, std::span<const int> axes, Context& context) {
  return context.program.symbols.product(shape_of(operation, axes));
}

// Whether the axes are contiguous in every access, so that one variable walks them with no
// division.
bool are_contiguous(const Operation& operation, std::span<const int> axes, Context& context) {
  if (axes.size() < 2) return true;
  ir::Expressions& expressions = context.expressions();
  const Expr column = expressions.variable(ir::kColumn, extent_of(operation, axes, context));
  ir::Rewriter rewriter(expressions, [&](Expr load) {
    const Shape& shape = context.program.buffers[load->buffer()].shape;
    return context.program.load(load->buffer(), {expressions.flatten(load->operands, shape)});
  });
  set_group(rewriter, operation, axes, column, context);
  std::vector<Expr> roots = {rewriter(operation.value)};
  if (operation.destination != nullptr) roots.push_back(rewriter(operation.destination));
  return std::ranges::none_of(ir::subexpressions(roots), [](Expr part) {
    const bool divides = part->kind == ir::Expression::Kind::Quotient ||
                         part->kind == ir::Expression::Kind::Remainder;
    return divides && part->operands[0]->depends_on(ir::bit(ir::kColumn));
  });
}

// All of the axes if they are contiguous; otherwise those before the longest contiguous run.
Axes leading_axes(const Operation& operation, const Axes& axes, Context& context) {
  size_t first = 0;
  while (!are_contiguous(operation, std::span(axes).subspan(first), context)) ++first;
  return first == 0 ? axes : Axes(axes.begin(), axes.begin() + static_cast<int>(first));
}

// Whether a GPU's threads should share each row of a cumulative op.
bool runs_along_columns(const Operation& operation, Context& context) {
  if (operation.kind != Operation::Kind::Cumulative || context.target(operation).device.is_host())
    return false;
  const int last = axes_of(operation).back();
  return is_reduced(operation, last) &&
         context.program.estimate(operation.domain[last]) > cost::kShortLoop;
}

// The row axes are all kept, or all reduced.
Layout with_row_axes(const Operation& operation, const Axes& row_axes, Context& context) {
  Layout layout{.row_axes = row_axes, .rows = extent_of(operation, row_axes, context)};
  std::vector<Expr> index;
  for (const int axis : row_axes) {
    index.push_back(context.expressions().variable(axis, operation.domain[axis]));
  }
  layout.row = context.expressions().flatten(index, shape_of(operation, row_axes));
  Axes rest = axes_of(operation);
  std::erase_if(rest, [&](int axis) { return std::ranges::count(row_axes, axis) > 0; });
  layout.column_axes = only(operation, rest, false);
  layout.serial_axes = only(operation, rest, true);
  if (operation.kind == Operation::Kind::Reduce) {
    if (layout.column_axes.empty()) {
      std::swap(layout.column_axes, layout.serial_axes);
      layout.kind = StatementKind::RowTotal;
    }
    if (!row_axes.empty() && is_reduced(operation, row_axes[0])) layout.kind = StatementKind::Total;
  }
  layout.runs = layout.column_axes.empty() && runs_along_columns(operation, context);
  if (layout.runs) std::swap(layout.column_axes, layout.serial_axes);
  layout.columns = extent_of(operation, layout.column_axes, context);
  layout.serial = extent_of(operation, layout.serial_axes, context);
  if (operation.kind == Operation::Kind::Cumulative && !layout.runs)
    layout.kind = StatementKind::Running;
  if (operation.kind == Operation::Kind::Check) layout.kind = StatementKind::Evaluate;
  if (operation.kind == Operation::Kind::Scatter) {
    const bool is_private =
        is_in_row(context.program, operation.destination, layout.row, layout.rows) &&
        segment_length(layout, operation, context) == 0;
    layout.kind = is_private ? StatementKind::RowScatter : StatementKind::Scatter;
  }
  // A total for each column keeps an accumulator for each, so its rows stay whole.
  layout.may_cut = layout.kind != StatementKind::Total || operation.destination->dependence == 0;
  return layout;
}

bool fits_as_total(const Operation& operation, Context& context) {
  const Extent kept = extent_of(operation, only(operation, axes_of(operation), false), context);
  return kept.is_static() && kept.factor <= widest_total(context.target(operation));
}

Layout natural_reduction(const Operation& operation, Context& context) {
  const Axes axes = axes_of(operation);
  const Axes kept = only(operation, axes, false);
  const Axes reduced = only(operation, axes, true);
  if (kept.empty())
    return with_row_axes(operation, leading_axes(operation, axes, context), context);
  if (is_reduced(operation, axes.back())) return with_row_axes(operation, kept, context);
  const int64_t outputs = context.program.estimate(extent_of(operation, kept, context));
  const int64_t terms = context.program.estimate(extent_of(operation, reduced, context));
  const bool leads = reduced.back() < kept.front();
  const int64_t many = cost::kFewestRowsOfColumnTotal.on(context.target(operation).device);
  if (fits_as_total(operation, context) && terms >= many && (leads || terms >= outputs)) {
    return with_row_axes(operation, reduced, context);
  }
  // Each output takes a serial loop, so the last kept axis has to stay a column.
  Axes rows = leading_axes(operation, kept, context);
  Layout layout = with_row_axes(operation, rows, context);
  if (layout.kind == StatementKind::RowTotal) {
    layout.kind = StatementKind::Store;
    std::swap(layout.column_axes, layout.serial_axes);
    std::swap(layout.columns, layout.serial);
  }
  return layout;
}

}  // namespace

Layout natural_layout(const Operation& operation, Context& context) {
  if (operation.kind == Operation::Kind::Reduce) return natural_reduction(operation, context);
  const Axes axes = only(operation, axes_of(operation), false);
  if (runs_along_columns(operation, context)) return with_row_axes(operation, axes, context);
  if (operation.kind == Operation::Kind::Scatter) {
    for (Axes batch = axes; !batch.empty(); batch.pop_back()) {
      Layout layout = with_row_axes(operation, batch, context);
      if (layout.kind == StatementKind::RowScatter) return layout;
    }
  }
  return with_row_axes(operation, leading_axes(operation, axes, context), context);
}

std::optional<Layout> layout_with_rows(const Operation& operation, Extent rows, Context& context) {
  const Axes axes = axes_of(operation);
  Axes prefix;
  while (extent_of(operation, prefix, context) != rows) {
    if (prefix.size() == axes.size()) return std::nullopt;
    prefix.push_back(axes[prefix.size()]);
  }
  const size_t reduced = only(operation, prefix, true).size();
  if (reduced > 0 && (reduced < prefix.size() || operation.kind != Operation::Kind::Reduce ||
                      !fits_as_total(operation, context))) {
    return std::nullopt;
  }
  Layout layout = with_row_axes(operation, prefix, context);
  if (runs_along_columns(operation, context) && !layout.runs) return std::nullopt;
  if (context.program.estimate(layout.serial) > cost::kShortLoop &&
      operation.kind == Operation::Kind::Reduce) {
    // A long serial loop must not be the one that is contiguous in memory, nor hold most of the
    // work.
    const bool is_starved = context.program.estimate(layout.serial) >
                            cost::kMostTripsPerResult * context.program.estimate(rows) *
                                context.program.estimate(layout.columns);
    if (is_reduced(operation, axes.back()) || is_starved) return std::nullopt;
  }
  if (context.program.estimate(layout.columns) > cost::kShortLoop &&
      layout.kind != StatementKind::RowTotal &&
      !are_contiguous(operation, layout.column_axes, context)) {
    return std::nullopt;
  }
  return layout;
}

Layout nested_layout(const Operation& operation, const Axes& row_axes, Extent rows,
                     Context& context) {
  Layout layout = with_row_axes(operation, row_axes, context);
  if (layout.kind == StatementKind::Scatter) layout.kind = StatementKind::RowScatter;
  layout.rows = rows;
  layout.may_cut = false;
  return layout;
}

int64_t segment_length(const Layout& layout, const Operation& operation, const Context& context) {
  const Target& target = context.target(operation);
  const bool on_host = target.device.is_host();
  const bool is_slow = !on_host &&
                       context.program.estimate(layout.serial) >= cost::gpu::kSlowColumnTrips &&
                       layout.kind == StatementKind::Store &&
                       context.program.estimate(layout.rows) < target.multiprocessors;
  const int64_t enough_rows =
      on_host ? cost::cpu::kRowsToFill : cost::gpu::kRowsToFill * target.multiprocessors;
  const int64_t segment =
      is_slow ? cost::gpu::kSlowSegmentLength : cost::kSegmentLength.on(target.device);
  const bool starves = context.program.estimate(layout.rows) < enough_rows &&
                       context.program.estimate(layout.columns) > 2 * segment;
  return layout.may_cut && starves ? segment : 0;
}

int64_t widest_total(const Target& target) {
  return target.device.is_host() ? cost::cpu::kWidestTotal
                                 : cost::gpu::kTotalColumnsPerThread * target.max_block;
}

void set_group(ir::Rewriter& rewriter, const Operation& operation, std::span<const int> axes,
               Expr position, Context& context) {
  const auto index = context.expressions().unflatten(position, shape_of(operation, axes));
  for (size_t i = 0; i < axes.size(); ++i) rewriter.set(axes[i], index[i]);
}

std::optional<size_t> row_rank(ir::Program& program, ir::BufferId buffer, Extent rows) {
  const Shape& shape = program.buffers[buffer].shape;
  Extent leading = 1;
  for (size_t rank = 0;; ++rank) {
    if (leading == rows) return rank;
    if (rank == shape.size()) return std::nullopt;
    leading = program.symbols.multiply(leading, shape[rank]);
  }
}

bool is_in_row(ir::Program& program, Expr access, Expr row, Extent rows) {
  if (rows == 1) return true;
  const std::optional<size_t> rank = row_rank(program, access->buffer(), rows);
  return rank && row == program.expressions->flatten(std::span(access->operands).first(*rank),
                                                     program.buffers[access->buffer()].shape);
}

}  // namespace kiln::passes
