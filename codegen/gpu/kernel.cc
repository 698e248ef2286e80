#include "codegen/gpu/kernel.h"

#include <algorithm>
#include <optional>

#include "codegen/gpu/exchanges.h"
#include "codegen/gpu/helpers.h"
#include "codegen/gpu/rereads.h"
#include "codegen/gpu/running.h"
#include "codegen/gpu/statements.h"
#include "codegen/print/control.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::bit;
using ir::BufferId;
using ir::Expr;
using ir::Statement;
using StatementKind = Statement::Kind;

class GpuKernelPrinter {
 public:
  GpuKernelPrinter(const ir::Kernel& kernel, const Schedule& schedule, SharedMemory& shared,
                   Printer& printer, InterruptPrinter& interrupts)
      : kernel_(kernel),
        schedule_(schedule),
        shared_(shared),
        print_(printer),
        interrupts_(interrupts),
        program_(printer.program),
        expressions_(*printer.program.expressions),
        unit_(printer.unit),
        row_threads_(schedule.row_threads),
        rows_in_block_(schedule.block / schedule.row_threads) {
    int64_t totals = 0;
    for (const ir::ColumnLoop& loop : kernel.loops)
      totals += std::ranges::count(loop.statements, StatementKind::RowTotal, &Statement::kind);
    outlines_row_totals_ =
        row_threads_ > cost::gpu::kWarp && totals >= cost::gpu::kFewestOutlinedTotals;
  }

  void print() {
    if (schedule_.interleaves_rows) {
      print_.out.line("const int member = thread / {0}, slot = thread % {0};", rows_in_block_);
    } else if (row_threads_ > 1 || has_shared_rows()) {
      print_.out.line("const int member = thread % {0}, slot = thread / {0};", row_threads_);
    }
    // A kernel of one row may overwrite its input in place, so only its own thread may load that.
    if (kernel_.rows != 1 && kernel_.nests.empty()) {
      print_.hoist(ir::roots_of(kernel_), bit(ir::kRow) | bit(ir::kColumn) | ir::kIndirect, 1);
    }
    interrupts_.print_own_fuel(kernel_);
    const int64_t base = shared_.used;
    int64_t end = base;
    for (const auto& [buffer, offset] : schedule_.shared_offsets) {
      shared_.used = base + offset;
      shared_.declare(buffer, program_.buffers[buffer].shape[0].factor * rows_in_block_, print_);
      end = std::max(end, shared_.used);
    }
    shared_.used = end;
    for_each_statement(
        kernel_, [&](size_t loop, const Statement& statement) { start_shared(loop, statement); });
    if (!private_copies_.empty()) barrier();
    if (row_threads_ > 1) {
      print_shared_rows();
    } else {
      print_thread_rows();
    }
    if (!private_copies_.empty()) barrier();
    for_each_statement(kernel_, [&](size_t loop, const Statement& statement) {
      if (statement.kind == StatementKind::Total) finish_total(loop, statement);
      if (statement.kind == StatementKind::Scatter &&
          private_copies_.contains(statement.destination->buffer()))
        finish_private_copy(statement);
    });
  }

 private:
  void barrier() { print_.out.line("{}", unit_.dialect.barrier); }

  Expr variable(int slot, int64_t extent) {
    return extent == 1 ? expressions_.number(0) : expressions_.variable(slot, extent);
  }

  // How many times a thread goes round a loop.
  int64_t steps(size_t loop) const {
    const int64_t vectors = program_.estimate(kernel_.loops[loop].columns) / schedule_.widths[loop];
    return (vectors + row_threads_ - 1) / row_threads_;
  }

  // Where a thread keeps its present column, in an array of its own.
  Expr register_of_column(size_t loop) {
    const int width = schedule_.widths[loop];
    return expressions_.add(expressions_.scale(variable(ir::kStep, steps(loop)), width),
                            variable(ir::kLane, width));
  }

  // About how many rows each thread adds to its total, for choosing the accumulator's dtype.
  int64_t rounds() const {
    if (!kernel_.rows.is_static()) return INT32_MAX;
    return std::min<int64_t>(kernel_.rows.factor / (schedule_.grid.factor * rows_in_block_) + 1,
                             INT32_MAX);
  }

