#include "codegen/gpu/statements.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "codegen/gpu/helpers.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using ir::Statement;
using StatementKind = Statement::Kind;
using Kind = ir::Expression::Kind;

class StatementPrinter {
 public:
  StatementPrinter(int width, const GpuStatements& context)
      : width_(width),
        context_(context),
        print_(context.printer),
        expressions_(*print_.program.expressions),
        lane_(expressions_.variable(ir::kLane, width)) {}

  void print_vectorized(const ir::ColumnLoop& loop) {
    const std::vector<Expr> roots = ir::roots_of(loop);
    print_.hoist(roots, ir::bit(ir::kLane), 1);
    for (const Expr part : ir::subexpressions(roots)) {
      if (part->depends_on(ir::bit(ir::kSerial)) || !part->depends_on(ir::bit(ir::kLane))) continue;
      if (part->kind == Kind::Load) load_vector(part);
      if (part->kind == Kind::Fold) print_fold(part);
    }
    for (const Statement& statement : loop.statements) {
      if ((statement.kind == StatementKind::Store || adds_vector(statement)) &&
          start_of_vector(statement.destination) != nullptr) {
        stored_[statement.destination] = declare(statement.destination);
      }
    }
    {
      const auto each_lane = open_lanes();
      print(loop);
    }
    for (const Statement& statement : loop.statements) {
      const Expr destination = statement.destination;
      if (!stored_.contains(destination)) continue;
      if (statement.kind == StatementKind::Store) {
        move(destination, stored_[destination], false);
        continue;
      }
      print_.out.line("{}(&{}[{}], {});", declare_vector_atomic(print_.unit),
                      print_.buffer_name(destination->buffer()),
                      print_(start_of_vector(destination)), stored_[destination]);
    }
  }

  void print(const ir::ColumnLoop& loop) {
    // The threads of a row all compute its scalars, and the first writes them for the rest.
    const bool is_repeated = loop.columns == 1 && context_.schedule.row_threads > 1;
    if (is_repeated && ir::updates_in_place(print_.program, loop)) {
      const auto first = print_.open("if (member == 0)");
      for (const Statement& statement : print_.compute(loop.statements)) write(statement, true);
      return;
    }
    for (const Statement& statement : print_.compute(loop.statements)) {
      std::optional<Printer::Scope> first;
      if (is_repeated &&
          (statement.kind == StatementKind::Total || !in_registers(statement.destination))) {
        first.emplace(print_.open("if (member == 0)"));
      }
      write(statement, is_repeated);
    }
  }

 private:
  bool adds_vector(const Statement& statement) const {
    return width_ == 4 && suits_vector_atomics(statement, print_.program);
  }

  Printer::Scope open_lanes() {
    print_.out.line("#pragma unroll");
    Printer::Scope each_lane = print_.open_loop(lane_);
    for (const auto& [value, name] : of_lane_) print_.bind(value, name);
    return each_lane;
  }

  void load_vector(Expr load) {
    if (start_of_vector(load) == nullptr) return;
    const std::string vector = declare(load);
    move(load, vector, true);
    of_lane_.emplace_back(load, vector + ".at[lane]");
  }

  // The lanes go inside the serial loop, so that each of its steps moves whole vectors.
  void print_fold(Expr fold) {
    const Expr term = fold->operands[0];
    const Type type = {
        accumulator_dtype(fold->reduction, fold->dtype, print_.program.estimate(fold->extent))};
    TranslationUnit& unit = print_.unit;
    const std::string totals = print_.fresh_name("total"), total = totals + "[lane]";
    const std::vector identities(width_,
                                 unit.literal(expressions_.identity(fold->reduction, type.dtype)));
    print_.out.line("{} {}[{}] = {{{}}};", unit.name(type), totals, width_, join(identities));
    const size_t outer = of_lane_.size();
    {
      print_.out.line("#pragma unroll 4");
      const auto each_step = print_.open_loop(expressions_.variable(ir::kSerial, fold->extent));
      std::unordered_set<Expr> seen;
      load_serial_vectors(term, seen);
      const auto each_lane = open_lanes();
      const std::string value = print_(expressions_.cast(term, type.dtype));
      print_.out.line("{} = {};", total, unit.combine(fold->reduction, type, total, value));
    }
    of_lane_.resize(outer);
    of_lane_.emplace_back(fold, unit.convert(total, type.dtype, {fold->dtype}));
  }

  void load_serial_vectors(Expr part, std::unordered_set<Expr>& seen) {
    if (!part->depends_on(ir::bit(ir::kSerial)) || !seen.insert(part).second) return;
    for (const Expr operand : part->operands) load_serial_vectors(operand, seen);
    if (part->kind == Kind::Load) load_vector(part);
  }

  bool in_registers(Expr access) const {
    return print_.program.buffers[access->buffer()].kind == ir::Buffer::Kind::Local &&
           !context_.shared.holds(access->buffer());
  }

