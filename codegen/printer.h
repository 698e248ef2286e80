// Prints the body of one function, in any dialect: each expression once, under a name that holds
// until its scope closes.
#pragma once

#include <set>
#include <unordered_map>
#include <utility>

#include "codegen/translation_unit.h"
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
  std::string size(Extent extent) { return (*this)(program.expressions->size(extent)); }
  // Writes now the parts of `roots` that depend on nothing in `inner`. A loop that may not run at
  // all keeps its indirect loads, which are valid only if it does.
  void hoist(std::span<const ir::Expr> roots, ir::Dependence inner, Extent trips);
  void bind(ir::Expr expression, std::string name);
  // Declares a constant, and returns its name.
  std::string let(Type type, const std::string& value);
  std::string fresh_name(std::string_view stem) { return text("{}{}", stem, names_made_++); }

  // `value` is as wide as the printer, and of the place's dtype.
  void store(ir::Expr place, const std::string& value);
  void accumulate(ir::Expr place, ir::Reduction reduction, const std::string& value);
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
  std::set<int> symbols;  // Those that the text uses.

 private:
  bool is_vector(ir::Expr expression) const {
    return width > 1 && expression->depends_on(ir::bit(ir::kLane));
  }
  std::string spell(ir::Expr expression);
  std::string as(ir::Expr expression, Type type);
  std::string affine(ir::Expr index, Type type);
  std::string divided(ir::Expr index);
  std::string checked(ir::Expr index);
  std::string assertion(ir::Expr expression);
  std::string lane_offsets(ir::Expr offsets);
  std::string load(ir::Expr access);
  std::string reduce_serially(ir::Reduction reduction, Extent extent, ir::Expr value,
                              ir::Expr place);
  // A vector access as a pointer that the lanes share, and their offsets from it.
  std::pair<std::string, ir::Expr> split(ir::Expr access);

  std::unordered_map<ir::Expr, std::string> names_;
  std::vector<std::vector<ir::Expr>> scopes_ = {{}};
  int names_made_ = 0;
};

// The dtype in which to keep an accumulator that takes that many terms.
DType accumulator_dtype(ir::Reduction reduction, DType dtype, int64_t terms);

}  // namespace kiln::codegen