  void declare_accumulator(const Statement& statement, int64_t size, int64_t terms) {
    const DType dtype = accumulator_dtype(statement.reduction, statement.value->dtype, terms);
    const BufferId buffer =
        program_.add({.kind = ir::Buffer::Kind::Local, .dtype = dtype, .name = "total"});
    accumulators_[statement.destination->buffer()] = buffer;
    const std::vector identities(size,
                                 unit_.literal(expressions_.identity(statement.reduction, dtype)));
    print_.out.line("{} {}[{}] = {{{}}};", unit_.name({dtype}), print_.buffer_name(buffer), size,
                    join(identities));
  }

  int64_t private_copy_size(BufferId target) const {
    return (schedule_.adds_copies_atomically ? program_.elements(target)
                                             : partial_size(target, schedule_, program_))
        .factor;
  }

  void start_shared(size_t loop, const Statement& statement) {
    if (statement.kind == StatementKind::Total) {
      const int64_t columns = std::min<int64_t>(steps(loop) * schedule_.widths[loop], INT32_MAX);
      const bool by_column = is_column_total(statement);
      declare_accumulator(statement, by_column ? columns : 1, rounds() * (by_column ? 1 : columns));
    }
    if (statement.kind != StatementKind::Scatter ||
        !schedule_.private_copies.contains(statement.destination->buffer()))
      return;
    const BufferId target = statement.destination->buffer();
    const DType dtype = statement.value->dtype;
    const int64_t size = private_copy_size(target) * schedule_.private_copies.at(target);
    const BufferId private_copy =
        program_.add({.kind = ir::Buffer::Kind::Local, .dtype = dtype, .name = "table"});
    private_copies_[target] = private_copy;
    shared_.declare(private_copy, size, print_);
    print_.out.line("for (int i = thread; i < {}; i += {}) {}[i] = {};", size, schedule_.block,
                    print_.buffer_name(private_copy),
                    unit_.literal(expressions_.identity(statement.reduction, dtype)));
  }

  // The accumulator's element at `address`, reduced across threads as declare_reduce describes.
  std::string reduce(const Statement& statement, Expr address, int span, int stride) {
    const Expr own = program_.load(accumulators_.at(statement.destination->buffer()), {address});
    std::string value = print_.element(own);
    DType dtype = own->dtype;
    // Unknown rows make a thread's accumulator wide, but a tree of threads is too shallow to drift.
    if (statement.kind == StatementKind::Total && !kernel_.rows.is_static() &&
        unit_.dialect.warp > 1) {
      value = unit_.convert(value, dtype, {statement.value->dtype});
      dtype = statement.value->dtype;
    }
    if (span > stride) {
      const std::string scratch = shared_.scratch(dtype, span, schedule_.block, unit_);
      const ir::Reduction reduction = statement.reduction;
      value = statement.kind == StatementKind::Total || outlines_row_totals_
                  ? text("{}({}, {})", declare_total(unit_, reduction, dtype, span, stride), value,
                         scratch)
                  : text("{}({}, {}, {}, {})", declare_reduce(unit_, reduction, dtype), value, span,
                         stride, scratch);
    }
    return print_.let({statement.value->dtype},
                      unit_.convert(value, dtype, {statement.value->dtype}));
  }

  void finish_total(size_t index, const Statement& statement) {
    const Expr destination = own_partial(statement.destination, schedule_, program_);
    if (!is_column_total(statement)) {
      const std::string total = reduce(statement, expressions_.number(0), schedule_.block, 1);
      const auto first = print_.open("if (thread == 0)");
      print_.store(destination, total);
      return;
    }
    const int width = schedule_.widths[index];
    const Extent columns = kernel_.loops[index].columns;
    print_.out.line("#pragma unroll");
    const auto each_step = print_.open_loop(expressions_.variable(ir::kStep, steps(index)));
    print_.out.line("#pragma unroll");
    const auto each_lane = print_.open_loop(expressions_.variable(ir::kLane, width));
    const std::string total =
        reduce(statement, register_of_column(index), schedule_.block, row_threads_);
    print_.out.line("const int column = (step * {} + thread) * {} + lane;", row_threads_, width);
    const auto first =
        print_.open(text("if (thread < {} && column < {})", row_threads_, columns.factor));
    print_.store(destination, total);
  }

