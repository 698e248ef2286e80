#include "passes/kernel/assembly.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Statement;
using Form = Statement::Kind;

class Assembler {
 public:
  Assembler(std::span<const RowOperation* const> operations, Context& context,
            const std::function<BufferUse(BufferId)>& use_of)
      : operations_(operations),
        program_(context.program),
        expressions_(context.expressions()),
        kernel_{.unit = operations[0]->unit, .rows = operations[0]->rows},
        row_(expressions_.variable(ir::kRow, kernel_.rows)) {
    for (const RowOperation* operation : operations) {
      const Statement& statement = operation->statement;
      if (statement.place == nullptr || statement.is_shared()) continue;
      Written& written = written_[statement.place->buffer()];
      written.use = use_of(statement.place->buffer());
      written.is_total = statement.kind == Form::RowTotal;
      written.is_private |=
          statement.kind == Form::RowScatter || (operation->overwrites && written.writers > 0);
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
    bool is_private = false;  // Whether the kernel goes back to it.
    bool is_forwarded = false;
    BufferId local = -1;
    Expr place = nullptr, value = nullptr;  // If a single store writes it.
  };

  Expr flat(Expr access) {
    const Shape& shape = program_.buffers[access->buffer()].shape;
    return program_.load(access->buffer(), {expressions_.flatten(access->operands, shape)});
  }

  // The access within the row's own part of the buffer, which is on chip if it can be.
  Expr in_row(Expr access) {
    Written& written = written_.at(access->buffer());
    const ir::Buffer buffer = program_.buffers[access->buffer()];
    const size_t rank = written.is_total
                            ? buffer.shape.size()
                            : row_rank(program_, access->buffer(), kernel_.rows).value();
    const auto inner = std::span(buffer.shape).subspan(rank);
    const Extent size = program_.symbols.product(inner);
    const int64_t room = program_.targets[kernel_.unit].device.is_host() ? 128 << 10 : 64 << 10;
    if (written.local < 0 && !written.use.written_elsewhere && size.is_static() &&
        size.factor * size_of(buffer.dtype) <= room) {
      written.local = program_.add({ir::Buffer::Kind::Local, buffer.dtype, {size}, kernel_.unit});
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
    constexpr int kCheap = 8;
    int cost = 0;
    for (const Expr part : ir::subexpressions({&value, 1})) {
      if (part->depends_on(ir::bit(ir::kColumn))) cost += ir::cost_of(part);
      if (part->kind == ir::Expression::Kind::Fold && part->depends_on(ir::bit(ir::kColumn)))
        return false;
    }
    return cost <= kCheap;
  }

  int level_of(const RowOperation& operation, std::span<const Expr> parts) {
    int level = 0;
    for (const Expr part : parts) {
      const Written* writer = writer_of(part);
      if (writer != nullptr)
        level = std::max(level, writer->level + (writer->place == part ? 0 : 1));
    }
    if (!operation.overwrites || operation.statement.is_shared()) return level;
    return std::max(level, writer_of(operation.statement.place)->level + 1);
  }

  // Returns the statement's level, and the statement with all but its place in final form.
  std::pair<int, Statement> resolve(const RowOperation& operation) {
    Statement statement = operation.statement;
    const std::vector<Expr> parts = ir::subexpressions(ir::roots_of(statement));
    const int level = level_of(operation, parts);
    std::unordered_map<Expr, Expr> forwarded;
    for (const Expr part : parts) {
      Written* writer = writer_of(part);
      if (writer != nullptr && writer->place == part &&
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
    if (statement.place == nullptr) return {level, statement};
    std::vector<Expr> index = statement.place->operands;
    for (Expr& entry : index) entry = forwarded.at(entry);
    statement.place = program_.load(statement.place->buffer(), std::move(index));
    if (statement.is_shared()) return {level, statement};
    Written& written = written_.at(statement.place->buffer());
    written.level = std::max(written.level, level);
    if (statement.kind == Form::Store && written.writers == 1 && !written.use.written_elsewhere) {
      written.place = operation.statement.place;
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
    const Expr place = statement.place;
    const auto add_at = [&](Expr target) {
      statement.place = target;
      add(level, operation.columns, operation.count, statement);
    };
    if (place == nullptr || statement.is_shared()) {
      add_at(place == nullptr ? nullptr : flat(place));
      return;
    }
    const Written& written = written_.at(place->buffer());
    const bool goes_out = written.use.read_elsewhere || written.use.written_elsewhere;
    if (written.is_private || written.is_total) {
      const Expr own = in_row(place);
      add_at(own);
      if (!goes_out || written.local < 0 || written.writers > 1) return;
      if (written.is_total) {
        add(level + 1, 1, expressions_.number(1), {.place = flat(place), .value = own});
      } else {
        add_at(flat(place));
      }
    } else if (goes_out) {
      add_at(flat(place));
    } else if (statement.value->depends_on(ir::kCanFail) && !written.is_forwarded &&
               statement.kind == Form::Store) {
      statement.kind = Form::Evaluate;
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
        {.place = program_.load(buffer, {expressions_.add(first, column)}),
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
