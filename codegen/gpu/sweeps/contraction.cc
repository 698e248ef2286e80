#include "codegen/gpu/sweeps/contraction.h"

#include <numeric>

#include "codegen/gpu/helpers.h"
#include "ir/kernel/sweep_cost.h"

namespace kiln::codegen {

using ir::BufferId;
using ir::Expr;
using Statements = TileThreads::Statements;

BufferId declare_panel(const Panel& panel, TileThreads& threads) {
  const BufferId buffer = threads.program.add(
      {.kind = ir::Buffer::Kind::Local, .dtype = panel.value->dtype, .name = "panel"});
  threads.shared.used = panel.offset;
  threads.shared.declare(buffer, panel.elements(), threads.print);
  return buffer;
}

GpuContraction::GpuContraction(const ir::Sweep::Source& source, const Stage& stage,
                               TileThreads& threads)
    : GpuContraction(source, stage, true, threads) {}

GpuContraction::GpuContraction(const ir::Sweep::Sink& sink, const Stage& stage,
                               TileThreads& threads)
    : GpuContraction(sink, stage, false, threads) {
  if (threads.sweep.tensor_cores && is_half(*threads.sweep.tensor_cores)) {
    own_left_ = threads.frame.array("left", *threads.sweep.tensor_cores,
                                    int64_t{threads.rows.share.each} * threads.columns.share.each);
  }
}

GpuContraction::GpuContraction(const ir::Sweep::Contraction& contraction, const Stage& stage,
                               bool is_source, TileThreads& threads)
    : contraction_(contraction),
      stage_(stage),
      is_source_(is_source),
      threads_(threads),
      expressions_(threads.expressions),
      other_(is_source ? threads.columns
                       : TileAxis{stage.other, expressions_.number(0), contraction.depth}),
      terms_(is_source ? contraction.depth : threads.sweep.columns) {
  Symbols& symbols = threads.program.symbols;
  chunks_ = is_source ? symbols.maximum(symbols.divide_up(terms_, stage.chunk), 1)
                      : Extent(threads.columns.share.length / stage.chunk);
  const DType dtype = total_dtype(contraction, terms_, threads.program);
  totals_ = threads.frame.array(
      is_source ? "tile" : "total", dtype, int64_t{threads.rows.share.each} * other_.share.each,
      is_source ? nullptr : expressions_.identity(contraction.reduction, dtype));
  for (const Panel& panel : stage.left) left_.push_back(declare(panel, is_source));
  for (const Panel& panel : stage.right) right_.push_back(declare(panel, true));
}

GpuContraction::Operand GpuContraction::declare(const Panel& panel, bool is_fetched) {
  Operand operand{&panel, declare_panel(panel, threads_)};
  if (!is_fetched) return operand;
  const DType dtype = panel.value->dtype;
  const int64_t widest = is_half(dtype) ? 8 : std::min(cost::gpu::kAccessBytes / size_of(dtype), 4);
  operand.width =
      static_cast<int>(std::gcd(widest, panel.is_read_along_inner ? panel.inner : panel.outer));
  operand.steps = divide_up(panel.inner * panel.outer / operand.width, threads_.tile.threads);
  // If there turn out to be no terms, nothing is fetched, and one chunk of zeros is reduced.
  const bool may_be_empty = is_source_ && !terms_.is_static();
  if (is_half(dtype) && threads_.sweep.tensor_cores) {
    // One by one, each would get a register, and the thread would wait for the load to unpack it.
    Printer& print = threads_.print;
    operand.packed = print.fresh_name("next");
    print.out.line("{} {}[{}]{};", declare_vector(print.unit, dtype, operand.width).name,
                   operand.packed, operand.steps, may_be_empty ? " = {}" : "");
    return operand;
  }
  operand.fetched = threads_.frame.array(
      "next", dtype, operand.steps * operand.width,
      may_be_empty ? expressions_.identity(ir::Reduction::Sum, dtype) : nullptr);
  return operand;
}

Expr GpuContraction::element(const Operand& operand, Expr outer, Expr inner) {
  ir::Expressions& e = expressions_;
  const Panel& panel = *operand.panel;
  Expr slow = panel.is_inner_major ? outer : inner, fast = panel.is_inner_major ? inner : outer;
  if (panel.is_in_bands) {
    const Expr band = e.number(Panel::kBand), line = slow;
    slow = e.quotient(fast, band);
    fast = e.add(e.scale(line, Panel::kBand), e.remainder(fast, band));
  }
  return threads_.program.load(operand.shared, {e.add(e.scale(slow, panel.pitch()), fast)});
}

Expr GpuContraction::left_element(size_t operand, const Place& row, const Place& column) {
  if (own_left_ >= 0) return threads_.cell(own_left_, row, column.own, threads_.columns.share.each);
  return element(left_[operand], row.in_tile, column.in_tile);
}

Expr GpuContraction::inner_start(Expr left, Expr chunk) {
  const Expr offset = expressions_.scale(chunk, stage_.chunk);
  return is_source_ ? offset : expressions_.add(left, offset);
}

// Neighbouring threads read neighbouring vectors, whichever way the operand lies.
void GpuContraction::move(const Operand& operand, Expr left, Expr chunk, bool into_registers) {
  ir::Expressions& e = expressions_;
  const Panel& panel = *operand.panel;
  const int threads = threads_.tile.threads, width = operand.width;
  Expr step = nullptr;
  const auto each_step = threads_.open_unrolled(ir::kStep, operand.steps, step);
  const Expr at = e.add(e.scale(step, threads), e.variable(ir::kThread, threads));
  const int64_t vectors = panel.inner * panel.outer / width;
  const auto has_vector = threads_.print.open(
      vectors % threads == 0 ? "" : text("if ({} < {})", threads_.print(at), vectors));
  const bool is_along_inner = panel.is_read_along_inner;
  const Expr line = e.number((is_along_inner ? panel.inner : panel.outer) / width);
  const Expr lane = threads_.frame.variable(ir::kLane, width), zero = e.number(0);
  const auto place = [&](bool is_fast, Expr start, int64_t length, Extent extent) {
    if (!is_fast) return threads_.place(zero, e.quotient(at, line), zero, 1, start, length, extent);
    return threads_.place(zero, e.scale(e.remainder(at, line), width), lane, width, start, length,
                          extent);
  };
  const bool is_left = panel.outer_slot == ir::kRow;
  const Place outer = place(!is_along_inner,
                            is_left      ? threads_.rows.start
                            : is_source_ ? left
                                         : zero,
                            panel.outer, is_left ? threads_.rows.extent : other_.extent);
  const Place inner = place(is_along_inner, inner_start(left, chunk),
                            is_source_ ? panel.inner : threads_.columns.share.length, terms_);
  const bool is_packed = !operand.packed.empty();
  const Expr held =
      is_packed
          ? threads_.program.load(threads_.frame.array("lanes", panel.value->dtype, width), {lane})
          : threads_.program.load(operand.fetched, {e.add(e.scale(step, width), lane)});
  if (into_registers) {
    ir::Rewriter rewriter(e);
    rewriter.set(panel.outer_slot, outer.clamped).set(panel.inner_slot, inner.clamped);
    threads_.run({{.destination = held, .value = rewriter(panel.value)}}, width);
  }
  if (is_packed) repack(operand, step, held->buffer(), into_registers);
  if (into_registers) return;
  const Expr value = needs_zeros() ? threads_.zero_if_missing(inner, held) : held;
  threads_.run({{.destination = element(operand, outer.in_tile, inner.in_tile), .value = value}},
               width);
}

void GpuContraction::repack(const Operand& operand, Expr step, BufferId lanes, bool packs) {
  Printer& print = threads_.print;
  const std::string whole = text("{}[{}].raw[0]", operand.packed, print(step));
  const std::string pack = print.fresh_name("pack"), name = print.buffer_name(lanes);
  print.out.line("{} {};",
                 declare_vector(print.unit, operand.panel->value->dtype, operand.width).name, pack);
  if (!packs) print.out.line("{}.raw[0] = {};", pack, whole);
  for (int i = 0; i < operand.width; ++i) {
    const std::string in_pack = text("{}.at[{}]", pack, i), alone = text("{}[{}]", name, i);
    print.out.line("{} = {};", packs ? in_pack : alone, packs ? alone : in_pack);
  }
  if (packs) print.out.line("{} = {}.raw[0];", whole, pack);
}

// The operands that each chunk loads anew.
std::vector<const GpuContraction::Operand*> GpuContraction::passing() const {
  std::vector<const Operand*> operands;
  for (const Operand& operand : left_) {
    if (is_source_ && !stage_.keeps_left) operands.push_back(&operand);
  }
  for (const Operand& operand : right_) operands.push_back(&operand);
  return operands;
}

void GpuContraction::fetch(Expr left, Expr chunk) {
  Printer& print = threads_.print;
  const auto has_terms =
      print.open(terms_.is_static() || !is_source_ ? "" : text("if ({} > 0)", print.size(terms_)));
  for (const Operand* operand : passing()) move(*operand, left, chunk, true);
}

void GpuContraction::stash(Expr chunk) {
  threads_.barrier();
  for (const Operand* operand : passing()) move(*operand, threads_.columns.start, chunk, false);
  // A warpgroup's product reads shared memory by another way than the stores took.
  if (uses_warpgroups())
    threads_.print.out.line(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  threads_.barrier();
}

void GpuContraction::load_kept_operands() {
  if (!stage_.keeps_left) return;
  const Expr zero = expressions_.number(0);
  for (const Operand& operand : left_) {
    for (const bool into_registers : {true, false}) move(operand, zero, zero, into_registers);
  }
}

void GpuContraction::print(const std::function<void()>& start_next,
                           const std::function<ir::Rewriter(const Place&)>& at_row) {
  ir::Expressions& e = expressions_;
  if (is_source_) {
    threads_.for_each(threads_.rows, other_, [&](const Place& row, const Place& column) {
      const Expr own = total(row, column);
      return Statements{
          {.destination = own, .value = e.identity(contraction_.reduction, own->dtype)}};
    });
  }
  // The last chunk is printed apart if the next contraction's registers are then filled.
  const Extent looped = threads_.program.symbols.add(chunks_, start_next || chunks_ == 1 ? -1 : 0);
  Printer& print = threads_.print;
  if (looped != 0) {
    const Expr chunk = e.variable(ir::kChunk, looped), next = e.add(chunk, e.number(1));
    print.out.line("#pragma unroll 1");
    const auto each_chunk = print.open_loop(chunk);
    stash(chunk);
    {
      const auto has_next = print.open(
          looped == chunks_ ? text("if ({} < {})", print(next), print.size(chunks_)) : "");
      fetch(threads_.columns.start, next);
    }
    reduce(chunk, at_row);
  }
  if (looped == chunks_) return;
  stash(e.size(looped));
  if (start_next) start_next();
  reduce(e.size(looped), at_row);
}

void GpuContraction::reduce(Expr chunk, const std::function<ir::Rewriter(const Place&)>& at_row) {
  const auto scope = threads_.print.open();
  if (const std::optional<DType> dtype = threads_.sweep.tensor_cores)
    return !is_half(*dtype)    ? multiply_doubles(chunk)
           : uses_warpgroups() ? multiply_in_warpgroups()
                               : multiply_halves();
  const DType dtype = contraction_.term->dtype;
  if (threads_.program.buffers[totals_].dtype == dtype)
    return reduce_in_threads(chunk, totals_, at_row);
  const int across = other_.share.each;
  const BufferId sums =
      threads_.frame.array("sum", dtype, int64_t{threads_.rows.share.each} * across,
                           expressions_.identity(contraction_.reduction, dtype));
  reduce_in_threads(chunk, sums, at_row);
  threads_.for_each(threads_.rows, other_, [&](const Place& row, const Place& column) {
    const Expr wide = total(row, column);
    return Statements{{ir::Statement::Kind::RowTotal, wide,
                       expressions_.cast(threads_.cell(sums, row, column.own, across), wide->dtype),
                       contraction_.reduction}};
  });
}

void GpuContraction::reduce_in_threads(Expr chunk, BufferId sums,
                                       const std::function<ir::Rewriter(const Place&)>& at_row) {
  ir::Expressions& e = expressions_;
  Printer& print = threads_.print;
  const Expr step = e.variable(ir::kStep, stage_.chunk),
             start = inner_start(threads_.columns.start, chunk);
  Expr count = e.number(stage_.chunk);
  const int64_t span = is_source_ ? stage_.chunk : threads_.columns.share.length;
  if (!needs_zeros() && (!terms_.is_static() || terms_.factor % span != 0))
    count = e.minimum(count, e.add(e.size(terms_), e.scale(start, -1)));
  const std::string end = print(count);
  print.out.line("#pragma unroll {}", needs_zeros() ? cost::sweep::gpu::kChunk : 2);
  const auto each_step = print.open_loop(step, "0", end);
  const auto load = [&](const std::vector<Operand>& operands, const TileAxis& axis, Expr inner) {
    std::vector<BufferId> arrays;
    for (const Operand& operand : operands) {
      arrays.push_back(threads_.frame.array("own", operand.panel->value->dtype, axis.share.each));
      threads_.for_each(axis, [&](const Place& place) {
        return Statements{{.destination = threads_.program.load(arrays.back(), {place.own}),
                           .value = element(operand, place.in_tile, inner)}};
      });
    }
    return arrays;
  };
  const Expr in_tile = e.add(e.scale(chunk, stage_.chunk), step);
  const std::vector<BufferId> left = load(left_, threads_.rows, is_source_ ? step : in_tile);
  const std::vector<BufferId> right = load(right_, other_, step);
  threads_.for_each(threads_.rows, other_, [&](const Place& row, const Place& column) {
    ir::Rewriter rewriter = at_row(row);
    for (size_t i = 0; i < left.size(); ++i)
      rewriter.replace(left_[i].panel->value, threads_.program.load(left[i], {row.own}));
    for (size_t i = 0; i < right.size(); ++i)
      rewriter.replace(right_[i].panel->value, threads_.program.load(right[i], {column.own}));
    rewriter.set(is_source_ ? ir::kColumn : ir::kSerial, column.clamped);
    rewriter.set(is_source_ ? ir::kSerial : ir::kColumn, e.add(start, step));
    const Expr term = rewriter(contraction_.term);
    const Expr sum = threads_.cell(sums, row, column.own, other_.share.each);
    if (!contraction_.is_product || !stage_.is_plain_product || !is_float(term->dtype))
      return Statements{{ir::Statement::Kind::RowTotal, sum, term, contraction_.reduction}};
    return Statements{{.destination = sum,
                       .value = e.apply(ir::Function::MultiplyAdd, term->dtype,
                                        {term->operands[0], term->operands[1], sum})}};
  });
}

}  // namespace kiln::codegen
