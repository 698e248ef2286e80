#include "passes/kernel/reductions.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "ir/kernel/cost.h"
#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::Expr;

// The operation's axes in the order in which the load indexes its buffer. Only those count that are
// alone in an entry of the index.
Axes order_of(Expr load) {
  Axes order;
  for (const Expr entry : load->operands) {
    const ir::Dependence slots = entry->dependence & ir::kAnyAxis;
    if (std::has_single_bit(slots)) order.push_back(std::countr_zero(slots));
  }
  return order;
}

// The order of any load that has all the axes. Failing that, on the CPU, a long reduced axis goes
// last if it is contiguous in every load that depends on it, so that vectors run along it.
Axes memory_order(const Operation& operation, Context& context) {
  Axes axes = axes_of(operation);
  const std::vector<Expr> loads = operation.loads();
  for (const Expr load : loads) {
    if (std::ranges::is_permutation(order_of(load), axes)) return order_of(load);
  }
  const int reduced = only(operation, axes, true).back();
  const auto goes_along = [&](Expr load) {
    const Axes order = order_of(load);
    return !load->depends_on(ir::bit(reduced)) || (order.size() > 1 && order.back() == reduced);
  };
  if (context.target(operation).device.is_host() && axes.size() > 2 &&
      context.program.estimate(operation.domain[reduced]) > cost::kShortLoop &&
      std::ranges::all_of(loads, goes_along)) {
    std::erase(axes, reduced);
    axes.push_back(reduced);
  }
  return axes;
}

void reorder(Operation& operation, const Axes& order, Context& context) {
  if (std::ranges::is_sorted(order)) return;
  const Shape domain = shape_of(operation, order);
  ir::Rewriter rewriter(context.expressions());
  ir::Dependence reduced = 0;
  for (int axis = 0; axis < std::ssize(order); ++axis) {
    rewriter.set(order[axis], context.expressions().variable(axis, domain[axis]));
    if (is_reduced(operation, order[axis])) reduced |= ir::bit(axis);
  }
  operation.domain = domain;
  operation.reduced = reduced;
  operation.value = rewriter(operation.value);
  operation.destination = rewriter(operation.destination);
}

void follow_memory_order(Operation& operation, Context& context) {
  reorder(operation, memory_order(operation, context), context);
}

// How many operations of the block touch each buffer.
using Touches = std::unordered_map<ir::BufferId, int>;

Touches touches_of(const Block& block) {
  Touches touches;
  for (const Item& item : block.items) {
    const auto* operation = std::get_if<Operation>(&item);
    if (operation == nullptr) continue;
    std::set<ir::BufferId> buffers;
    for (const Expr load : operation->loads()) buffers.insert(load->buffer());
    if (operation->destination != nullptr) buffers.insert(operation->destination->buffer());
    for (const ir::BufferId buffer : buffers) ++touches[buffer];
  }
  return touches;
}

// On a GPU, each result of a reduction down short columns becomes a row, and a block takes a strip
// of neighbouring ones. No second kernel is then needed, and what follows from the results fuses. A
// large matrix that other operations go over is left for one kernel to share with them.
bool reduce_in_strips(Operation& operation, const Touches& touches, Context& context) {
  using namespace cost::gpu;
  const Target& target = context.target(operation);
  const Axes axes = axes_of(operation), reduced = only(operation, axes, true);
  Axes order = only(operation, axes, false);
  if (target.device.is_host() || reduced.empty() || is_reduced(operation, axes.back()) ||
      !std::ranges::all_of(operation.domain, &Extent::is_static) ||
      operation.domain[axes.back()].factor < cost::kFarStride) {
    return false;
  }
  const int64_t terms = context.size(shape_of(operation, reduced));
  const int64_t results = context.size(shape_of(operation, order));
  const std::vector<Expr> loads = operation.loads();
  const auto is_matrix = [&](Expr load) { return order_of(load) == axes; };
  const auto is_shared = [&](Expr load) {
    return is_matrix(load) && touches.at(load->buffer()) > 1;
  };
  if (terms < kShortestStrip || terms > kLongestStrip ||
      results < kFewestStripResults * target.multiprocessors ||
      results > kMostStripResults * target.multiprocessors ||
      std::ranges::none_of(loads, is_matrix) ||
      (terms * results >= kUncachedElements && std::ranges::any_of(loads, is_shared))) {
    return false;
  }
  order.insert(order.end(), reduced.begin(), reduced.end());
  reorder(operation, order, context);
  return true;
}

