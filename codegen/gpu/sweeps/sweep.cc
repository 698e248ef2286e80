// A sweep as a GPU function. Each block has a tile of rows, and goes along its columns.
#include <deque>
#include <map>

#include "codegen/gpu/helpers.h"
#include "codegen/gpu/sweeps/best.h"
#include "codegen/gpu/sweeps/contraction.h"
#include "codegen/print/launch_printer.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using ir::Expr;
using Sink = ir::Sweep::Sink;
using Statements = TileThreads::Statements;
constexpr auto kAccumulate = ir::Statement::Kind::RowTotal;

class GpuSweepPrinter {
 public:
  explicit GpuSweepPrinter(TileThreads& threads)
      : threads_(threads),
        sweep_(threads.sweep),
        print_(threads.print),
        program_(threads.program),
        expressions_(threads.expressions),
        rows_(threads.rows),
        columns_(threads.columns),
        sinks_(sweep_.sinks.size()) {}

  void print() {
    threads_.frame.print_task("block");
    declare_arrays();
    if (!order_.empty()) {
      const auto has_columns = print_.open("if (first_tile < end_tile)");
      for (GpuContraction* contraction : order_) contraction->load_kept_operands();
      print_.out.line("const {} column_tile = first_tile;", type_of_tiles());
      if (!sweep_.sources.empty()) order_[0]->start(columns_.start);
    }
    {
      const auto each_tile = threads_.frame.open_column_tiles();
      print_tile();
    }
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (sweep_.sinks[i].kind == Sink::Kind::Total) finish_total(i);
      if (sweep_.sinks[i].kind == Sink::Kind::Best) sinks_[i].best->write();
    }
  }

 private:
  struct Arrays {
    GpuContraction* contraction = nullptr;  // Of a total with depth.
    BufferId totals = -1;                   // Of any other total.
    std::optional<GpuBestList> best;
    BufferId panel = -1;  // Where that finds the tile.
  };

  std::string type_of_tiles() {
    const Extent tiles = program_.symbols.divide_up(sweep_.columns, columns_.share.length);
    return print_.unit.name(print_.type_of(expressions_.variable(ir::kColumnTile, tiles)));
  }

  void declare_arrays() {
    SweepFrame& frame = threads_.frame;
    for (size_t i = 0; i < sweep_.sources.size(); ++i)
      order_.push_back(
          &contractions_.emplace_back(sweep_.sources[i], threads_.tile.sources[i], threads_));
    for (size_t i = 0; i < sinks_.size(); ++i) {
      const Sink& sink = sweep_.sinks[i];
      const Stage& stage = threads_.tile.sinks[i];
      if (ir::has_depth(sink)) {
        order_.push_back(sinks_[i].contraction =
                             &contractions_.emplace_back(sink, stage, threads_));
      } else if (sink.kind == Sink::Kind::Total) {
        const DType dtype = total_dtype(sink, sweep_.columns, program_);
        sinks_[i].totals = frame.array("total", dtype, rows_.share.each,
                                       expressions_.identity(sink.reduction, dtype));
      } else if (sink.kind == Sink::Kind::Best) {
        sinks_[i].best.emplace(sink, threads_);
        sinks_[i].panel = declare_panel(stage.left[0], threads_);
      }
    }
  }

  Expr of_row(BufferId array, const Place& row) { return program_.load(array, {row.own}); }

  ir::Rewriter at_row(const Place& row) {
    ir::Rewriter rewriter(expressions_);
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (sweep_.sinks[i].so_far != nullptr)
        rewriter.replace(sweep_.sinks[i].so_far, of_row(sinks_[i].totals, row));
    }
    rewriter.set(ir::kRow, row.clamped);
    return rewriter;
  }

  ir::Rewriter at(const Place& row, const Place& column) {
    ir::Rewriter rewriter = at_row(row);
    for (size_t i = 0; i < sweep_.sources.size(); ++i) {
      const Expr element = sweep_.sources[i].element;
      rewriter.replace(element, expressions_.cast(order_[i]->total(row, column), element->dtype));
    }
    rewriter.set(ir::kColumn, column.clamped);
    return rewriter;
  }

  // A sink's first chunk is fetched no sooner than the sources are done, which spares registers.
  void print_contraction(size_t position) {
    const size_t sources = sweep_.sources.size();
    std::function<void()> start_next;
    if (position + 1 < order_.size() && position + 1 != sources) {
      start_next = [&] { order_[position + 1]->start(columns_.start); };
    } else if (position + 1 == order_.size() && sources > 0 && !sweep_.only_stores()) {
      start_next = [&] {
        const auto has_next = print_.open("if (column_tile + 1 < end_tile)");
        order_[0]->start(
            expressions_.add(columns_.start, expressions_.number(columns_.share.length)));
      };
    }
    order_[position]->print(start_next, [&](const Place& row) { return at_row(row); });
  }

  void print_tile() {
    size_t position = 0;
    for (; position < sweep_.sources.size(); ++position) print_contraction(position);
    if (position < order_.size()) order_[position]->start(columns_.start);
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (sweep_.sinks[i].so_far != nullptr) print_leader(i);
    }
    for (const Sink& sink : sweep_.sinks) {
      if (sink.kind == Sink::Kind::Store) print_store(sink);
    }
    const std::vector<std::vector<BufferId>> waiting = print_elements();
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (!waiting[i].empty()) hand_over(i, waiting[i]);
      if (sweep_.sinks[i].kind == Sink::Kind::Best) print_best(i);
      if (ir::has_depth(sweep_.sinks[i])) print_contraction(position++);
    }
  }

  ir::Statement accumulation(const Sink& sink, BufferId sums, ir::Rewriter& rewriter,
                             const Place& row, const Place& column) {
    const Expr identity = expressions_.identity(sink.reduction, sink.term->dtype);
    return {kAccumulate, of_row(sums, row), threads_.masked(column, rewriter(sink.term), identity),
            sink.reduction};
  }

  BufferId new_sums(const Sink& sink) {
    const DType dtype = sink.term->dtype;
    return threads_.frame.array("sum", dtype, rows_.share.each,
                                expressions_.identity(sink.reduction, dtype));
  }

  // Each thread then has the reduction over all that have its rows.
  void reduce_across_threads(BufferId sums, ir::Reduction reduction) {
    const DType dtype = program_.buffers[sums].dtype;
    TranslationUnit& unit = print_.unit;
    const GpuTile& tile = threads_.tile;
    threads_.shared.used = tile.shared_bytes;
    const std::string scratch = threads_.shared.scratch(dtype, tile.row_span, tile.threads, unit);
    Expr row = nullptr;
    const auto each_row = threads_.open_unrolled(ir::kRow, rows_.share.each, row);
    print_.out.line("{0} = {1}({0}, {2}, {3}, {4});", print_.element(program_.load(sums, {row})),
                    declare_reduce(unit, reduction, dtype), tile.row_span, tile.row_stride,
                    scratch);
  }

  void print_leader(size_t index) {
    const Sink& leader = sweep_.sinks[index];
    const auto scope = print_.open();
    const BufferId next = new_sums(leader), totals = sinks_[index].totals;
    threads_.for_each(rows_, columns_, [&](const Place& row, const Place& column) {
      ir::Rewriter rewriter = at(row, column);
      return Statements{accumulation(leader, next, rewriter, row, column)};
    });
    reduce_across_threads(next, leader.reduction);
    threads_.for_each(rows_, [&](const Place& row) {
      return Statements{{kAccumulate, of_row(next, row), of_row(totals, row), leader.reduction}};
    });
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (sweep_.sinks[i].leader != static_cast<int>(index)) continue;
      const auto correct = [&](const Place& row, Expr total) {
        return Statements{{.destination = total,
                           .value = ir::corrected(expressions_, sweep_.sinks[i], total,
                                                  of_row(totals, row), of_row(next, row))}};
      };
      if (GpuContraction* deep = sinks_[i].contraction) {
        threads_.for_each(rows_, deep->other(), [&](const Place& row, const Place& step) {
          return correct(row, deep->total(row, step));
        });
      } else {
        threads_.for_each(
            rows_, [&](const Place& row) { return correct(row, of_row(sinks_[i].totals, row)); });
      }
    }
    threads_.for_each(rows_, [&](const Place& row) {
      return Statements{{.destination = of_row(totals, row), .value = of_row(next, row)}};
    });
  }

  // The values that a sink takes from the tile by way of shared memory, or of its own registers.
  std::vector<Expr> handed_to(const Sink& sink) const {
    if (sink.kind == Sink::Kind::Best) return {sink.term};
    return ir::has_depth(sink) ? ir::operands_of(sink).left : std::vector<Expr>();
  }

  Expr destination_of(size_t sink, size_t operand, const Place& row, const Place& column) {
    if (sinks_[sink].contraction != nullptr)
      return sinks_[sink].contraction->left_element(operand, row, column);
    const int64_t pitch = threads_.tile.sinks[sink].left[0].pitch();
    return program_.load(
        sinks_[sink].panel,
        {expressions_.add(expressions_.scale(column.in_tile, pitch), row.in_tile)});
  }

  // All sinks get their values in one pass, so that what they share is computed once. They take
  // turns at shared memory. Returns the arrays in which those of each later one wait.
  std::vector<std::vector<BufferId>> print_elements() {
    std::vector<std::vector<BufferId>> waiting(sinks_.size());
    std::map<size_t, BufferId> sums;
    bool is_taken = false, is_written = false;
    for (size_t i = 0; i < sinks_.size(); ++i) {
      const Sink& sink = sweep_.sinks[i];
      if (sink.kind == Sink::Kind::Total && sink.depth == 1 && sink.so_far == nullptr)
        sums[i] = new_sums(sink);
      const Stage& stage = threads_.tile.sinks[i];
      const bool must_wait = is_taken;
      is_taken |= !stage.left.empty() || !stage.right.empty();
      if (stage.left.empty()) continue;
      is_written |= !must_wait;
      if (!must_wait) continue;
      for (const Expr value : handed_to(sink)) {
        waiting[i].push_back(threads_.frame.array("waiting", value->dtype,
                                                  int64_t{rows_.share.each} * columns_.share.each));
      }
    }
    if (is_written) threads_.barrier();
    threads_.for_each(columns_, rows_, [&](const Place& column, const Place& row) {
      ir::Rewriter rewriter = at(row, column);
      Statements statements;
      for (size_t i = 0; i < sinks_.size(); ++i) {
        if (sums.contains(i))
          statements.push_back(accumulation(sweep_.sinks[i], sums[i], rewriter, row, column));
        const std::vector<Expr> values = handed_to(sweep_.sinks[i]);
        for (size_t j = 0; j < values.size(); ++j) {
          const Expr value = rewriter(values[j]);
          statements.push_back({.destination = waiting[i].empty()
                                                   ? destination_of(i, j, row, column)
                                                   : threads_.cell(waiting[i][j], row, column.own,
                                                                   columns_.share.each),
                                .value = threads_.tile.sinks[i].is_plain_product
                                             ? threads_.zero_if_missing(column, value)
                                             : value});
        }
      }
      return statements;
    });
    for (const auto& [i, sum] : sums) {
      threads_.for_each(rows_, [&](const Place& row) {
        const Expr total = of_row(sinks_[i].totals, row);
        return Statements{{kAccumulate, total, expressions_.cast(of_row(sum, row), total->dtype),
                           sweep_.sinks[i].reduction}};
      });
    }
    return waiting;
  }

  void hand_over(size_t sink, const std::vector<BufferId>& arrays) {
    threads_.barrier();
    for (size_t i = 0; i < arrays.size(); ++i) {
      threads_.for_each(columns_, rows_, [&](const Place& column, const Place& row) {
        return Statements{
            {.destination = destination_of(sink, i, row, column),
             .value = threads_.cell(arrays[i], row, column.own, columns_.share.each)}};
      });
    }
  }

  void print_store(const Sink& sink) {
    const auto store = [&](const Place& row, const Place& column) {
      return Statements{threads_.result(sink.outputs[0].destination, at(row, column)(sink.term),
                                        row, ir::kColumn, column.exact)};
    };
    threads_.for_each(rows_, columns_, store, true);
  }

  void print_best(size_t index) {
    threads_.barrier();
    sinks_[index].best->offer(sinks_[index].panel, threads_.tile.sinks[index].left[0].pitch());
  }

  void finish_total(size_t index) {
    const Sink& sink = sweep_.sinks[index];
    const Expr destination = sink.outputs[0].destination;
    const auto rounded = [&](Expr total) { return expressions_.cast(total, sink.term->dtype); };
    if (GpuContraction* deep = sinks_[index].contraction) {
      const auto store = [&](const Place& row, const Place& step) {
        return Statements{threads_.result(destination, rounded(deep->total(row, step)), row,
                                          ir::kSerial, step.exact)};
      };
      return threads_.for_each(rows_, deep->other(), store, true);
    }
    const BufferId totals = sinks_[index].totals;
    if (sink.so_far == nullptr) reduce_across_threads(totals, sink.reduction);
    const auto is_first = print_.open(text("if ({} == 0)", print_(columns_.share.first)));
    const Expr zero = expressions_.number(0);
    const auto store = [&](const Place& row, const Place& /*only*/) {
      return Statements{
          threads_.result(destination, rounded(of_row(totals, row)), row, ir::kSerial, zero)};
    };
    threads_.for_each(rows_, {{.first = zero}, zero, 1}, store, true);
  }

  TileThreads& threads_;
  const ir::Sweep& sweep_;
  Printer& print_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  const TileAxis &rows_, &columns_;
  std::deque<GpuContraction> contractions_;
  std::vector<GpuContraction*> order_;  // The sources, and then the totals with depth.
  std::vector<Arrays> sinks_;
};

}  // namespace

