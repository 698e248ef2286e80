#include "codegen/cpu/kernel.h"

#include <algorithm>
#include <optional>
#include <set>

#include "codegen/cpu/interior.h"
#include "codegen/print/control.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::bit;
using ir::BufferId;
using ir::Expr;
using ir::Statement;
using StatementKind = Statement::Kind;
using Kind = ir::Expression::Kind;

class CpuKernelPrinter {
 public:
  CpuKernelPrinter(const ir::Kernel& kernel, const Schedule& schedule, Printer& printer,
                   InterruptPrinter& interrupts)
      : kernel_(kernel),
        schedule_(schedule),
        print_(printer),
        interrupts_(interrupts),
        program_(printer.program),
        expressions_(*printer.program.expressions),
        unit_(printer.unit) {
    for (size_t i = 0; i < kernel.loops.size(); ++i) {
      if (!schedule.along_columns[i]) continue;
      for (const Expr access : accesses_of(kernel.loops[i])) row_major_.insert(access->buffer());
    }
  }

  void print() {
    std::string begin = "0";
    std::string end = print_.size(kernel_.rows);
    const int width = schedule_.row_width;
    if (schedule_.grid != 1) {
      const std::string length = print_.size(schedule_.chunk_rows);
      print_.out.line("const i64 begin = block * {0} < {1} ? block * {0} : {1};", length, end);
      print_.out.line("const i64 end = begin + {0} < {1} ? begin + {0} : {1};", length, end);
      begin = "begin";
      end = "end";
    }
    interrupts_.print_own_fuel(kernel_);
    if (kernel_.nests.empty())
      print_.hoist(ir::roots_of(kernel_), bit(ir::kRow) | bit(ir::kColumn) | ir::kIndirect, 1);
    for_each_statement(
        kernel_, [&](size_t loop, const Statement& statement) { start_shared(loop, statement); });
    const bool is_static = kernel_.rows.is_static();
    const std::string divided = width == 1 ? "" : text(" / {}", width);
    if (!is_static || kernel_.rows.factor >= width) {
      // A chunk past the last whole vector has no vector to do.
      print_rows(width, begin == "0" ? begin : text("(begin + {}){}", width - 1, divided),
                 end + divided);
    }
    if (ir::divisor_of(expressions_.size(kernel_.rows)) % width != 0) {
      const Expr vectors =
          expressions_.quotient(expressions_.size(kernel_.rows), expressions_.number(width));
      const std::string tail = schedule_.grid == 1 ? print_(expressions_.scale(vectors, width))
                                                   : text("end - (end - begin) % {}", width);
      print_rows(1, tail, end);
    }
    for_each_statement(kernel_, [&](size_t loop, const Statement& statement) {
      if (statement.kind == StatementKind::Total) finish_total(kernel_.loops[loop], statement);
    });
  }

 private:
  // `copies` elements for each of its columns; lanes that would collide each have their own.
  struct Accumulator {
    BufferId buffer;
    int copies;
  };

  Expr lane(int width) {
    return width == 1 ? expressions_.number(0) : expressions_.variable(ir::kLane, width);
  }

  // width * variable + within
  Expr split(int slot, Extent extent, int width, Expr within) {
    const Expr whole = expressions_.variable(slot, program_.symbols.divide_up(extent, width));
    return expressions_.add(expressions_.scale(whole, width), within);
  }

  void fill(Expr first, Extent size, ir::Reduction reduction) {
    print_.width = 1;
    const std::string start = print_(first->operands[0]);
    print_.out.line("for (i64 i = 0; i < {}; ++i) {}[{}i] = {};", print_.size(size),
                    print_.buffer_name(first->buffer()), start == "0" ? "" : start + " + ",
                    unit_.literal(expressions_.identity(reduction, first->dtype)));
  }

  void declare_accumulator(const Statement& statement, int64_t columns, int copies, int64_t terms) {
    const DType dtype = accumulator_dtype(statement.reduction, statement.value->dtype, terms);
    const BufferId buffer =
        program_.add({.kind = ir::Buffer::Kind::Local, .dtype = dtype, .name = "total"});
    accumulators_[statement.destination->buffer()] = {buffer, copies};
    print_.out.line("alignas(64) {} {}[{}];", unit_.name({dtype}), print_.buffer_name(buffer),
                    columns * copies);
    const Expr first = program_.load(buffer, {expressions_.number(0)});
    if (columns > 1) {
      fill(first, columns * copies, statement.reduction);
      return;
    }
    const Type type = {dtype, copies};
    print_.out.line(
        "*({}*){} = {};", unit_.name(type), print_.buffer_name(buffer),
        unit_.splat(unit_.literal(expressions_.identity(statement.reduction, dtype)), type));
  }