  void finish_private_copy(const Statement& statement) {
    const BufferId target = statement.destination->buffer();
    const int replicas = schedule_.private_copies.at(target);
    const Expr entry = expressions_.variable(ir::kColumn, private_copy_size(target));
    const auto entries = print_.open_loop(entry, "thread", print_.size(entry->extent),
                                          std::to_string(schedule_.block));
    const Expr replica = program_.load(
        private_copies_.at(target),
        {expressions_.add(expressions_.scale(entry, replicas), variable(ir::kSerial, replicas))});
    const std::string total = print_(expressions_.fold(statement.reduction, replicas, replica));
    const Expr destination = program_.load(target, {entry});
    if (schedule_.adds_copies_atomically) {
      print_.out.line("if ({0} != 0) {1}(&{2}, {0});", total,
                      declare_atomic(unit_, statement.reduction, destination->dtype, false),
                      print_.element(destination));
      return;
    }
    print_.accumulate(own_partial(destination, schedule_, program_),
                      statement.fresh ? ir::Reduction::Assign : statement.reduction, total);
  }

  // Starts `name` at the block's share of [begin, end), `each` for a block, plus `offset`.
  Printer::Scope open_rounds(std::string_view name, Expr begin, Expr end, int each,
                             std::string_view offset) {
    const std::string type =
        unit_.name(print_.type_of(expressions_.variable(ir::kRow, kernel_.rows)));
    const Extent stride = program_.symbols.multiply(schedule_.grid, each);
    const std::string limit = print_(end);
    std::vector<std::string> first;
    if (begin != expressions_.number(0)) first.push_back(print_(begin));
    if (schedule_.grid != 1) first.push_back(text("({})block * {}", type, each));
    if (!offset.empty() || first.empty()) first.emplace_back(offset.empty() ? "0" : offset);
    const int64_t most = end->high - begin->low;
    if (!schedule_.is_one_round && (!stride.is_static() || most > stride.factor)) {
      print_.out.line("#pragma unroll 1");
      return print_.open(text("for ({0} {1} = {2}; {1} < {3}; {1} += {4})", type, name,
                              join(first, " + "), limit, print_.size(stride)));
    }
    const bool all_have_work =
        stride.is_static() && end->low - begin->high > stride.factor - (offset.empty() ? each : 1);
    const std::string declaration = text("const {} {} = {};", type, name, join(first, " + "));
    Printer::Scope scope =
        print_.open(all_have_work ? "" : text("if ({} < {})", join(first, " + "), limit));
    print_.out.line("{}", declaration);
    return scope;
  }

  // A thread for each row, or for each few rows if they have no columns.
  void print_thread_rows() {
    const int width = schedule_.row_width;
    const Expr rows = expressions_.size(kernel_.rows);
    const Expr vectors = expressions_.quotient(rows, expressions_.number(width));
    if (vectors != expressions_.number(0)) {
      const auto each_vector =
          open_rounds("row", expressions_.number(0), vectors, schedule_.block, "thread");
      print_row(width);
    }
    if (ir::divisor_of(rows) % width != 0) {
      const auto each_row =
          open_rounds("row", expressions_.scale(vectors, width), rows, schedule_.block, "thread");
      print_row(1);
    }
  }

  // Several threads to a row. All those of a block make the same trips, so all reach each barrier.
  void print_shared_rows() {
    const auto each_round = open_rounds("first", expressions_.number(0),
                                        expressions_.size(kernel_.rows), rows_in_block_, "");
    print_.out.line("const {} row = first + slot;",
                    unit_.name(print_.type_of(expressions_.variable(ir::kRow, kernel_.rows))));
    print_prefetches(kernel_, schedule_, print_);
    print_row(1);
    if (has_shared_rows()) barrier();
  }

  bool has_shared_rows() const { return !schedule_.shared_offsets.empty(); }

