// The kernel IR: what fusion produces and every target's code is generated from.
//
// A kernel is one loop over independent rows, holding a sequence of loops over columns. Work done
// once a row is a loop of one column. Each row may also have loops and branches around those.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/target.h"
#include "ir/kernel/expression.h"

namespace kiln::ir {

struct Buffer {
  enum class Kind : uint8_t {
    Input,
    Output,
    Constant,
    Temporary,
    Local,  // Exists once for each row of one kernel, on chip if it fits.
  };
  Kind kind = Kind::Temporary;
  DType dtype = DType::F64;
  Shape shape;
  int device_index = 0;  // Position in Program::targets.
  std::shared_ptr<const std::string> data;
  std::string name;  // Inputs and outputs only. A user's text: not fit for source as it is.
};

// In a kernel a Load's first operand is the position in its buffer. If the kernel reads or
// updates what it wrote there, as it does with every Local, the row is a second operand.
struct Statement {
  enum class Kind : uint8_t {
    Store,       // No two rows or columns have the same destination.
    Evaluate,    // For its checks. It has no destination.
    Running,     // Stores the running reduction as kSerial covers `serial`.
    RowTotal,    // Reduces over the columns, into a Local of one element.
    RowScatter,  // Accumulates into anywhere in the row's own slice.
    // The rest accumulate into a buffer that all rows share, for later kernels to read.
    Total,    // Its destination is one element, or one for each column.
    Scatter,  // Its destination is anywhere.
  };
  Kind kind = Kind::Store;
  Expr destination = nullptr;  // A Load, naming the element to write.
  Expr value = nullptr;
  Reduction reduction = Reduction::Assign;
  Extent serial = 1;
  bool fresh = true;  // Whether a Scatter starts from the identity, or from the buffer's contents.

  bool is_shared() const { return kind == Kind::Total || kind == Kind::Scatter; }
};

// All values are computed before any is written.
struct ColumnLoop {
  Extent columns = 1;
  Expr count = nullptr;  // `columns`, or fewer in the last segment of a long row.
  std::vector<Statement> statements;
  int64_t trips = 1;  // About how often a row runs it.
};

// A kernel's column loops from `first` to before `end`, as they are or under control flow.
struct Nest {
  enum class Kind : uint8_t { Run, Loop, Branch };
  Kind kind = Kind::Run;
  size_t first = 0, end = 0;
  Extent count;  // Of a Loop with no condition, and `counter` its symbol.
  int counter = -1;
  // A Local of one bool, which `test` sets. Where the rows that share a vector differ in it, the
  // body runs for all, and leaves those whose condition is false as they were.
  BufferId condition = -1;
  std::vector<Nest> test;
  std::vector<std::vector<Nest>> bodies;
};

// Outer ones first.
void for_each_nest(const std::vector<Nest>& nests, const std::function<void(const Nest&)>& visit);

struct Kernel {
  int device_index = 0;
  Extent rows = 1;
  std::vector<ColumnLoop> loops;
  std::string reason;  // Why it could not join an earlier kernel.
  int number = -1;     // Given by the code generator, which files its schedule under it.
  // If it is not -1, the kernels that share it need none of each other's results.
  int stage = -1;
  std::vector<Nest> nests;  // They cover all the loops. With none, each loop runs once.
};

// A Custom node, with the types of its operands.
struct CustomCall {
  struct Operand {
    DType dtype;
    Shape shape;
    std::optional<Extent> bits;  // Of a kernel's scalar that needs no buffer.
  };
  Node node;
  std::vector<Operand> operands;
};

struct Sweep;

// Work for the runtime, which becomes a step of runtime/module_format.h.
struct Call {
  enum class Kind : uint8_t {
    Copy,
    Routine,  // With the sizes and flags of its row.
    Measure,  // sizes {variable}.
    Require,  // sizes {size, work}; flags {check}.
    Commit,
    Custom,
    Sweep,
  };
  Kind kind = Kind::Copy;
  Routine routine = Routine::Matmul;
  int device_index = 0;
  std::vector<BufferId> reads, writes;
  std::vector<Extent> sizes;
  std::vector<int> flags;
  std::shared_ptr<const CustomCall> custom;
  std::shared_ptr<const Sweep> sweep;

