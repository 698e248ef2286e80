// A tile's rows are the lanes of two registers. So a row's totals need no work across lanes, and a
// product's right operand is read one number at a time, wherever it lies.
#include "codegen/cpu/sweep.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/processors.h"
#include "codegen/print/sweep_frame.h"
#include "ir/kernel/sweep_cost.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Sweep;
using Sink = Sweep::Sink;
using namespace cost::sweep::cpu;

int lanes_for(const Sweep& sweep, const ScheduleOverrides& overrides, const Target& target) {
  if (overrides.width > 0) return std::max(overrides.width, 2);
  int bytes = 4;
  for (const Sweep::Source& source : sweep.sources)
    bytes = std::max(bytes, size_of(source.term->dtype));
  for (const Sink& sink : sweep.sinks) {
    if (is_float(sink.term->dtype)) bytes = std::max(bytes, size_of(sink.term->dtype));
  }
  const int native = target.vector_bytes / bytes;
  return sweep.rows.is_static() && sweep.rows.factor <= native ? native : 2 * native;
}

int columns_at_once(const Target& target) {
  const int registers = processor_named(target.architecture).vector_registers;
  return registers >= 32 ? kWideColumnsAtOnce : kColumnsAtOnce;
}

class CpuSweepPrinter {
 public:
  CpuSweepPrinter(const Sweep& sweep, const ScheduleOverrides& overrides, Printer& printer)
      : sweep_(sweep),
        print_(printer),
        program_(printer.program),
        expressions_(*printer.program.expressions),
        unit_(printer.unit),
        lanes_(lanes_for(sweep, overrides, unit_.target)),
        at_once_(overrides.width > 0 ? 2 : columns_at_once(unit_.target)),
        width_(int64_t{at_once_} * (overrides.width > 0 ? 2 : kGroupsInTile)),
        frame_(sweep, lanes_, width_, sweep.segments, printer),
        lane_(expressions_.variable(ir::kLane, lanes_)),
        row_(clamped(expressions_.add(frame_.top, lane_), sweep.rows, lanes_)) {}

  Extent print() {
    Symbols& symbols = program_.symbols;
    const Extent chunks =
        symbols.maximum(symbols.minimum(frame_.tasks(), cost::cpu::kMostChunks), 1);
    const auto each_task = print_.open(
        text("for (i64 task = {0} * ({1}) / ({2}); task < ({0} + 1) * ({1}) / ({2}); ++task)",
             chunks == 1 ? "0" : "block", print_.size(frame_.tasks()), print_.size(chunks)));
    frame_.print_task("task");
    print_.width = lanes_;
    declare_arrays();
    {
      const auto each_tile = frame_.open_column_tiles();
      count_ = frame_.columns_in_tile();
      for (size_t i = 0; i < sweep_.sources.size(); ++i) print_source(i);
      for (size_t i = 0; i < sweep_.sinks.size(); ++i) {
        if (sweep_.sinks[i].so_far != nullptr) print_leader(i);
      }
      print_elements();
      for (size_t i = 0; i < sweep_.sinks.size(); ++i) {
        if (ir::has_depth(sweep_.sinks[i])) print_deep_sink(i);
      }
    }
    for (size_t i = 0; i < sweep_.sinks.size(); ++i) print_results(i);
    return chunks;
  }

 private:
  // The arrays of a source or sink, each of vectors.
  struct Arrays {
    BufferId totals = -1;               // Of a Best, the term to beat.
    std::vector<BufferId> packed;       // The left operands.
    BufferId values = -1, places = -1;  // A Best's lists, lane by lane.
    int64_t chunk = 0;
    bool stays_packed = false;
  };

  Expr clamped(Expr position, Extent extent, int64_t multiple) {
    const Expr size = expressions_.size(extent);
    if (ir::divisor_of(size) % multiple == 0) return position;
    return expressions_.minimum(position, expressions_.add(size, expressions_.number(-1)));
  }

  Expr vector_at(BufferId array, Expr position) {
    return program_.load(array, {expressions_.add(expressions_.scale(position, lanes_), lane_)});
  }

  Expr identity(const Sweep::Contraction& contraction, DType dtype) {
    return expressions_.identity(contraction.reduction, dtype);
  }