// A temporary with an element for each result of the reduction.
Expr new_destination(const Operation& reduction, Context& context) {
  const Axes kept = only(reduction, axes_of(reduction), false);
  std::vector<Expr> index;
  for (const int axis : kept) {
    index.push_back(context.expressions().variable(axis, reduction.domain[axis]));
  }
  return context.program.load(
      context.temporary(reduction.value->dtype, shape_of(reduction, kept), reduction.device_index),
      index);
}

// A long axis with only a few kept elements after it, as in a sum of forces over pairs, becomes a
// row total for each of those.
bool unroll_last_axes(const Operation& operation, Context& context, std::vector<Item>& items) {
  Axes leading = axes_of(operation), last;
  for (; !is_reduced(operation, leading.back()); leading.pop_back()) {
    last.insert(last.begin(), leading.back());
  }
  const Shape shape = shape_of(operation, last);
  const int64_t terms = context.size(shape_of(operation, only(operation, leading, true)));
  if (last.empty() || context.size(shape) > cost::kMostUnrolledTotals ||
      terms <= 2 * cost::kShortLoop || only(operation, leading, false).empty()) {
    return false;
  }
  for (int64_t position = 0; position < context.size(shape); ++position) {
    ir::Rewriter rewriter(context.expressions());
    set_group(rewriter, operation, last, context.expressions().number(position), context);
    Operation total = operation;
    for (const int axis : last) total.domain[axis] = 1;
    total.value = rewriter(operation.value);
    total.destination = new_destination(total, context);
    Operation store{.device_index = operation.device_index,
                    .domain = total.domain,
                    .destination = rewriter(operation.destination),
                    .value = total.destination};
    for (const int axis : only(operation, leading, true)) store.domain[axis] = 1;
    items.insert(items.end(), {std::move(total), std::move(store)});
  }
  return true;
}

// If kept axes lie between the reduced ones, a CPU vector would straddle the gaps. So the inner and
// the outer reduced axes become two reductions.
bool reduce_in_turn(const Operation& operation, Context& context, std::vector<Item>& items) {
  Axes axes = axes_of(operation), inner;
  for (; !axes.empty() && is_reduced(operation, axes.back()); axes.pop_back()) {
    inner.push_back(axes.back());
  }
  const Axes outer = only(operation, axes, true);
  const Extent run = context.program.symbols.product(shape_of(operation, inner));
  if (!context.target(operation).device.is_host() || inner.empty() || outer.empty() ||
      run.factor % cost::kShortLoop == 0 ||
      context.size(shape_of(operation, only(operation, axes_of(operation), true))) <=
          2 * cost::kShortLoop) {
    return false;
  }
  Operation first = operation, second = operation;
  first.reduced = 0;
  for (const int axis : context.program.estimate(run) >= cost::kShortLoop ? inner : outer) {
    first.reduced |= ir::bit(axis);
    second.domain[axis] = 1;
  }
  // The intermediate result must not outgrow the inputs, as that of a sum over all pairs would.
  const int64_t between = context.size(second.domain);
  if (between > cost::kSmallIntermediate && std::ranges::all_of(operation.loads(), [&](Expr load) {
        return context.size(context.program.buffers[load->buffer()].shape) < between;
      })) {
    return false;
  }
  first.destination = second.value = new_destination(first, context);
  second.reduced &= ~first.reduced;
  items.insert(items.end(), {std::move(first), std::move(second)});
  return true;
}

// Makes it two reductions: of each of up to `most` segments of an axis, and then of those.
void cut_axis(const Operation& operation, int axis, int64_t most, Context& context,
              std::vector<Item>& items) {
  const int64_t length = operation.domain[axis].factor;
  if (!context.target(operation).device.is_host())
    most = std::min(most, cost::gpu::kMostSerialSegments);
  most = static_cast<int64_t>(std::bit_floor<uint64_t>(most));
  const int64_t segment = (length + most - 1) / most, segments = (length + segment - 1) / segment;

  ir::Expressions& e = context.expressions();
  Operation partial = operation;
  partial.domain[axis] = segment;
  partial.domain.insert(partial.domain.begin() + axis, segments);
  partial.reduced = operation.reduced << 1;
  std::vector<Expr> index = e.axes(partial.domain);
  const Expr position = e.add(e.scale(index[axis], segment), index[axis + 1]);
  index.erase(index.begin() + axis);
  index[axis] = e.minimum(position, e.number(length - 1));
  partial.value = ir::Rewriter(e).set_axes(index)(operation.value);
  if (length % segment != 0) {
    partial.value = e.if_below(position, length, partial.value,
                               e.identity(partial.reduction, partial.value->dtype));
  }
  partial.destination = new_destination(partial, context);

  Operation join = operation;
  for (const int reduced : only(operation, axes_of(operation), true))
    join.domain[reduced] = reduced == axis ? segments : 1;
  join.reduced = ir::bit(axis);
  index = e.axes(join.domain);
  index.insert(index.begin() + axis + 1, e.number(0));
  join.value = ir::Rewriter(e).set_axes(index)(partial.destination);
  items.insert(items.end(), {std::move(partial), std::move(join)});
}