  void start_shared(size_t loop, const Statement& statement) {
    if (statement.kind == StatementKind::Scatter && statement.fresh) {
      const BufferId buffer = statement.destination->buffer();
      fill(own_partial(program_.load(buffer, {expressions_.number(0)}), schedule_, program_),
           partial_size(buffer, schedule_, program_), statement.reduction);
    }
    if (statement.kind != StatementKind::Total) return;
    const Extent columns = kernel_.loops[loop].columns;
    const bool along = schedule_.along_columns[loop];
    const bool by_column = is_column_total(statement);
    const int copies = !along ? schedule_.row_width : by_column ? 1 : schedule_.widths[loop];
    const int64_t rows = schedule_.chunk_rows.is_static() ? schedule_.chunk_rows.factor : INT32_MAX;
    const int64_t terms =
        std::min<int64_t>(rows, INT32_MAX) *
        (by_column ? 1 : std::min<int64_t>(program_.estimate(columns), INT32_MAX));
    declare_accumulator(statement, by_column ? columns.factor : 1, copies, terms / copies);
  }

  // Reduces the copies of one element, and converts it to the statement's dtype.
  std::string reduce_copies(const Statement& statement, Expr element) {
    const auto [buffer, copies] = accumulators_.at(statement.destination->buffer());
    const DType dtype = program_.buffers[buffer].dtype;
    print_.width = copies;
    std::string value = print_(program_.load(
        buffer, {expressions_.add(expressions_.scale(element, copies), lane(copies))}));
    print_.width = 1;
    value = print_.across_lanes(value, {dtype, copies}, statement.reduction);
    return unit_.convert(value, dtype, {statement.value->dtype});
  }

  void finish_total(const ir::ColumnLoop& loop, const Statement& statement) {
    print_.width = 1;
    const Expr destination = own_partial(statement.destination, schedule_, program_);
    if (!is_column_total(statement)) {
      print_.store(destination, reduce_copies(statement, expressions_.number(0)));
      return;
    }
    const Expr column = expressions_.variable(ir::kColumn, loop.columns);
    const auto columns = print_.open_loop(column);
    print_.store(destination, reduce_copies(statement, column));
  }

  // Makes expressions refer to row `within` of a group of `rows_` rows.
  ir::Rewriter for_row(Expr within) {
    ir::Rewriter rewriter(expressions_, [this, within](Expr load) {
      if (!schedule_.storage.contains(load->buffer())) return load;
      const int64_t size = program_.buffers[load->buffer()].shape[0].factor;
      const Expr address =
          row_major_.contains(load->buffer())
              ? expressions_.add(expressions_.scale(within, size), load->operands[0])
              : expressions_.add(expressions_.scale(load->operands[0], rows_), within);
      return program_.load(load->buffer(), {address, load->operands[1]});
    });
    rewriter.set(ir::kRow, split(ir::kRow, kernel_.rows, rows_, within));
    return rewriter;
  }

  void print_rows(int rows, const std::string& begin, const std::string& end) {
    rows_ = rows;
    print_.width = 1;
    const auto scope = print_.open_loop(expressions_.variable(ir::kRow, kernel_.rows), begin, end);
    for (const auto& [buffer, storage_class] : schedule_.storage) {
      const ir::Buffer& local = program_.buffers[buffer];
      const int64_t size = local.shape[0].factor * rows;
      print_.out.line("{}{} {}[{}];", size > 1 ? "alignas(64) " : "", unit_.name({local.dtype}),
                      print_.buffer_name(buffer), size);
    }
    print_nests(kernel_, print_, interrupts_,
                {[&](size_t first, size_t last) { print_loops(first, last); },
                 [&](BufferId condition) { return holds_for_any(condition); }});
  }

