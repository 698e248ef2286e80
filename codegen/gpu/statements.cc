#include "codegen/gpu/statements.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "codegen/gpu/helpers.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using ir::Statement;
using Form = Statement::Kind;
using Kind = ir::Expression::Kind;

class StatementPrinter {
 public:
  StatementPrinter(int width, const GpuStatements& context)
      : width_(width),
        context_(context),
        print_(context.printer),
        expressions_(*print_.program.expressions),
        lane_(expressions_.variable(ir::kLane, width)) {}

  void print_packed(const ir::ColumnLoop& loop) {
    const std::vector<Expr> roots = ir::roots_of(loop);
    print_.hoist(roots, ir::bit(ir::kLane), 1);
    for (const Expr part : ir::subexpressions(roots)) {
      if (part->depends_on(ir::bit(ir::kSerial)) || !part->depends_on(ir::bit(ir::kLane))) continue;
      if (part->kind == Kind::Load) load_pack(part);
      if (part->kind == Kind::Fold) print_fold(part);
    }
    for (const Statement& statement : loop.statements) {
      if (statement.kind == Form::Store && start_of_pack(statement.place) != nullptr) {
        stored_[statement.place] = declare(statement.place);
      }
    }
    {
      const auto each_lane = open_lanes();
      print(loop);
    }
    for (const Statement& statement : loop.statements) {
      if (stored_.contains(statement.place)) move(statement.place, stored_[statement.place], false);
    }
  }

  void print(const ir::ColumnLoop& loop) {
    // The lanes of a row all compute its scalars, and the first writes them for the rest.
    const bool is_repeated = loop.columns == 1 && context_.schedule.lanes > 1;
    for (const Statement& statement : print_.compute(loop.statements)) {
      std::optional<Printer::Scope> first;
      if (is_repeated && (statement.kind == Form::Total || !in_registers(statement.place))) {
        first.emplace(print_.open("if (member == 0)"));
      }
      write(statement, is_repeated);
    }
  }

 private:
  Printer::Scope open_lanes() {
    print_.out.line("#pragma unroll");
    Printer::Scope each_lane = print_.open_loop(lane_);
    for (const auto& [value, name] : of_lane_) print_.bind(value, name);
    return each_lane;
  }

  void load_pack(Expr load) {
    if (start_of_pack(load) == nullptr) return;
    const std::string pack = declare(load);
    move(load, pack, true);
    of_lane_.emplace_back(load, pack + ".at[lane]");
  }

