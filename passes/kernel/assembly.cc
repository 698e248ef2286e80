#include "passes/kernel/assembly.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/kernel/cost.h"
#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Statement;
using StatementKind = Statement::Kind;

class Assembler {
 public:
  Assembler(std::span<const RowOperation* const> operations, Context& context,
            const std::function<BufferUse(BufferId)>& use_of)
      : operations_(operations),
        program_(context.program),
        expressions_(context.expressions()),
        kernel_{.device_index = operations[0]->device_index, .rows = operations[0]->rows},
        row_(expressions_.variable(ir::kRow, kernel_.rows)) {
    for (const RowOperation* operation : operations) {
      const Statement& statement = operation->statement;
      if (statement.destination == nullptr || statement.is_shared()) continue;
      Written& written = written_[statement.destination->buffer()];
      if (written.writers == 0) written.use = use_of(statement.destination->buffer());
      written.is_total = statement.kind == StatementKind::RowTotal;
      written.is_private |= statement.kind == StatementKind::RowScatter ||
                            (operation->overwrites && written.writers > 0);
      written.use.written_elsewhere |= operation->overwrites && written.writers == 0;
      ++written.writers;
    }
  }

  ir::Kernel run() {
    std::vector<std::pair<int, Statement>> resolved;
    for (const RowOperation* operation : operations_) resolved.push_back(resolve(*operation));
    for (size_t i = 0; i < operations_.size(); ++i) {
      emit(resolved[i].first, *operations_[i], resolved[i].second);
    }
    for (const auto& [buffer, written] : written_) {
      if (written.local >= 0 && written.use.read_elsewhere && written.writers > 1) copy_out(buffer);
    }
    for (auto& [key, loop] : loops_) kernel_.loops.push_back(std::move(loop));
    return std::move(kernel_);
  }

 private:
  struct Written {
    BufferUse use;
    int writers = 0;
    int level = -1;  // Of its last writer so far. A loop can read what earlier levels wrote.
    bool is_total = false;
    bool is_private = false;  // Whether the kernel reads or updates what it wrote there.
    bool is_forwarded = false;
    BufferId local = -1;
    Expr destination = nullptr, value = nullptr;  // If a single store writes it.
  };

  Expr flat(Expr access) {
    const Shape& shape = program_.buffers[access->buffer()].shape;
    return program_.load(access->buffer(), {expressions_.flatten(access->operands, shape)});
  }

  // The access within the row's own slice of the buffer. That becomes a Local if it fits.
  Expr in_row(Expr access) {
    Written& written = written_.at(access->buffer());
    const ir::Buffer buffer = program_.buffers[access->buffer()];
    const size_t rank = written.is_total
                            ? buffer.shape.size()
                            : row_rank(program_, access->buffer(), kernel_.rows).value();
    const auto inner = std::span(buffer.shape).subspan(rank);
    const Extent size = program_.symbols.product(inner);
    const int64_t room = cost::kLargestLocal.on(program_.targets[kernel_.device_index].device);
    if (written.local < 0 && !written.use.written_elsewhere && size.is_static() &&
        size.factor * size_of(buffer.dtype) <= room) {
      written.local =
          program_.add({ir::Buffer::Kind::Local, buffer.dtype, {size}, kernel_.device_index});
    }
    if (written.local < 0)
      return program_.load(access->buffer(), {flat(access)->operands[0], row_});
    const Expr offset = expressions_.flatten(std::span(access->operands).subspan(rank), inner);
    return program_.load(written.local, {offset, row_});
  }

  Expr resolve(Expr load) {
    const auto found = written_.find(load->buffer());
    if (found == written_.end()) return flat(load);
    found->second.is_private = true;
    return in_row(load);
  }

  Written* writer_of(Expr part) {
    if (part->kind != ir::Expression::Kind::Load) return nullptr;
    const auto found = written_.find(part->buffer());
    return found == written_.end() ? nullptr : &found->second;
  }

  // Whether a later loop does better to compute the value again than to keep it.
  static bool is_cheap_again(Expr value) {
    int cycles = 0;
    for (const Expr part : ir::subexpressions({&value, 1})) {
      if (part->depends_on(ir::bit(ir::kColumn))) cycles += ir::cost_of(part);
      const bool has_loop =
          part->kind == ir::Expression::Kind::Fold || part->kind == ir::Expression::Kind::Running;
      if (has_loop && part->depends_on(ir::bit(ir::kColumn))) return false;
    }
    return cycles <= cost::kCheapCycles;
  }