  void print_loops(size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      if (schedule_.along_columns[i]) {
        print_along_columns(i);
      } else {
        print_across_rows(kernel_.loops[i]);
      }
    }
    print_.width = 1;
  }

  std::string holds_for_any(BufferId condition) {
    const std::string flags = print_.buffer_name(condition);
    if (rows_ == 1) return flags + "[0]";
    return text("__builtin_reduce_or(*(const {}*){})", unit_.name({DType::Bool, rows_}), flags);
  }

  void print_across_rows(const ir::ColumnLoop& original) {
    ir::Rewriter rewriter = for_row(lane(rows_));
    ir::ColumnLoop loop = original;
    ir::rewrite(loop, rewriter);
    const Expr column = expressions_.variable(ir::kColumn, loop.columns);
    for (const Statement& statement : loop.statements) {
      if (statement.kind == StatementKind::RowTotal)
        declare_accumulator(statement, 1, rows_, loop.columns.factor);
    }
    print_.width = rows_;
    if (loop.columns == 1) {
      // A kernel's other loops may need the values of this one, so those must stay in scope.
      const bool is_alone = kernel_.loops.size() == 1 && rows_ > 1;
      print_with_interior(loop, ir::kRow, is_alone ? expressions_.size(kernel_.rows) : nullptr,
                          print_,
                          [&](const ir::ColumnLoop& part) { print_statements(part, column); });
      return;
    }
    print_.hoist(ir::roots_of(loop), bit(ir::kColumn), loop.columns);
    {
      print_.out.line("#pragma unroll{}",
                      is_long_chain(kernel_) && loop.columns.factor >= cost::cpu::kShortestVectorRow
                          ? " 1"
                          : "");
      const auto columns = print_.open_loop(column);
      print_statements(loop, column);
    }
    for (const Statement& statement : loop.statements) {
      if (statement.kind != StatementKind::RowTotal) continue;
      const Expr total =
          program_.load(accumulators_.at(statement.destination->buffer()).buffer, {lane(rows_)});
      print_.store(statement.destination, print_(total));
    }
  }

  // The costly values that a loop needs once a row, which all the group's rows compute together.
  std::vector<std::pair<Expr, std::string>> share_row_values(const ir::ColumnLoop& loop) {
    constexpr ir::Dependence kInner = bit(ir::kColumn) | bit(ir::kSerial);
    std::vector<Expr> candidates = ir::roots_of(loop);
    for (const Expr part : ir::subexpressions(candidates)) {
      if (part->depends_on(kInner))
        candidates.insert(candidates.end(), part->operands.begin(), part->operands.end());
    }
    ir::Rewriter across = for_row(lane(rows_));
    print_.width = rows_;
    std::vector<std::pair<Expr, std::string>> values;
    for (const Expr value : candidates) {
      if (value->kind != Kind::Apply || value->depends_on(kInner) ||
          !value->depends_on(bit(ir::kRow)))
        continue;
      if (!loop.columns.is_static() && value->depends_on(ir::kIndirect)) continue;
      values.emplace_back(value, print_.widened(across(value)) + "[slot]");
    }
    print_.width = 1;
    return values;
  }

  void print_along_columns(size_t index) {
    const ir::ColumnLoop& original = kernel_.loops[index];
    const int width = schedule_.widths[index];
    const Expr slot =
        rows_ == 1 ? expressions_.number(0) : expressions_.variable(ir::kRowInBlock, rows_);
    ir::Rewriter rewriter = for_row(slot);
    ir::ColumnLoop loop = original;
    ir::rewrite(loop, rewriter);
    std::optional<Printer::Scope> each_row;
    print_.width = 1;
    if (rows_ > 1) {
      const auto values = share_row_values(original);
      each_row.emplace(print_.open_loop(slot));
      for (const auto& [value, name] : values) print_.bind(rewriter(value), name);
    }
    print_.hoist(ir::roots_of(loop), bit(ir::kColumn), loop.columns);
    for (const Statement& statement : loop.statements) {
      if (statement.kind != StatementKind::RowTotal) continue;
      declare_accumulator(statement, 1, width, program_.estimate(loop.columns) / width);
    }
    const Expr vectors = expressions_.quotient(loop.count, expressions_.number(width));
    if (vectors != expressions_.number(0)) {
      const bool prefetches = index == schedule_.prefetching_loop;
      print_columns(loop, width, "0", print_(vectors),
                    prefetches ? schedule_.prefetches : std::span<const Expr>());
    }
    if (ir::divisor_of(loop.count) % width != 0) {
      print_columns(loop, 1, print_(expressions_.scale(vectors, width)), print_(loop.count));
    }
    for (const Statement& statement : loop.statements) {
      if (statement.kind != StatementKind::RowTotal) continue;
      print_.store(statement.destination, reduce_copies(statement, expressions_.number(0)));
    }
  }

  void print_columns(ir::ColumnLoop loop, int width, const std::string& begin,
                     const std::string& end, std::span<const Expr> prefetches = {}) {
    const Expr column = split(ir::kColumn, loop.columns, width, lane(width));
    ir::rewrite(loop, ir::Rewriter(expressions_).set(ir::kColumn, column));
    const auto columns =
        print_.open_loop(expressions_.variable(ir::kColumn, loop.columns), begin, end);
    for (const Expr access : prefetches) {
      for (int first = 0; first < width;
           first += cost::cpu::kCacheLineBytes / size_of(access->dtype)) {
        const Expr at = split(ir::kColumn, loop.columns, width, expressions_.number(first));
        const Expr position = ir::Rewriter(expressions_).set(ir::kColumn, at)(access);
        print_.out.line("__builtin_prefetch(&{}, 0, 2);", print_.element(position));
      }
    }
    print_.width = width;
    print_with_interior(loop, ir::kColumn, width > 1 ? loop.count : nullptr, print_,
                        [&](const ir::ColumnLoop& part) { print_statements(part, column); });
    print_.width = 1;
  }

  // The statement, redirected to its accumulator or partial result.
  Statement redirected(Statement statement, Expr column) {
    if (statement.kind == StatementKind::Scatter)
      statement.destination = own_partial(statement.destination, schedule_, program_);
    if (statement.kind != StatementKind::Total && statement.kind != StatementKind::RowTotal)
      return statement;
    const auto [buffer, copies] = accumulators_.at(statement.destination->buffer());
    Expr address = copies == 1 ? expressions_.number(0) : lane(print_.width);
    if (statement.kind == StatementKind::Total &&
        statement.destination->depends_on(bit(ir::kColumn) | bit(ir::kLane))) {
      address = expressions_.add(address, expressions_.scale(column, copies));
    }
    statement.destination = program_.load(buffer, {address});
    statement.value = expressions_.cast(statement.value, statement.destination->dtype);
    return statement;
  }

  // A scatter of `true` need not wait to read what it replaces.
  static bool only_marks(const Statement& statement) {
    const Expr value = statement.value;
    return statement.kind == StatementKind::Scatter &&
           statement.reduction == ir::Reduction::Maximum && value->dtype == DType::Bool &&
           value->kind == ir::Expression::Kind::Constant && value->number == 1;
  }

  void print_statements(const ir::ColumnLoop& loop, Expr column) {
    std::vector<Statement> statements = loop.statements;
    for (Statement& statement : statements) statement = redirected(statement, column);
    for (const Statement& statement : print_.compute(statements)) {
      if (statement.kind == StatementKind::Running) {
        print_.running(statement);
        continue;
      }
      const bool stores = statement.kind == StatementKind::Store || only_marks(statement);
      const ir::Reduction reduction = stores ? ir::Reduction::Assign : statement.reduction;
      if (statement.kind == StatementKind::Scatter) {
        print_.scatter(statement.destination, reduction, print_.widened(statement.value));
      } else {
        print_.accumulate(statement.destination, reduction, print_.widened(statement.value));
      }
    }
  }

  const ir::Kernel& kernel_;
  const Schedule& schedule_;
  Printer& print_;
  InterruptPrinter& interrupts_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  TranslationUnit& unit_;
  int rows_ = 1;                  // Taken together in the loop being printed.
  std::set<BufferId> row_major_;  // Locals that lie row by row. In the rest, rows are interleaved.
  std::map<BufferId, Accumulator> accumulators_;  // By the buffer that gets the total.
};

}  // namespace

void print_cpu_kernel(const ir::Kernel& kernel, const Schedule& schedule, Printer& printer,
                      InterruptPrinter& interrupts) {
  CpuKernelPrinter(kernel, schedule, printer, interrupts).print();
}

}  // namespace kiln::codegen