  // The position of lane 0, if the lanes are neighbours from an aligned one on.
  Expr start_of_vector(Expr access) {
    // Without a barrier between them, accesses of two types might be taken not to alias.
    if (in_registers(access) ||
        (access->operands.size() == 2 && context_.schedule.row_threads == 1))
      return nullptr;
    const Expr start = start_of_lanes(access, lane_, expressions_);
    return start != nullptr && ir::divisor_of(start) % width_ == 0 ? start : nullptr;
  }

  std::string declare(Expr access) {
    std::string name = print_.fresh_name("pack");
    print_.out.line("{} {};", declare_vector(print_.unit, access->dtype, width_).name, name);
    return name;
  }

  void move(Expr access, const std::string& name, bool loads) {
    const VectorType vector = declare_vector(print_.unit, access->dtype, width_);
    const Dialect& dialect = print_.unit.dialect;
    const bool in_shared = context_.shared.holds(access->buffer());
    const std::string words =
        text("(({}{}{}*){})", in_shared ? dialect.shared_pointer : dialect.global_pointer,
             loads ? "const " : "", vector.word, print_.buffer_name(access->buffer()));
    // Indexing an array of words shows the alignment to CUDA's compiler. Given the address of an
    // element instead, it may split the access.
    const Expr first =
        expressions_.quotient(start_of_vector(access), expressions_.number(width_ / vector.words));
    for (int i = 0; i < vector.words; ++i) {
      const std::string word =
          text("{}[{}]", words, print_(expressions_.add(first, expressions_.number(i))));
      if (loads) print_.out.line("{}.raw[{}] = {};", name, i, word);
      if (!loads) print_.out.line("{} = {}.raw[{}];", word, name, i);
    }
  }

  void write(const Statement& statement, bool alone_in_row) {
    if (statement.kind == StatementKind::Running) {
      print_.running(statement);
      return;
    }
    const Expr destination = statement.destination;
    const std::string value = print_(statement.value);
    const bool collides = statement.kind == StatementKind::Scatter ||
                          (statement.kind == StatementKind::RowScatter &&
                           context_.schedule.row_threads > 1 && !alone_in_row);
    if (stored_.contains(destination)) {
      print_.out.line("{}.at[lane] = {};", stored_[destination], value);
    } else if (statement.kind == StatementKind::Store) {
      print_.store(destination, value);
    } else if (!collides) {
      print_.accumulate(destination, statement.reduction, value);
    } else {
      update_atomically(statement, value);
    }
  }

  void update_atomically(const Statement& statement, const std::string& value) {
    const ir::BufferId target = statement.destination->buffer();
    const auto private_copy = context_.private_copies.find(target);
    const bool has_private_copy = private_copy != context_.private_copies.end();
    const bool in_shared = has_private_copy || context_.shared.holds(target);
    const int replicas = has_private_copy ? context_.schedule.private_copies.at(target) : 1;
    const std::string buffer = print_.buffer_name(has_private_copy ? private_copy->second : target);
    const std::string index =
        print_(expressions_.scale(statement.destination->operands[0], replicas));
    const std::string replica = replicas == 1 ? "0" : text("thread % {}", replicas);
    const DType dtype = statement.destination->dtype;
    const bool threads_differ =
        context_.schedule.row_threads > 1 && stride_along(statement.destination, ir::kColumn) != 0;
    if (statement.kind == StatementKind::Scatter && context_.schedule.merges_warps &&
        !threads_differ) {
      print_.out.line("{}({}, {}, {}, {});",
                      declare_scatter(print_.unit, statement.reduction, dtype, in_shared), buffer,
                      index, replica, value);
    } else {
      print_.out.line("{}(&{}[{}{}], {});",
                      declare_atomic(print_.unit, statement.reduction, dtype, in_shared), buffer,
                      index, replicas == 1 ? "" : " + " + replica, value);
    }
  }

  const int width_;
  const GpuStatements& context_;
  Printer& print_;
  ir::Expressions& expressions_;
  const Expr lane_;
  std::vector<std::pair<Expr, std::string>> of_lane_;  // Values that each lane already has.
  std::map<Expr, std::string> stored_;  // The vectors that collect what each store writes.
};

}  // namespace

bool suits_vector_atomics(const Statement& statement, ir::Program& program) {
  if (statement.kind != StatementKind::Scatter || statement.reduction != ir::Reduction::Sum)
    return false;
  const ir::Buffer& buffer = program.buffers[statement.destination->buffer()];
  const Target& target = program.targets[buffer.device_index];
  const Extent elements = program.elements(statement.destination->buffer());
  return target.has_vector_atomics && buffer.dtype == DType::F32 &&
         buffer.kind != ir::Buffer::Kind::Local &&
         (!elements.is_static() || 4 * elements.factor > target.shared_bytes);
}

void print_gpu_statements(const ir::ColumnLoop& loop, int width, const GpuStatements& context) {
  StatementPrinter printer(width, context);
  if (width > 1) {
    printer.print_vectorized(loop);
  } else {
    printer.print(loop);
  }
}

}  // namespace kiln::codegen