  int level_of(const RowOperation& operation, std::span<const Expr> parts) {
    int level = 0;
    for (const Expr part : parts) {
      const Written* writer = writer_of(part);
      if (writer != nullptr)
        level = std::max(level, writer->level + (writer->destination == part ? 0 : 1));
    }
    if (!operation.overwrites || operation.statement.is_shared()) return level;
    return std::max(level, writer_of(operation.statement.destination)->level + 1);
  }

  // Returns the statement's level, and the statement with all but its destination in final form.
  std::pair<int, Statement> resolve(const RowOperation& operation) {
    Statement statement = operation.statement;
    const std::vector<Expr> parts = ir::subexpressions(ir::roots_of(statement));
    const int level = level_of(operation, parts);
    std::unordered_map<Expr, Expr> forwarded;
    for (const Expr part : parts) {
      Written* writer = writer_of(part);
      if (writer != nullptr && writer->destination == part &&
          (writer->level == level || is_cheap_again(writer->value))) {
        writer->is_forwarded = true;
        forwarded[part] = writer->value;
        continue;
      }
      std::vector<Expr> operands = part->operands;
      for (Expr& operand : operands) operand = forwarded.at(operand);
      const Expr result = expressions_.rebuild(part, std::move(operands));
      forwarded[part] = part->kind == ir::Expression::Kind::Load ? resolve(result) : result;
    }
    statement.value = forwarded.at(statement.value);
    if (statement.destination == nullptr) return {level, statement};
    std::vector<Expr> index = statement.destination->operands;
    for (Expr& entry : index) entry = forwarded.at(entry);
    statement.destination = program_.load(statement.destination->buffer(), std::move(index));
    if (statement.is_shared()) return {level, statement};
    Written& written = written_.at(statement.destination->buffer());
    written.level = std::max(written.level, level);
    if (statement.kind == StatementKind::Store && written.writers == 1 &&
        !written.use.written_elsewhere) {
      written.destination = operation.statement.destination;
      written.value = statement.value;
    }
    return {level, statement};
  }

  void add(int level, Extent columns, Expr count, const Statement& statement) {
    ir::ColumnLoop& loop = loops_[{level, columns != 1, columns}];
    loop.columns = columns;
    loop.count = count;
    loop.statements.push_back(statement);
  }

  void emit(int level, const RowOperation& operation, Statement statement) {
    const Expr destination = statement.destination;
    const auto add_at = [&](Expr target) {
      statement.destination = target;
      add(level, operation.columns, operation.count, statement);
    };
    if (destination == nullptr || statement.is_shared()) {
      add_at(destination == nullptr ? nullptr : flat(destination));
      return;
    }
    const Written& written = written_.at(destination->buffer());
    const bool goes_out = written.use.read_elsewhere || written.use.written_elsewhere;
    if (written.is_private || written.is_total) {
      const Expr own = in_row(destination);
      add_at(own);
      if (!goes_out || written.local < 0 || written.writers > 1) return;
      if (written.is_total) {
        add(level + 1, 1, expressions_.number(1), {.destination = flat(destination), .value = own});
      } else {
        add_at(flat(destination));
      }
    } else if (goes_out) {
      add_at(flat(destination));
    } else if (statement.value->depends_on(ir::kCanFail) && !written.is_forwarded &&
               statement.kind == StatementKind::Store) {
      statement.kind = StatementKind::Evaluate;
      add_at(nullptr);
    }
  }

  void copy_out(BufferId buffer) {
    const Written& written = written_.at(buffer);
    const Extent size = program_.buffers[written.local].shape[0];
    const Expr column =
        size == 1 ? expressions_.number(0) : expressions_.variable(ir::kColumn, size);
    const Expr first =
        kernel_.rows == 1 ? expressions_.number(0) : expressions_.scale(row_, size.factor);
    add(written.level + 1, size, expressions_.size(size),
        {.destination = program_.load(buffer, {expressions_.add(first, column)}),
         .value = program_.load(written.local, {column, row_})});
  }

  std::span<const RowOperation* const> operations_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  ir::Kernel kernel_;
  Expr row_;
  std::map<BufferId, Written> written_;
  std::map<std::tuple<int, bool, Extent>, ir::ColumnLoop> loops_;  // (level, has columns, columns)
};

}  // namespace

ir::Kernel assemble(std::span<const RowOperation* const> operations, Context& context,
                    const std::function<BufferUse(BufferId)>& use_of) {
  return Assembler(operations, context, use_of).run();
}

}  // namespace kiln::passes
