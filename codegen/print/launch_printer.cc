#include "codegen/print/launch_printer.h"

#include <algorithm>
#include <optional>

namespace kiln::codegen {
namespace {

// A loop that may run long goes in strips, with a poll before each, so that the inner loop is the
// same as a short one.
void print_counted_loop(const ir::Control& loop, Printer& printer, InterruptPrinter& interrupts,
                        const std::function<void(const ir::Step&)>& print_step) {
  const std::string count = printer.size(loop.count);
  const std::string counter = text("n{}", loop.counter);
  std::string header = text("for (i64 {0} = 0; {0} < {1}; ++{0})", counter, count);
  std::optional<Printer::Scope> strips;
  if (interrupts.may_run_long(loop)) {
    const std::string cost = interrupts.declare_cost(loop);
    strips.emplace(printer.open(text("for (i64 {0} = 0; {0} < {1};)", counter, count)));
    interrupts.print_poll(loop);
    const std::string most = printer.let({DType::I64}, text("fuel / {} + 1", cost));
    const std::string end =
        printer.let({DType::I64}, text("{0} + {1} < {2} ? {0} + {1} : {2}", counter, most, count));
    printer.out.line("fuel -= (i32)({} - {}) * {};", end, counter, cost);
    header = text("for (; {0} < {1}; ++{0})", counter, end);
  }
  const auto scope = printer.open(header);
  std::ranges::for_each(loop.bodies[0], print_step);
  printer.symbols.erase(loop.counter);
}

void print_while_loop(const ir::Control& loop, Printer& printer, InterruptPrinter& interrupts,
                      const std::function<std::string()>& condition,
                      const std::function<void(const ir::Step&)>& print_step) {
  const Backend backend = printer.unit.target.device.backend;
  const std::string cost = interrupts.declare_cost(loop);
  const auto scope = printer.open("for (;;)");
  if (backend != Backend::Cuda) {
    // After a failed check the condition means nothing, and might hold for ever.
    if (backend == Backend::Cpu) printer.out.line("if (status->check != 0) break;");
    printer.out.line("if (!{}) break;", condition());
    printer.out.line("fuel -= {};", cost);
    interrupts.print_poll(loop);
    std::ranges::for_each(loop.bodies[0], print_step);
    return;
  }
  // A second branch in each trip slows a small loop by a quarter here, so one test ends an inner
  // loop for either reason. Elsewhere the plain form is as fast.
  interrupts.print_poll(loop);
  {
    const auto trips = printer.open("for (;;)");
    printer.out.line("if (!{} | ((fuel -= {}) < 0)) break;", condition(), cost);
    std::ranges::for_each(loop.bodies[0], print_step);
  }
  printer.out.line("if (fuel >= 0) break;");
}

}  // namespace

void print_control(const ir::Control& control, Printer& printer, InterruptPrinter& interrupts,
                   const std::function<std::string()>& condition,
                   const std::function<void(const ir::Step&)>& print_step) {
  if (control.op == ir::Op::Branch) {
    const std::string header = text("if ({})", condition());
    for (size_t i = 0; i < 2; ++i) {
      const auto scope = printer.open(i == 0 ? header : "else");
      std::ranges::for_each(control.bodies[i], print_step);
    }
  } else if (control.condition >= 0) {
    print_while_loop(control, printer, interrupts, condition, print_step);
  } else {
    print_counted_loop(control, printer, interrupts, print_step);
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