// A GPU with a thread for each result may be left mostly idle. The reduced axis is then cut into
// segments, and a second reduction joins them. So it is on the CPU, if there is no telling that the
// results fit as totals, since a walk down a long column misses the cache at each step.
bool cut_serial_loop(const Operation& operation, int64_t shortest, Context& context,
                     std::vector<Item>& items) {
  const Target& target = context.target(operation);
  const Layout layout = natural_layout(operation, context);
  if (layout.kind != ir::Statement::Kind::Store || layout.serial_axes.empty() ||
      std::ssize(operation.domain) == ir::kRow) {
    return false;
  }
  const int axis = layout.serial_axes[0];
  const int64_t length = operation.domain[axis].factor;
  if (target.device.is_host()) {
    if (layout.rows.is_static() || layout.columns != 1 || !operation.domain[axis].is_static() ||
        length < cost::cpu::kShortestCutColumn) {
      return false;
    }
    // The processor prefetches only a few rows at once.
    cut_axis(operation, axis, 4 * length / cost::kShortLoop, context, items);
    return true;
  }
  const int64_t results = context.size({layout.rows, layout.columns});
  const int64_t wanted =
      std::min(cost::gpu::kThreadsForSerialLoops * target.multiprocessors / results,
               length / cost::kShortLoop);
  if (!operation.domain[axis].is_static() || length < shortest || wanted < 2) return false;
  cut_axis(operation, axis, wanted, context, items);
  return true;
}

}  // namespace

void cut_for_one_block(Block& block, Context& context, bool are_rows_trips) {
  std::vector<Item> items;
  for (Item& item : block.items) {
    auto* operation = std::get_if<Operation>(&item);
    if (are_rows_trips && operation != nullptr && operation->kind == Operation::Kind::Reduce)
      follow_memory_order(*operation, context);
    const Axes axes = operation == nullptr ? Axes() : axes_of(*operation);
    const Axes reduced = operation == nullptr ? Axes() : only(*operation, axes, true);
    if (reduced.size() == 1 && (are_rows_trips ? axes.size() > 1 : reduced[0] != axes.back()) &&
        operation->kind == Operation::Kind::Reduce && std::ssize(operation->domain) < ir::kRow) {
      const Extent length = operation->domain[reduced[0]];
      Axes kept = only(*operation, axes, false);
      std::erase_if(kept, [&](int axis) { return !are_rows_trips && axis < reduced[0]; });
      const int64_t columns = std::max<int64_t>(context.size(shape_of(*operation, kept)), 1);
      // Short segments also spare a float32 sum its conversions to float64, which are slow.
      const int64_t plain =
          ir::would_drift(operation->reduction, operation->value->dtype, length.factor)
              ? std::bit_ceil<uint64_t>(length.factor / cost::kLongestPlainSum)
              : 1;
      const int64_t wanted =
          std::min(std::max(context.target(*operation).max_block / columns, plain),
                   length.factor / cost::kShortLoop);
      if (length.is_static() && wanted >= 2 && !context.target(*operation).device.is_host()) {
        cut_axis(*operation, reduced[0], wanted, context, items);
        continue;
      }
    }
    items.push_back(std::move(item));
  }
  block.items = std::move(items);
}

void reshape_reductions(Block& block, Context& context, bool is_in_body) {
  const int64_t shortest =
      is_in_body ? cost::gpu::kLongSerialLoopInBody : cost::gpu::kLongSerialLoop;
  const Touches touches = touches_of(block);
  std::vector<Item> items;
  for (Item& item : block.items) {
    auto* operation = std::get_if<Operation>(&item);
    if (operation != nullptr && operation->kind == Operation::Kind::Reduce) {
      follow_memory_order(*operation, context);
      if (!reduce_in_strips(*operation, touches, context) &&
          (unroll_last_axes(*operation, context, items) ||
           reduce_in_turn(*operation, context, items) ||
           cut_serial_loop(*operation, shortest, context, items))) {
        continue;
      }
    }
    items.push_back(std::move(item));
  }
  block.items = std::move(items);
}

}  // namespace kiln::passes
