#include "passes/kernel/short_axes.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/kernel/cost.h"
#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using Kind = Operation::Kind;
using namespace cost::gpu;

// The one long axis of a shape, if the others have at most `most` positions.
std::optional<int> long_axis(const Shape& shape, int64_t most, Context& context) {
  if (shape.empty() || !std::ranges::all_of(shape, &Extent::is_static)) return std::nullopt;
  const auto longest = std::ranges::max_element(shape, {}, &Extent::factor);
  if (longest->factor < kShortestTallAxis) return std::nullopt;
  const int64_t others = context.size(shape) / longest->factor;
  return others > 0 && others <= most ? std::optional<int>(longest - shape.begin()) : std::nullopt;
}

template <typename T>
std::vector<T> without(std::vector<T> items, int position) {
  items.erase(items.begin() + position);
  return items;
}

class Unroller {
 public:
  Unroller(Block& block, Context& context)
      : block_(block), context_(context), expressions_(context.expressions()) {}

  void run() {
    choose_buffers();
    for (Item& item : block_.items) {
      const auto* operation = std::get_if<Operation>(&item);
      const std::optional<int> axis = operation ? tall_axis(*operation) : std::nullopt;
      if (axis && gains(*operation, *axis)) {
        unroll(*operation, *axis);
      } else {
        items_.push_back(std::move(item));
      }
    }
    block_.items = std::move(items_);
  }

 private:
  struct Split {
    int axis = 0;                       // The long one.
    std::map<int64_t, BufferId> parts;  // By position on the others, as written so far.
  };

  static Axes short_axes(const Operation& operation, int axis, bool reduced) {
    Axes axes = only(operation, axes_of(operation), reduced);
    std::erase(axes, axis);
    return axes;
  }

  int64_t positions(const Operation& operation, const Axes& axes) {
    return context_.size(shape_of(operation, axes));
  }

  const Shape& shape_of_buffer(Expr access) const {
    return context_.program.buffers[access->buffer()].shape;
  }

  // Of an operation that can be unrolled.
  std::optional<int> tall_axis(const Operation& operation) {
    const std::optional<int> axis = long_axis(operation.domain, kMostShortTerms, context_);
    if (!axis || operation.kind == Kind::Cumulative || operation.kind == Kind::Select)
      return std::nullopt;
    const int64_t kept = positions(operation, short_axes(operation, *axis, false));
    const int64_t copies = context_.size(without(operation.domain, *axis));
    const int64_t nodes = std::ssize(ir::subexpressions({&operation.value, 1}));
    const bool keeps_order = operation.kind != Kind::Scatter || copies == 1 ||
                             operation.reduction != ir::Reduction::Assign;
    const bool fits = kept <= kMostShortPositions && nodes * copies <= kMostUnrolledNodes;
    return fits && keeps_order ? axis : std::nullopt;
  }

  // Whether it writes each position of the buffer's long axis from the same of its own.
  bool writes_in_step(const Operation& operation, int axis, int buffer_axis) {
    const Extent length = operation.domain[axis];
    const std::vector<Expr>& index = operation.destination->operands;
    const auto varies = [&](Expr entry) {
      const auto is_symbol = [](Expr part) { return part->kind == ir::Expression::Kind::Symbol; };
      return entry->depends_on(ir::bit(axis) | ir::kIndirect) ||
             std::ranges::any_of(ir::subexpressions({&entry, 1}), is_symbol);
    };
    return shape_of_buffer(operation.destination)[buffer_axis] == length &&
           index[buffer_axis] == expressions_.variable(axis, length) &&
           (operation.overwrites || std::ranges::none_of(without(index, buffer_axis), varies));
  }

  void choose_buffers() {
    std::set<BufferId> whole;
    for (const Item& item : block_.items) {
      const auto* operation = std::get_if<Operation>(&item);
      if (operation == nullptr) continue;
      const std::optional<int> axis = tall_axis(*operation);
      for (const Expr load : operation->loads()) {
        if (!axis) whole.insert(load->buffer());
      }
      const Expr destination = operation->destination;
      if (destination == nullptr) continue;
      const Shape shape = shape_of_buffer(destination);
      const std::optional<int> own = long_axis(shape, kMostShortPositions, context_);
      if (axis && own && context_.size(without(shape, *own)) > 1 &&
          !context_.escapes[destination->buffer()] && writes_in_step(*operation, *axis, *own)) {
        splits_[destination->buffer()].axis = *own;
      } else {
        whole.insert(destination->buffer());
      }
    }
    for (const BufferId buffer : whole) splits_.erase(buffer);
  }

  // Threads that add to the same few elements would otherwise take turns.
  bool scatters_to_few(const Operation& operation) {
    if (operation.kind != Kind::Scatter || operation.reduction == ir::Reduction::Assign)
      return false;
    const Extent size = context_.program.elements(operation.destination->buffer());
    return size.is_static() && size.factor > 0 && size.factor <= kMostShortPositions;
  }

  bool gains(const Operation& operation, int axis) {
    const auto is_split = [&](Expr access) { return access && splits_.contains(access->buffer()); };
    return is_split(operation.destination) || std::ranges::any_of(operation.loads(), is_split) ||
           (is_reduced(operation, axis) && axes_of(operation).size() > 1) ||
           scatters_to_few(operation);
  }

  Expr position_of(Expr access, const Split& split) {
    return expressions_.flatten(without(access->operands, split.axis),
                                without(shape_of_buffer(access), split.axis));
  }