format::Launch print_gpu_sweep(const ir::Call& call, const LaunchContext& context) {
  TranslationUnit& unit = context.unit;
  const ir::Sweep& sweep = *call.sweep;
  for (const Expr part : ir::subexpressions(ir::roots_of(sweep)))
    require_dtype(part->dtype, unit.target);
  Printer printer(context.program, unit);
  printer.skips_unneeded = false;
  TileThreads threads(sweep, choose_tile(sweep, context.program, unit.target, context.overrides),
                      printer);
  GpuSweepPrinter(threads).print();

  format::Launch launch{.unit = call.device_index,
                        .entry = context.entry + "_sweep",
                        .symbols = {printer.symbols.begin(), printer.symbols.end()},
                        .grid = threads.frame.tasks(),
                        .block = threads.tile.threads};
  const ir::Footprint footprint = {.reads = call.reads, .writes = call.writes};
  std::vector<std::string> parameters;
  for (const BufferId buffer : footprint.buffers()) {
    parameters.push_back(buffer_parameter(buffer, footprint, printer));
    launch.buffers.push_back(context.memory.slots[buffer]);
  }
  for (const int symbol : launch.symbols) parameters.push_back(text("i64 n{}", symbol));
  SourceWriter head(1);
  if (threads.shared.peak > 0)
    head.line("{}uint4 pool[{}];", unit.dialect.shared_array, divide_up(threads.shared.peak, 16));
  head.line("const int thread = {}, block = {};", unit.dialect.thread, unit.dialect.block);
  unit.define_kernel(launch.entry, launch.block, text(", {}", threads.tile.resident),
                     join(parameters, ",\n    "), head.source() + printer.out.source());
  return launch;
}

}  // namespace kiln::codegen
