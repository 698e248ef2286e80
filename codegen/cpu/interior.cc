#include "codegen/cpu/interior.h"

#include <algorithm>

#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

int64_t clamps_and_wraps(const ir::ColumnLoop& loop) {
  return std::ranges::count_if(ir::subexpressions(ir::roots_of(loop)), [](ir::Expr part) {
    return part->depends_on(ir::bit(ir::kLane)) && (part->kind == ir::Expression::Kind::Minimum ||
                                                    part->kind == ir::Expression::Kind::Remainder);
  });
}

}  // namespace

// A variable with a narrower range is all that the index algebra needs to drop the tests.
void print_with_interior(const ir::ColumnLoop& loop, ir::Slot slot, ir::Expr length,
                         Printer& printer,
                         const std::function<void(const ir::ColumnLoop&)>& print) {
  const int64_t vectors =
      length != nullptr && length->is_number() ? length->number / printer.width : 0;
  const int64_t tests =
      vectors < cost::cpu::kFewestVectorsWithInterior ? 0 : clamps_and_wraps(loop);
  if (tests == 0) return print(loop);
  ir::Expressions& expressions = *printer.program.expressions;
  const ir::Expr step = expressions.variable(ir::kStep, vectors - 2);
  ir::ColumnLoop interior = loop;
  ir::rewrite(interior,
              ir::Rewriter(expressions).set(slot, expressions.add(step, expressions.number(1))));
  if (clamps_and_wraps(interior) >= tests) return print(loop);
  const std::string position = printer(expressions.variable(slot, vectors));
  {
    const auto inside =
        printer.open(text("if (__builtin_expect({0} > 0 && {0} < {1}, 1))", position, vectors - 1));
    printer.out.line("const {} step = {} - 1;", printer.unit.name(printer.type_of(step)), position);
    print(interior);
  }
  const auto at_an_end = printer.open("else");
  print(loop);
}

}  // namespace kiln::codegen