  void declare_row_arrays() {
    for (const auto& [buffer, storage_class] : schedule_.storage) {
      if (storage_class == StorageClass::Shared) continue;
      const ir::Buffer& local = program_.buffers[buffer];
      int64_t size = storage_class == StorageClass::Exchanged ? 1 : local.shape[0].factor;
      for (size_t i = 0; i < kernel_.loops.size() && storage_class == StorageClass::Distributed;
           ++i) {
        if (kernel_.loops[i].columns == local.shape[0]) size = steps(i) * schedule_.widths[i];
      }
      print_.out.line("{} {}[{}];", unit_.name({local.dtype}), print_.buffer_name(buffer), size);
    }
  }

  void print_row(int row_width) {
    declare_row_arrays();
    print_nests(kernel_, print_, interrupts_,
                {[&](size_t first, size_t end) { print_loops(first, end, row_width); },
                 [&](BufferId condition) { return print_.buffer_name(condition) + "[0]"; }});
  }

  void print_loops(size_t first, size_t end, int row_width) {
    for (size_t i = first; i < end; ++i) {
      for (const Statement& statement : kernel_.loops[i].statements) {
        if (statement.kind == StatementKind::RowTotal)
          declare_accumulator(statement, 1, steps(i) * schedule_.widths[i]);
      }
    }
    const bool may_lack_row =
        row_threads_ > 1 && ir::divisor_of(expressions_.size(kernel_.rows)) % rows_in_block_ != 0;
    std::optional<Printer::Scope> has_row;
    for (size_t i = first; i < end; ++i) {
      const bool needs_all_threads = !ir::runnings_of(kernel_.loops[i]).empty();
      if (needs_all_threads) has_row.reset();
      if (may_lack_row && !has_row && !needs_all_threads)
        has_row.emplace(print_.open(text("if (row < {})", print_.size(kernel_.rows))));
      print_loop(i, row_width, may_lack_row);
      for (const Statement& statement : kernel_.loops[i].statements) {
        if (statement.kind != StatementKind::RowTotal) continue;
        has_row.reset();
        const int stride = schedule_.interleaves_rows ? rows_in_block_ : 1;
        print_.store(statement.destination,
                     reduce(statement, expressions_.number(0), row_threads_ * stride, stride));
      }
      if (!schedule_.waits_after[i]) continue;
      has_row.reset();
      barrier();
    }
  }

  // The loop over this thread's variables, with each Local addressed as its storage class needs.
  ir::ColumnLoop localized(size_t index, int row_width) {
    ir::ColumnLoop loop = kernel_.loops[index];
    const auto split = [&](int slot, Extent extent, int width) {
      const Expr whole = expressions_.variable(slot, program_.symbols.divide_up(extent, width));
      return expressions_.add(expressions_.scale(whole, width), variable(ir::kLane, width));
    };
    const Expr own_column = split(ir::kColumn, loop.columns, schedule_.widths[index]);
    ir::Rewriter rewriter(expressions_, [&](Expr load) {
      const auto storage_class = schedule_.storage.find(load->buffer());
      if (storage_class == schedule_.storage.end() ||
          storage_class->second == StorageClass::Private)
        return load;
      const int64_t size = program_.buffers[load->buffer()].shape[0].factor;
      if (storage_class->second == StorageClass::Exchanged &&
          (load->operands[0] != own_column || loop.columns != size))
        return as_exchange(load, program_);
      if (storage_class->second != StorageClass::Shared)
        return program_.load(load->buffer(), {register_of_column(index), load->operands[0]});
      // The arrays of lone threads are interleaved, so that those of a warp use different banks.
      const Expr slot = expressions_.variable(ir::kRowInBlock, rows_in_block_);
      const Expr position =
          row_threads_ == 1
              ? expressions_.add(expressions_.scale(load->operands[0], rows_in_block_), slot)
              : expressions_.add(expressions_.scale(slot, size), load->operands[0]);
      return program_.load(load->buffer(), {position, load->operands[1]});
    });
    rewriter.set(ir::kRow, split(ir::kRow, kernel_.rows, row_width));
    rewriter.set(ir::kColumn, own_column);
    for (Statement& statement : loop.statements) {
      if (statement.kind != StatementKind::Total && statement.kind != StatementKind::RowTotal)
        continue;
      const Expr address =
          is_column_total(statement) ? register_of_column(index) : expressions_.number(0);
      statement.destination =
          program_.load(accumulators_.at(statement.destination->buffer()), {address});
      statement.value = expressions_.cast(statement.value, statement.destination->dtype);
    }
    ir::rewrite(loop, rewriter);
    return loop;
  }

