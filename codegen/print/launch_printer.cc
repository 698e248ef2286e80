#include "codegen/print/launch_printer.h"

#include <algorithm>

namespace kiln::codegen {

void print_control(const ir::Control& control, Printer& printer,
                   const std::function<std::string()>& condition,
                   const std::function<void(const ir::Step&)>& print_step) {
  if (control.op == ir::Op::Branch) {
    const std::string header = text("if ({})", condition());
    for (size_t i = 0; i < 2; ++i) {
      const auto scope = printer.open(i == 0 ? header : "else");
      std::ranges::for_each(control.bodies[i], print_step);
    }
  } else if (control.condition >= 0) {
    const auto scope = printer.open("for (;;)");
    // After a failed check the condition means nothing, and might hold for ever.
    if (printer.unit.target.device.is_host()) printer.out.line("if (status->check != 0) break;");
    printer.out.line("if (!{}) break;", condition());
    std::ranges::for_each(control.bodies[0], print_step);
  } else {
    const auto scope = printer.open(text("for (i64 n{0} = 0; n{0} < {1}; ++n{0})", control.counter,
                                         printer.size(control.count)));
    std::ranges::for_each(control.bodies[0], print_step);
    printer.symbols.erase(control.counter);
  }
}

std::string buffer_parameter(ir::BufferId buffer, const ir::Footprint& footprint,
                             Printer& printer) {
  const bool is_written = std::ranges::binary_search(footprint.writes, buffer);
  // A GPU compiler may move a restricted pointer's accesses across a barrier.
  const bool may_restrict = printer.unit.target.device.is_host() || !is_written ||
                            !std::ranges::binary_search(footprint.reads, buffer);
  return text("{}{}{}* {}{}", printer.unit.dialect.global_pointer, is_written ? "" : "const ",
              printer.unit.name({printer.program.buffers[buffer].dtype}),
              may_restrict ? "__restrict " : "", printer.buffer_name(buffer));
}

}  // namespace kiln::codegen
