// Prints the body of one function, in any dialect: each expression once, under a name that holds
// until its scope closes. Its methods are in printer.cc, printer_indices.cc and printer_memory.cc.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "codegen/print/guards.h"
#include "codegen/print/translation_unit.h"
#include "ir/kernel/program.h"

namespace kiln::codegen {

class Printer {
 public:
  Printer(ir::Program& program, TranslationUnit& unit) : program(program), unit(unit) {}

  // Closes a pair of braces when it goes.
  class Scope {
   public:
    explicit Scope(Printer& printer) : printer_(&printer) {}
    Scope(Scope&& other) noexcept : printer_(std::exchange(other.printer_, nullptr)) {}
    Scope& operator=(Scope&&) = delete;
    ~Scope();

   private:
    Printer* printer_;
  };
  [[nodiscard]] Scope open(std::string_view header = "");
  // `variable` goes up from `begin` in steps of `step`, while it is below `end`.
  [[nodiscard]] Scope open_loop(ir::Expr variable, const std::string& begin, const std::string& end,
                                const std::string& step = "1");
  [[nodiscard]] Scope open_loop(ir::Expr variable) {
    return open_loop(variable, "0", size(variable->extent));
  }

  // Writes whatever the expression needs, and returns a name or literal for it.
  std::string operator()(ir::Expr expression);
  // The same, as a vector if `width` is above 1.
  std::string widened(ir::Expr value);
  // Writes the statements' values and indices, skipping what only one side of a `where` needs when
  // no lane takes that side. Returns those that have a destination, in the order to write them: a
  // running reduction reads as it goes, so it must be done before anything is overwritten.
  std::vector<ir::Statement> compute(std::span<const ir::Statement> statements);

  std::string size(Extent extent) { return (*this)(program.expressions->size(extent)); }
  // Writes now the parts of `roots` that depend on nothing in `inner`. A loop that may not run at
  // all keeps its indirect loads, which are valid only if it does.
  void hoist(std::span<const ir::Expr> roots, ir::Dependence inner, Extent trips);
  void bind(ir::Expr expression, std::string name);
  // Declares a constant, and returns its name.
  std::string let(Type type, const std::string& value);
  std::string fresh_name(std::string_view stem) { return text("{}{}", stem, names_made_++); }

  // `value` is as wide as the printer, and of the destination's dtype.
  void store(ir::Expr destination, const std::string& value);
  void accumulate(ir::Expr destination, ir::Reduction reduction, const std::string& value);
  // The same, but lanes that all have one index are reduced first, as sorted indices mostly do.
  void scatter(ir::Expr destination, ir::Reduction reduction, const std::string& value);
  std::string across_lanes(std::string value, Type type, ir::Reduction reduction);
  void running(const ir::Statement& statement);
  std::string element(ir::Expr access);  // Of a scalar access.

  Type type_of(ir::Expr expression) const;
  std::string buffer_name(ir::BufferId buffer) const;

  ir::Program& program;
  TranslationUnit& unit;
  SourceWriter out{1};
  // On the host, expressions that depend on kLane are vectors of this width. On a GPU it stays 1,
  // and kLane is a variable like any other.
  int width = 1;
  int unrolled = 8;  // Trips of a serial loop that are unrolled together, if any are.
  // Whether `compute` skips costly work that no lane needs. Its branches keep the work on a
  // thread's many elements of a tile from overlapping.
  bool skips_unneeded = true;
  std::set<int> symbols;  // Those that the text uses.

 private:
  bool is_vector(ir::Expr expression) const {
    return width > 1 && expression->depends_on(ir::bit(ir::kLane));
  }
  std::string spell(ir::Expr expression);
  std::string as(ir::Expr expression, Type type);
  std::string applied(ir::Expr expression);
  std::string under_guard(ir::Expr value, int guard, Type type);
  // Writes the parts of `roots` that `is_ready` accepts, looking inside the others.
  void write_parts(std::span<const ir::Expr> roots, const std::function<bool(ir::Expr)>& is_ready);
  std::string symbol(int position);
  std::string affine(ir::Expr index, Type type);
  std::string divided(ir::Expr index);
  std::string checked(ir::Expr index);
  std::string product_or_minimum(ir::Expr index);
  std::string assertion(ir::Expr expression);
  std::string lane_offset(ir::Expr offsets, int lane);
  std::string load(ir::Expr access);
  std::string gather(const std::string& pointer, ir::Expr offsets);
  ir::Expr at_lane(ir::Expr expression, int lane);
  std::optional<int64_t> usual_step(ir::Expr index, std::vector<std::string>& tests);
  std::string reduce_serially(ir::Reduction reduction, Extent extent, ir::Expr value,
                              ir::Expr destination);
  // A vector access as a pointer that the lanes share, and their offsets from it.
  std::pair<std::string, ir::Expr> split(ir::Expr access);

  std::unordered_map<ir::Expr, std::string> names_;
  std::vector<std::vector<ir::Expr>> scopes_ = {{}};
  int names_made_ = 0;
  std::optional<Guards> guards_;                      // During `compute`.
  std::unordered_map<ir::Expr, std::string> spares_;  // Variables for Guards::shared().
};

// The dtype in which to keep an accumulator that takes that many terms.
DType accumulator_dtype(ir::Reduction reduction, DType dtype, int64_t terms);

}  // namespace kiln::codegen