  void print_loop(size_t index, int row_width, bool may_lack_row) {
    const ir::ColumnLoop loop = localized(index, row_width);
    const GpuStatements context = {schedule_, shared_, private_copies_, print_};
    print_exchanges(loop, false, row_threads_, print_);
    if (loop.columns == 1) {
      print_gpu_statements(loop, row_width, context);
      return;
    }
    const int width = schedule_.widths[index];
    // All the threads of a block make each step of a running reduction, whether or not they have
    // a row or a column.
    std::optional<RunningPrinter> running;
    if (!ir::runnings_of(loop).empty())
      running.emplace(loop, width, steps(index), shared_, context);
    if (!running || !may_lack_row) {
      print_.hoist(ir::roots_of(loop), bit(ir::kColumn) | bit(ir::kStep) | bit(ir::kLane),
                   loop.columns);
    }
    const Expr vectors = expressions_.quotient(loop.count, expressions_.number(width));
    const Expr trips =
        loop.columns.is_static() && steps(index) <= cost::gpu::kMostUnrolledTrips
            ? expressions_.number(steps(index))
            : expressions_.quotient(
                  expressions_.add(running ? expressions_.quotient(expressions_.size(loop.columns),
                                                                   expressions_.number(width))
                                           : vectors,
                                   expressions_.number(row_threads_ - 1)),
                  expressions_.number(row_threads_));
    const std::string limit = print_(vectors);
    const std::string last = print_(trips);
    const bool has_arrays = std::ranges::any_of(accesses_of(loop), [&](Expr access) {
      return program_.buffers[access->buffer()].kind == ir::Buffer::Kind::Local &&
             !shared_.holds(access->buffer()) && !access->operands[0]->is_number();
    });
    const bool is_light =
        cost_of(loop, program_, ~ir::Dependence{0}) * width <= cost::gpu::kMostUnrolledCycles;
    const int64_t most_unrolled = has_arrays ? cost::gpu::kMostUnrolledTripsOverArrays
                                  : is_light ? cost::gpu::kMostUnrolledTrips
                                             : 1;
    const bool unrolls = trips->is_number() && trips->number <= most_unrolled;
    print_.out.line("#pragma unroll{}", unrolls ? "" : !is_light ? " 1" : width == 1 ? " 8" : " 4");
    const Expr column = expressions_.variable(ir::kColumn, loop.columns);
    const std::string type = unit_.name(print_.type_of(column));
    const auto each_step = print_.open(text("for ({} step = 0; step < {}; ++step)", type, last));
    print_.out.line("const {} column = {};", type,
                    row_threads_ == 1 ? "step" : text("step * {} + member", row_threads_));
    if (running) {
      const std::string has_row =
          may_lack_row ? text("row < {} && ", print_.size(kernel_.rows)) : "";
      return running->print_step(text("{}column < {}", has_row, limit));
    }
    std::optional<Printer::Scope> has_column;
    if (ir::divisor_of(vectors) % row_threads_ != 0 ||
        (trips->is_number() && !vectors->is_number()))
      has_column.emplace(print_.open(text("if (column < {})", limit)));
    print_exchanges(loop, true, row_threads_, print_);
    print_gpu_statements(loop, width, context);
  }

  const ir::Kernel& kernel_;
  const Schedule& schedule_;
  SharedMemory& shared_;
  Printer& print_;
  InterruptPrinter& interrupts_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  TranslationUnit& unit_;
  const int row_threads_, rows_in_block_;
  bool outlines_row_totals_ = false;
  // By the buffer that gets the result.
  std::map<BufferId, BufferId> accumulators_, private_copies_;
};

}  // namespace

void print_gpu_kernel(const ir::Kernel& kernel, const Schedule& schedule, SharedMemory& shared,
                      Printer& printer, InterruptPrinter& interrupts) {
  const int64_t used = shared.used;
  printer.unrolled = schedule.unrolled;
  GpuKernelPrinter(kernel, schedule, shared, printer, interrupts).print();
  shared.used = used;
}

}  // namespace kiln::codegen