  bool is(Routine wanted) const { return kind == Kind::Routine && routine == wanted; }
  bool sorts() const { return is(Routine::Sort) || is(Routine::ArgSort); }
};

struct Step;

// A Loop has one body, and a condition or else a count. A Branch has a condition and two bodies.
struct Control {
  Op op = Op::Loop;
  int device_index = 0;
  BufferId condition = -1;
  Extent count;
  int counter = -1;  // The symbol that counts up from zero.
  // Pairs (carry, next): the body ends by copying each next value into its carry.
  std::vector<std::pair<BufferId, BufferId>> carries;
  std::vector<std::vector<Step>> bodies;
  // If its rows end one by one, the carry with a bool for each. `condition` says whether any holds.
  BufferId row_conditions = -1;
  std::vector<BufferId> results;  // What is read after a loop.
};

struct Step {
  std::variant<Kernel, Call, Control> action;
};

struct Port {
  std::string name;
  Shape shape;
  BufferId buffer = 0;
  Input::Role role = Input::Role::Argument;  // Inputs only.
  int updates = -1;                          // Outputs only.
  bool is_paired = false;                    // As for ir::Input.
};

struct Program {
  BufferId add(Buffer buffer);
  Extent elements(BufferId buffer) { return symbols.product(buffers[buffer].shape); }
  // Symbols::estimate as a count of trips. A schedule must serve large arrays too, so a size with
  // no bound is never less than typical, not even the number of a row's segments.
  int64_t estimate(Extent extent) const;
  Expr load(BufferId buffer, std::vector<Expr> index) {
    return expressions->load(buffer, buffers[buffer].dtype, std::move(index));
  }
  // A loop over all of `columns`.
  ColumnLoop loop(Extent columns, std::vector<Statement> statements) const {
    return {columns, expressions->size(columns), std::move(statements)};
  }

  std::string name;
  std::vector<Target> targets;
  Symbols symbols;
  std::shared_ptr<Expressions> expressions = std::make_shared<Expressions>();
  std::vector<Buffer> buffers;
  std::vector<Port> inputs, outputs;
  std::vector<Check> checks;
  std::vector<SizeRule> size_rules;
  std::vector<Step> steps;
};

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// About how often its body runs.
int64_t estimate_trips(const Program& program, const Control& control);

// Whether a sum of that many terms in one accumulator should be kept in a wider type.
bool would_drift(Reduction reduction, DType dtype, int64_t terms);

// The expressions that must be computed to run the statements: values, and destinations' indices.
std::vector<Expr> roots_of(const Statement& statement);
std::vector<Expr> roots_of(const ColumnLoop& loop);
std::vector<Expr> roots_of(const Kernel& kernel);

bool only_stores_to_memory(const Program& program, const ColumnLoop& loop);
// Whether it does that, and reads some element that it writes.
bool updates_in_place(const Program& program, const ColumnLoop& loop);
// Its Running expressions, each after those within it.
std::vector<Expr> runnings_of(const ColumnLoop& loop);

void rewrite(ColumnLoop& loop, Rewriter& rewriter);

// What a step touches, bodies included, each list sorted. Locals are left out.
struct Footprint {
  std::vector<BufferId> reads, writes;
  bool can_fail = false;
  int operations = 0;  // A measure of the size of its code.

  void merge(const Footprint& other);
  std::vector<BufferId> buffers() const;
  bool conflicts_with(const Footprint& other) const;
};
Footprint footprint_of(const Program& program, const Kernel& kernel);
Footprint footprint_of(const Program& program, const Step& step);
bool can_fail(const Program& program);

// The parameters of a GPU kernel that are kept for sizes and the status, rather than buffers.
inline constexpr int kReservedParameters = 24;

// For `ir-dump --emit kernels`.
std::string to_string(const Program& program);

}  // namespace kiln::ir