  Expr from_parts(Expr load) {
    const auto found = splits_.find(load->buffer());
    if (found == splits_.end()) return load;
    const Split& split = found->second;
    const Expr position = position_of(load, split);
    const auto part = [&](int64_t i) {
      return context_.program.load(split.parts.at(i), {load->operands[split.axis]});
    };
    const int64_t first = std::max<int64_t>(position->low, 0);
    int64_t last = std::min(position->high, split.parts.rbegin()->first);
    Expr value = part(last);
    for (; last > first; --last)
      value = expressions_.if_below(position, last, part(last - 1), value);
    return expressions_.guarded(value, load->operands);
  }

  Expr if_at(Expr position, int64_t number, Expr value, Expr otherwise) {
    return expressions_.if_below(position, number, otherwise,
                                 expressions_.if_below(position, number + 1, value, otherwise));
  }

  // With the long axis alone, at one position of the kept short ones.
  Operation slice(const Operation& operation, int axis, int64_t position) {
    const Axes reduced = short_axes(operation, axis, true);
    const auto at = [&](int64_t term, Expr expression) {
      ir::Rewriter rewriter(expressions_);
      set_group(rewriter, operation, short_axes(operation, axis, false),
                expressions_.number(position), context_);
      set_group(rewriter, operation, reduced, expressions_.number(term), context_);
      return rewriter.set(axis, expressions_.variable(0, operation.domain[axis]))(expression);
    };
    ir::Rewriter reader(expressions_, [&](Expr load) { return from_parts(load); });
    Operation result = operation;
    result.domain = {operation.domain[axis]};
    result.reduced = is_reduced(operation, axis) ? ir::bit(0) : 0;
    result.value = reader(at(0, operation.value));
    for (int64_t term = 1; term < positions(operation, reduced); ++term) {
      result.value = expressions_.combine(operation.reduction, result.value,
                                          reader(at(term, operation.value)));
    }
    if (operation.kind == Kind::Reduce && result.reduced == 0) {
      result.kind = Kind::Map;
      result.reduction = ir::Reduction::Assign;
    }
    if (operation.destination != nullptr) {
      std::vector<Expr> index = operation.destination->operands;
      for (Expr& entry : index) entry = reader(at(0, entry));
      result.destination = context_.program.load(operation.destination->buffer(), index);
    }
    return result;
  }

  // A part is never written twice: an update makes a new one.
  void write_parts(const Operation& operation, Split& split) {
    const Expr position = position_of(operation.destination, split);
    const Expr column = operation.destination->operands[split.axis];
    const int64_t count =
        context_.size(without(shape_of_buffer(operation.destination), split.axis));
    for (int64_t i = std::max<int64_t>(position->low, 0); i <= std::min(position->high, count - 1);
         ++i) {
      Expr value = operation.value;
      if (operation.overwrites) {
        const Expr old = context_.program.load(split.parts.at(i), {column});
        if (operation.reduction != ir::Reduction::Assign)
          value = expressions_.combine(operation.reduction, old, value);
        if (!position->is_number()) value = if_at(position, i, value, old);
      }
      split.parts[i] = context_.temporary(value->dtype, operation.domain, operation.device_index);
      items_.emplace_back(
          Operation{.device_index = operation.device_index,
                    .domain = operation.domain,
                    .destination = context_.program.load(split.parts[i], {column}),
                    .value = expressions_.guarded(value, operation.destination->operands)});
    }
  }

  // A row's total is a scalar of its own.
  void store_total(Operation total, Expr destination) {
    total.kind = Kind::Reduce;
    total.reduced = ir::bit(0);
    total.overwrites = false;
    total.destination =
        context_.program.load(context_.temporary(total.value->dtype, {}, total.device_index), {});
    const Operation store{
        .device_index = total.device_index, .destination = destination, .value = total.destination};
    items_.insert(items_.end(), {std::move(total), store});
  }

  void scatter_by_totals(Operation scatter) {
    const Shape shape = shape_of_buffer(scatter.destination);
    const Expr position = expressions_.flatten(scatter.destination->operands, shape);
    const Expr none = expressions_.identity(scatter.reduction, scatter.value->dtype);
    const BufferId totals = context_.temporary(none->dtype, shape, scatter.device_index);
    for (int64_t i = 0; i < context_.size(shape); ++i) {
      Operation total = scatter;
      total.value = expressions_.guarded(if_at(position, i, scatter.value, none),
                                         scatter.destination->operands);
      store_total(
          std::move(total),
          context_.program.load(totals, expressions_.unflatten(expressions_.number(i), shape)));
    }
    scatter.domain = shape;
    scatter.value = context_.program.load(totals, expressions_.axes(shape));
    scatter.destination =
        context_.program.load(scatter.destination->buffer(), expressions_.axes(shape));
    items_.emplace_back(std::move(scatter));
  }

  void unroll(const Operation& operation, int axis) {
    const int64_t count = positions(operation, short_axes(operation, axis, false));
    for (int64_t position = 0; position < count; ++position) {
      Operation part = slice(operation, axis, position);
      const Expr destination = part.destination;
      if (destination != nullptr && splits_.contains(destination->buffer())) {
        write_parts(part, splits_.at(destination->buffer()));
      } else if (part.kind == Kind::Reduce) {
        store_total(std::move(part), destination);
      } else if (count == 1 && scatters_to_few(part)) {
        scatter_by_totals(std::move(part));
      } else {
        items_.emplace_back(std::move(part));
      }
    }
  }

  Block& block_;
  Context& context_;
  ir::Expressions& expressions_;
  std::map<BufferId, Split> splits_;
  std::vector<Item> items_;
};

}  // namespace

void unroll_short_axes(Block& block, Context& context) { Unroller(block, context).run(); }

}  // namespace kiln::passes
