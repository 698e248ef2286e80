// One device's source file: the types and helpers that its kernels ask for, then the kernels. It
// includes no header, since the standard ones would triple the compile time.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/target.h"
#include "codegen/print/dialect.h"
#include "codegen/print/source_writer.h"
#include "ir/kernel/expression.h"

namespace kiln::codegen {

// A value is a scalar if `width` is 1, and otherwise one of the host's vectors. A bool is a u8.
struct Type {
  DType dtype;
  int width = 1;
};

class TranslationUnit {
 public:
  explicit TranslationUnit(const Target& target)
      : target(target), dialect(dialect_of(target.device.backend)) {}

  // Each of these returns source text, and declares whatever that needs.
  std::string name(Type type);
  std::string literal(ir::Expr constant);
  std::string splat(const std::string& scalar, Type type);
  std::string convert(const std::string& value, DType from, Type to);
  std::string bitcast(const std::string& value, Type to);
  // The operands must be names, and have the type `from`, but for the condition of a Where.
  std::string apply(ir::Function function, Type from, DType to,
                    std::span<const std::string> operands);
  std::string combine(ir::Reduction reduction, Type type, const std::string& left,
                      const std::string& right);

  // Whether the helper of that name is new, and so is now to be written to `helpers`.
  bool declares(const std::string& name) { return declared_.insert(name).second; }
  // Adds a GPU's entry point. `residency` follows the block's size in the launch bounds.
  void define_kernel(std::string_view name, int block, std::string_view residency,
                     std::string_view parameters, std::string_view body);
  std::string source() const;

  const Target target;
  const Dialect& dialect;
  SourceWriter helpers;
  std::string functions;
  std::vector<std::string> imports;  // As in format::Unit.

 private:
  std::string truncate(const std::string& value, Type from, DType to);
  std::string arithmetic(ir::Function function, Type type, std::span<const std::string> operands);
  std::string library_function(std::string_view function, Type type, size_t arity);
  std::string host_function(std::string_view function, Type type, size_t arity);
  // A device without doubles keeps its wide sums as pairs of floats.
  bool is_float_pair(DType dtype) const { return dtype == DType::F64 && !target.has_f64; }

  std::set<std::string> declared_;
  SourceWriter types_;
};

}  // namespace kiln::codegen