  void store(Expr destination, Expr value) {
    print_.store(destination, print_.widened(expressions_.cast(value, destination->dtype)));
  }

  void declare_arrays() {
    int64_t room = kMostPackedBytes;
    for (const Sweep::Source& source : sweep_.sources) {
      const DType dtype = total_dtype(source, source.depth, program_);
      Arrays& arrays = sources_.emplace_back();
      arrays.totals = frame_.array("tile", dtype, width_ * lanes_);
      arrays.chunk = dtype == source.term->dtype ? kChunk : cost::kLongestPlainSum;
      const std::vector<Expr> left = ir::operands_of(source).left;
      const int64_t bytes = std::ssize(left) * source.depth.factor * lanes_ * size_of(dtype);
      arrays.stays_packed = source.depth.is_static() && bytes <= room;
      const int64_t length = arrays.stays_packed ? source.depth.factor : arrays.chunk;
      for (const Expr operand : left)
        arrays.packed.push_back(frame_.array("packed", operand->dtype, length * lanes_));
      if (!arrays.stays_packed) continue;
      room -= bytes;
      const auto has_columns = print_.open("if (first_tile < end_tile)");
      pack(source, arrays, expressions_.number(0), print_.size(source.depth));
    }
    for (const Sink& sink : sweep_.sinks) sinks_.push_back(arrays_of(sink));
  }

  Arrays arrays_of(const Sink& sink) {
    Arrays arrays;
    const int64_t size = sink.depth.factor * lanes_;
    const DType dtype = sink.term->dtype;
    if (sink.kind == Sink::Kind::Best) {
      const Expr worst = ir::worst_of(expressions_, sink.reduction, dtype);
      arrays.totals = frame_.array("bar", dtype, lanes_, worst);
      arrays.values = frame_.array("best", dtype, size, worst);
      arrays.places = frame_.array("places", DType::I64, size);
    } else if (sink.kind == Sink::Kind::Total) {
      const DType wide = total_dtype(sink, sweep_.columns, program_);
      const int64_t padded =
          sink.depth == 1 ? 1 : divide_up(sink.depth.factor, at_once_) * at_once_;
      arrays.totals = frame_.array("total", wide, padded * lanes_, identity(sink, wide));
      for (const Expr operand :
           ir::has_depth(sink) ? ir::operands_of(sink).left : std::vector<Expr>())
        arrays.packed.push_back(frame_.array("packed", operand->dtype, width_ * lanes_));
    }
    return arrays;
  }

  void pack(const Sweep::Source& source, const Arrays& arrays, Expr first,
            const std::string& count) {
    const Expr step = expressions_.variable(ir::kStep, source.depth);
    const auto each_step = print_.open_loop(step, "0", count);
    ir::Rewriter rewriter(expressions_);
    rewriter.set(ir::kRow, row_).set(ir::kSerial, expressions_.add(first, step));
    const std::vector<Expr> left = ir::operands_of(source).left;
    for (size_t i = 0; i < left.size(); ++i)
      store(vector_at(arrays.packed[i], step), rewriter(left[i]));
  }

