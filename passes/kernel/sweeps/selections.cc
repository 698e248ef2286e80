#include "passes/kernel/sweeps/selections.h"

#include "ir/kernel/sweep_cost.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using ir::Function;

Extent kept_by(const Operation& selection, const Context& context) {
  return context.program.buffers[selection.destination->buffer()].shape.back();
}

// Adds selections from the segments of each row, and returns the one from what those give.
// What lies past the end of a row ranks last, and comes last, so it is never among the best.
Operation fold_selection(const Operation& selection, int64_t length, Context& context,
                         std::vector<Item>& items) {
  ir::Expressions& e = context.expressions();
  const Extent whole = selection.domain.back();
  const Extent segments = context.program.symbols.divide_up(whole, length);
  const Candidates candidates(selection, segments, context);
  Operation first = selection;
  first.domain.back() = segments;
  first.domain.emplace_back(length);
  first.reduced <<= 1;
  std::vector<Expr> index = e.axes(first.domain);
  const Expr position = e.flatten(std::span(index).last(2), Shape{segments, length});
  index.pop_back();
  index.back() = e.minimum(position, e.add(e.size(whole), e.number(-1)));
  ir::Rewriter rewriter(e);
  rewriter.set_axes(index);
  const Expr is_inside =
      e.apply(Function::Less, DType::Bool, {e.from_index(position), e.from_index(e.size(whole))});
  const DType dtype = selection.value->dtype;
  first.value =
      e.apply(Function::Where, dtype,
              {is_inside, rewriter(selection.value), ir::worst_of(e, selection.reduction, dtype)});
  const int rank = static_cast<int>(first.domain.size());
  ir::Rewriter ranked(e);
  ranked.set(rank - 1, e.variable(rank, kept_by(selection, context)));
  first.label = nullptr;
  first.destination = ranked(candidates.values);
  items.emplace_back(first);
  if (selection.label != nullptr) {
    first.label = rewriter(selection.label);
    first.destination = ranked(candidates.labels);
    items.emplace_back(first);
  }
  return candidates.second;
}

}  // namespace

Candidates::Candidates(const Operation& selection, Extent segments, Context& context)
    : second(selection) {
  ir::Expressions& e = context.expressions();
  const Extent kept = kept_by(selection, context);
  Shape shape(selection.domain.begin(), selection.domain.end() - 1);
  shape.insert(shape.end(), {segments, kept});
  second.domain.back() = context.program.symbols.multiply(segments, kept);
  std::vector<Expr> index = e.axes(second.domain);
  const std::vector<Expr> within = e.unflatten(index.back(), Shape{segments, kept});
  index.back() = within[0];
  index.push_back(within[1]);
  const auto hold = [&](Expr& value) {
    const ir::BufferId buffer = context.temporary(value->dtype, shape, selection.device_index);
    value = context.program.load(buffer, index);
    return context.program.load(buffer, e.axes(shape));
  };
  values = hold(second.value);
  if (second.label != nullptr) labels = hold(second.label);
}

// A tile has many rows, and one thread or lane keeps the list of each.
void fold_lone_selection(Operation selection, Context& context, std::vector<Item>& items) {
  using namespace cost::sweep;
  const Shape rows(selection.domain.begin(), selection.domain.end() - 1);
  const bool is_lone = 2 * context.size(rows) < kTileReuse.on(context.target(selection).device);
  // A length that only a call knows is folded twice, which serves for any.
  for (int folds = 0;
       is_lone && folds < 2 && context.program.estimate(selection.domain.back()) >= 2 * kFoldedRow;
       ++folds) {
    selection = fold_selection(selection, kFoldedRow, context, items);
  }
  items.emplace_back(std::move(selection));
}

}  // namespace kiln::passes