  // The lanes go inside the serial loop, so that each of its steps moves whole packs.
  void print_fold(Expr fold) {
    const Expr term = fold->operands[0];
    const Type type = {accumulator_dtype(fold->reduction, fold->dtype, ir::estimate(fold->extent))};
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
      load_serial_packs(term, seen);
      const auto each_lane = open_lanes();
      const std::string value = print_(expressions_.cast(term, type.dtype));
      print_.out.line("{} = {};", total, unit.combine(fold->reduction, type, total, value));
    }
    of_lane_.resize(outer);
    of_lane_.emplace_back(fold, unit.convert(total, type.dtype, {fold->dtype}));
  }

  void load_serial_packs(Expr part, std::unordered_set<Expr>& seen) {
    if (!part->depends_on(ir::bit(ir::kSerial)) || !seen.insert(part).second) return;
    for (const Expr operand : part->operands) load_serial_packs(operand, seen);
    if (part->kind == Kind::Load) load_pack(part);
  }

  bool in_registers(Expr access) const {
    return print_.program.buffers[access->buffer()].kind == ir::Buffer::Kind::Local &&
           !context_.shared.holds(access->buffer());
  }

  // The position of lane 0, if the lanes are neighbours from an aligned one on.
  Expr start_of_pack(Expr access) {
    // Without a barrier between them, accesses of two types might be taken not to alias.
    if (in_registers(access) || (access->operands.size() == 2 && context_.schedule.lanes == 1))
      return nullptr;
    const Expr start = start_of_lanes(access, lane_, expressions_);
    return start != nullptr && ir::divisor_of(start) % width_ == 0 ? start : nullptr;
  }

  std::string declare(Expr access) {
    std::string name = print_.fresh_name("pack");
    print_.out.line("{} {};", declare_pack(print_.unit, access->dtype, width_).name, name);
    return name;
  }

  void move(Expr access, const std::string& name, bool loads) {
    const Pack pack = declare_pack(print_.unit, access->dtype, width_);
    const Dialect& dialect = print_.unit.dialect;
    const bool in_shared = context_.shared.holds(access->buffer());
    const std::string pieces =
        text("(({}{}{}*){})", in_shared ? dialect.shared_pointer : dialect.global_pointer,
             loads ? "const " : "", pack.piece, print_.buffer_name(access->buffer()));
    // Counting in pieces keeps the alignment in sight. Given the address of an element instead,
    // CUDA's compiler may split the access.
    const Expr first =
        expressions_.quotient(start_of_pack(access), expressions_.number(width_ / pack.pieces));
    for (int i = 0; i < pack.pieces; ++i) {
      const std::string piece =
          text("{}[{}]", pieces, print_(expressions_.add(first, expressions_.number(i))));
      if (loads) print_.out.line("{}.raw[{}] = {};", name, i, piece);
      if (!loads) print_.out.line("{} = {}.raw[{}];", piece, name, i);
    }
  }

  void write(const Statement& statement, bool alone_in_row) {
    if (statement.kind == Form::Running) {
      print_.running(statement);
      return;
    }
    const Expr place = statement.place;
    const std::string value = print_(statement.value);
    const bool collides =
        statement.kind == Form::Scatter ||
        (statement.kind == Form::RowScatter && context_.schedule.lanes > 1 && !alone_in_row);
    if (stored_.contains(place)) {
      print_.out.line("{}.at[lane] = {};", stored_[place], value);
    } else if (statement.kind == Form::Store) {
      print_.store(place, value);
    } else if (!collides) {
      print_.accumulate(place, statement.reduction, value);
    } else {
      update_atomically(statement, value);
    }
  }

  void update_atomically(const Statement& statement, const std::string& value) {
    const ir::BufferId target = statement.place->buffer();
    const auto table = context_.tables.find(target);
    const bool has_table = table != context_.tables.end();
    const bool in_shared = has_table || context_.shared.holds(target);
    const int copies = has_table ? context_.schedule.tables.at(target) : 1;
    const std::string buffer = print_.buffer_name(has_table ? table->second : target);
    const std::string index = print_(expressions_.scale(statement.place->operands[0], copies));
    const std::string copy = copies == 1 ? "0" : text("thread % {}", copies);
    const DType dtype = statement.place->dtype;
    const bool threads_differ =
        context_.schedule.lanes > 1 && stride_along(statement.place, ir::kColumn) != 0;
    if (statement.kind == Form::Scatter && context_.schedule.merges_warps && !threads_differ) {
      print_.out.line("{}({}, {}, {}, {});",
                      declare_scatter(print_.unit, statement.reduction, dtype, in_shared), buffer,
                      index, copy, value);
    } else {
      print_.out.line("{}(&{}[{}{}], {});",
                      declare_atomic(print_.unit, statement.reduction, dtype, in_shared), buffer,
                      index, copies == 1 ? "" : " + " + copy, value);
    }
  }

  const int width_;
  const GpuStatements& context_;
  Printer& print_;
  ir::Expressions& expressions_;
  const Expr lane_;
  std::vector<std::pair<Expr, std::string>> of_lane_;  // Values that each lane already has.
  std::map<Expr, std::string> stored_;                 // The packs that gather what a store writes.
};

}  // namespace

void print_gpu_statements(const ir::ColumnLoop& loop, int width, const GpuStatements& context) {
  StatementPrinter printer(width, context);
  if (width > 1) {
    printer.print_packed(loop);
  } else {
    printer.print(loop);
  }
}

}  // namespace kiln::codegen