  // Makes expressions refer to the tile's column `within`.
  ir::Rewriter at_column(Expr within) {
    ir::Rewriter rewriter(expressions_);
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Expr element = sweep_.sources[i].element;
      rewriter.replace(element,
                       expressions_.cast(vector_at(sources_[i].totals, within), element->dtype));
    }
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (sweep_.sinks[i].so_far != nullptr)
        rewriter.replace(sweep_.sinks[i].so_far,
                         vector_at(sinks_[i].totals, expressions_.number(0)));
    }
    rewriter.set(ir::kRow, row_).set(ir::kColumn, expressions_.add(frame_.left, within));
    return rewriter;
  }

  // Reduces `count` steps of each of the terms in registers, and returns the names of the results.
  std::vector<std::string> contract(const Sweep::Contraction& contraction, bool is_plain_product,
                                    const std::vector<Expr>& terms, Expr step,
                                    const std::string& count) {
    const Type type = {contraction.term->dtype, lanes_};
    std::vector<std::string> sums;
    for (size_t i = 0; i < terms.size(); ++i) {
      print_.out.line("{} {} = {};", unit_.name(type), sums.emplace_back(print_.fresh_name("sum")),
                      print_.widened(identity(contraction, type.dtype)));
    }
    print_.hoist(terms, ir::bit(ir::kStep) | ir::bit(ir::kLane), 1);
    print_.out.line("#pragma unroll 2");
    const auto each_step = print_.open_loop(step, "0", count);
    for (size_t i = 0; i < terms.size(); ++i) {
      const bool is_fused = contraction.is_product && is_plain_product && is_float(type.dtype) &&
                            terms[i]->function == ir::Function::Multiply;
      const std::string next =
          is_fused ? unit_.apply(ir::Function::MultiplyAdd, type, type.dtype,
                                 std::array{print_.widened(terms[i]->operands[0]),
                                            print_.widened(terms[i]->operands[1]), sums[i]})
                   : unit_.combine(contraction.reduction, type, sums[i],
                                   print_.let(type, print_.widened(terms[i])));
      print_.out.line("{} = {};", sums[i], next);
    }
    return sums;
  }

  void add_to(Expr total, ir::Reduction reduction, const std::string& sum, DType dtype) {
    const Type wide = {total->dtype, lanes_};
    print_.accumulate(total, reduction, print_.let(wide, unit_.convert(sum, dtype, wide)));
  }

  void print_source(size_t index) {
    const Sweep::Source& source = sweep_.sources[index];
    const Arrays& arrays = sources_[index];
    const Extent chunks = program_.symbols.divide_up(source.depth, arrays.chunk);
    if (chunks != 1) {
      const Expr column = expressions_.variable(ir::kColumn, width_);
      const auto each_column = print_.open_loop(column);
      const Expr total = vector_at(arrays.totals, column);
      store(total, identity(source, total->dtype));
    }
    const auto each_chunk = print_.open_loop(expressions_.variable(ir::kChunk, chunks));
    const Expr first = expressions_.scale(frame_.variable(ir::kChunk, chunks), arrays.chunk);
    const std::string count = print_(expressions_.minimum(
        expressions_.number(arrays.chunk),
        expressions_.add(expressions_.size(source.depth), expressions_.scale(first, -1))));
    if (!arrays.stays_packed) pack(source, arrays, first, count);
    const Expr group = expressions_.variable(ir::kColumn, width_ / at_once_);
    const auto each_group =
        print_.open_loop(group, "0", text("({} + {}) / {}", count_, at_once_ - 1, at_once_));
    const Expr step = expressions_.variable(ir::kStep, arrays.chunk);
    const Expr depth = expressions_.add(first, step);
    const ir::TileOperands operands = ir::operands_of(source);
    std::vector<Expr> terms;
    for (int i = 0; i < at_once_; ++i) {
      ir::Rewriter rewriter(expressions_);
      for (size_t j = 0; j < operands.left.size(); ++j)
        rewriter.replace(operands.left[j],
                         vector_at(arrays.packed[j], arrays.stays_packed ? depth : step));
      rewriter.set(ir::kRow, row_).set(ir::kSerial, depth);
      rewriter.set(ir::kColumn, clamped(expressions_.add(frame_.left, in_group(group, i)),
                                        sweep_.columns, at_once_));
      terms.push_back(rewriter(source.term));
    }
    const auto sums = contract(source, operands.is_plain_product, terms, step, count);
    for (int i = 0; i < at_once_; ++i) {
      add_to(vector_at(arrays.totals, in_group(group, i)),
             chunks == 1 ? ir::Reduction::Assign : source.reduction, sums[i], source.term->dtype);
    }
  }

  Expr in_group(Expr group, int member) {
    return expressions_.add(expressions_.scale(group, at_once_), expressions_.number(member));
  }

  void print_leader(size_t index) {
    const Sink& leader = sweep_.sinks[index];
    const auto scope = print_.open();
    const Expr zero = expressions_.number(0), step = expressions_.variable(ir::kStep, width_);
    const std::string best =
        contract(leader, false, {at_column(step)(leader.term)}, step, count_)[0];
    const Expr now = vector_at(sinks_[index].totals, zero);
    const Expr before = vector_at(frame_.array("before", now->dtype, lanes_), zero);
    {
      const auto reading = print_.open();
      store(before, now);
    }
    print_.accumulate(now, leader.reduction, best);
    for (size_t i = 0; i < sinks_.size(); ++i) {
      const Sink& follower = sweep_.sinks[i];
      if (follower.leader != static_cast<int>(index)) continue;
      const Expr depth = expressions_.variable(ir::kStep, follower.depth);
      const Expr total = vector_at(sinks_[i].totals, depth);
      const Expr value = ir::corrected(expressions_, follower, total, before, now);
      print_.hoist({&value, 1}, ir::bit(ir::kStep), 1);
      const auto each_step = print_.open_loop(depth);
      store(total, value);
    }
  }

  void print_elements() {
    const auto scope = print_.open();
    const Expr zero = expressions_.number(0), column = expressions_.variable(ir::kStep, width_);
    ir::Rewriter rewriter = at_column(column);
    std::vector<ir::Statement> statements;
    std::map<size_t, Expr> sums;
    for (size_t i = 0; i < sinks_.size(); ++i) {
      const Sink& sink = sweep_.sinks[i];
      if (ir::has_depth(sink)) {
        const std::vector<Expr> left = ir::operands_of(sink).left;
        for (size_t j = 0; j < left.size(); ++j)
          statements.push_back(
              {.destination = vector_at(sinks_[i].packed[j], column), .value = rewriter(left[j])});
      } else if (sink.kind == Sink::Kind::Total && sink.so_far == nullptr) {
        const DType dtype = sink.term->dtype;
        sums[i] = vector_at(frame_.array("sum", dtype, lanes_, identity(sink, dtype)), zero);
        statements.push_back(
            {ir::Statement::Kind::RowTotal, sums[i], rewriter(sink.term), sink.reduction});
      }
    }
    print_.hoist(ir::roots_of(ir::ColumnLoop{.count = zero, .statements = statements}),
                 ir::bit(ir::kStep), 1);
    {
      const auto each_column = print_.open_loop(column, "0", count_);
      for (const ir::Statement& statement : print_.compute(statements))
        print_.accumulate(statement.destination, statement.reduction,
                          print_.widened(statement.value));
      for (size_t i = 0; i < sinks_.size(); ++i) {
        const Sink& sink = sweep_.sinks[i];
        if (sink.kind == Sink::Kind::Best) offer(i, rewriter(sink.term), column);
        if (sink.kind == Sink::Kind::Store) {
          write(sink.outputs[0].destination, rewriter(sink.term), ir::kColumn,
                expressions_.add(frame_.left, column));
        }
      }
    }
    for (const auto& [i, sum] : sums)
      add_to(vector_at(sinks_[i].totals, zero), sweep_.sinks[i].reduction, print_(sum), sum->dtype);
  }

  // Lanes past the last row repeat it, so they may store too. A whole tile need not.
  void write(Expr destination, Expr value, int slot, Expr position) {
    const std::string name = print_.let(
        {destination->dtype, lanes_}, print_.widened(expressions_.cast(value, destination->dtype)));
    const auto store_at = [&](Expr row) {
      print_.store(ir::Rewriter(expressions_).set(ir::kRow, row).set(slot, position)(destination),
                   name);
    };
    const Expr unclamped = expressions_.add(frame_.top, lane_);
    if (row_ == unclamped) return store_at(row_);
    {
      const auto whole = print_.open(
          text("if ({} + {} <= {})", print_(frame_.top), lanes_, print_.size(sweep_.rows)));
      store_at(unclamped);
    }
    const auto ragged = print_.open("else");
    store_at(row_);
  }

  std::string columns_seen(const std::string& tile) const {
    return text("({} - first_tile) * {}", tile, width_);
  }

  void offer(size_t index, Expr term, Expr column) {
    const Sink& sink = sweep_.sinks[index];
    const Arrays& arrays = sinks_[index];
    const int64_t kept = sink.depth.factor;
    const std::string value = print_.let({term->dtype, lanes_}, print_.widened(term));
    const std::string bar = print_(vector_at(arrays.totals, expressions_.number(0)));
    const std::string seen =
        print_.let({DType::I64}, text("{} + {}", columns_seen("column_tile"), print_(column)));
    // NaN fails the test too, and is then looked at lane by lane.
    const auto any =
        print_.open(text("if ({} < {} || !__builtin_reduce_and({} {} {}))", seen, kept, value,
                         sink.reduction == ir::Reduction::Minimum ? ">=" : "<=", bar));
    const auto each_lane = print_.open(text("for (int i = 0; i < {}; ++i)", lanes_));
    print_.out.line("if ({} >= {} && !{}({}[i], {}[i])) continue;", seen, kept,
                    declare_ranking(unit_, sink.reduction, term->dtype), value, bar);
    const std::string values = print_.buffer_name(arrays.values);
    print_.out.line("{0}({1} + i * {3}, {2} + i * {3}, {4} < {3} ? {4} : {3} - 1, {5}[i], {6});",
                    declare_insertion(unit_, sink.reduction, term->dtype, DType::I64), values,
                    print_.buffer_name(arrays.places), kept, seen, value,
                    print_(expressions_.add(frame_.left, column)));
    print_.out.line("{0}[i] = {1}[i * {2} + {2} - 1];", print_.buffer_name(arrays.totals), values,
                    kept);
  }

  void print_deep_sink(size_t index) {
    const Sink& sink = sweep_.sinks[index];
    const Expr group = expressions_.variable(ir::kColumn, divide_up(sink.depth.factor, at_once_));
    const auto each_group = print_.open_loop(group);
    const Expr step = expressions_.variable(ir::kStep, width_);
    const ir::TileOperands operands = ir::operands_of(sink);
    std::vector<Expr> terms;
    for (int i = 0; i < at_once_; ++i) {
      ir::Rewriter rewriter = at_column(step);
      for (size_t j = 0; j < operands.left.size(); ++j)
        rewriter.replace(operands.left[j], vector_at(sinks_[index].packed[j], step));
      rewriter.set(ir::kSerial, clamped(in_group(group, i), sink.depth, at_once_));
      terms.push_back(rewriter(sink.term));
    }
    const auto sums = contract(sink, operands.is_plain_product, terms, step, count_);
    for (int i = 0; i < at_once_; ++i)
      add_to(vector_at(sinks_[index].totals, in_group(group, i)), sink.reduction, sums[i],
             sink.term->dtype);
  }

  void print_results(size_t index) {
    const Sink& sink = sweep_.sinks[index];
    const Arrays& arrays = sinks_[index];
    if (sink.kind == Sink::Kind::Store) return;
    const Expr step = expressions_.variable(ir::kStep, sink.depth);
    const auto each_step = print_.open_loop(step);
    if (sink.kind == Sink::Kind::Total) {
      const Expr total = expressions_.cast(vector_at(arrays.totals, step), sink.term->dtype);
      return write(sink.outputs[0].destination, total, ir::kSerial, step);
    }
    const Expr entry = expressions_.add(expressions_.scale(lane_, sink.depth.factor), step);
    const Expr place =
        expressions_.checked(program_.load(arrays.places, {entry}), sweep_.columns, -1);
    for (const auto& [destination, label] : sink.outputs) {
      if (label == nullptr) {
        write(destination, program_.load(arrays.values, {entry}), ir::kSerial, step);
        continue;
      }
      const auto is_filled =
          print_.open(text("if (step < {0} && first_tile * {1} + step < {2})",
                           columns_seen("end_tile"), width_, print_.size(sweep_.columns)));
      write(destination,
            ir::Rewriter(expressions_).set(ir::kRow, row_).set(ir::kColumn, place)(label),
            ir::kSerial, step);
    }
  }

  const Sweep& sweep_;
  Printer& print_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  TranslationUnit& unit_;
  const int lanes_, at_once_;  // Rows of a tile, and the columns whose sums are in registers.
  const int64_t width_;
  SweepFrame frame_;
  const Expr lane_, row_;
  std::string count_;  // Of the present tile's columns.
  std::vector<Arrays> sources_, sinks_;
};

}  // namespace

Extent print_cpu_sweep(const Sweep& sweep, const ScheduleOverrides& overrides, Printer& printer) {
  return CpuSweepPrinter(sweep, overrides, printer).print();
}

}  // namespace kiln::codegen
