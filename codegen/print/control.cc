#include "codegen/print/control.h"

#include <algorithm>
#include <optional>

namespace kiln::codegen {
namespace {

using Action = std::function<void()>;
using Condition = std::function<std::string()>;

// A loop that may run long goes in strips, with a poll before each, so that the inner loop is the
// same as a short one.
void print_counted_loop(Extent trips, int symbol, const std::optional<Polling>& polling,
                        Printer& printer, const Action& body) {
  const std::string count = printer.size(trips);
  const std::string counter = text("n{}", symbol);
  std::string header = text("for (i64 {0} = 0; {0} < {1}; ++{0})", counter, count);
  std::optional<Printer::Scope> strips;
  if (polling) {
    strips.emplace(printer.open(text("for (i64 {0} = 0; {0} < {1};)", counter, count)));
    polling->print_poll();
    const std::string most = printer.let({DType::I64}, text("fuel / {} + 1", polling->cost));
    const std::string end =
        printer.let({DType::I64}, text("{0} + {1} < {2} ? {0} + {1} : {2}", counter, most, count));
    printer.out.line("fuel -= (i32)({} - {}) * {};", end, counter, polling->cost);
    header = text("for (; {0} < {1}; ++{0})", counter, end);
  }
  const auto scope = printer.open(header);
  body();
  printer.symbols.erase(symbol);
}

void print_while_loop(const Polling& polling, Printer& printer, const Condition& condition,
                      const Action& body) {
  const Backend backend = printer.unit.target.device.backend;
  const auto scope = printer.open("for (;;)");
  if (backend != Backend::Cuda) {
    // After a failed check the condition means nothing, and might hold for ever.
    if (backend == Backend::Cpu) printer.out.line("if (status->check != 0) break;");
    printer.out.line("if (!{}) break;", condition());
    printer.out.line("fuel -= {};", polling.cost);
    polling.print_poll();
    body();
    return;
  }
  // A second branch in each trip slows a small loop by a quarter here, so one test ends an inner
  // loop for either reason. Elsewhere the plain form is as fast.
  polling.print_poll();
  {
    const auto trips = printer.open("for (;;)");
    printer.out.line("if (!{} | ((fuel -= {}) < 0)) break;", condition(), polling.cost);
    body();
  }
  printer.out.line("if (fuel >= 0) break;");
}

void print_branch(Printer& printer, const std::string& condition,
                  const std::function<void(size_t)>& side) {
  for (size_t i = 0; i < 2; ++i) {
    const auto scope = printer.open(i == 0 ? text("if ({})", condition) : "else");
    side(i);
  }
}

void print_each(const std::vector<ir::Nest>& nests, const ir::Kernel& kernel, Printer& printer,
                InterruptPrinter& interrupts, const NestParts& parts) {
  for (const ir::Nest& nest : nests) {
    const auto body = [&](size_t i = 0) {
      print_each(nest.bodies[i], kernel, printer, interrupts, parts);
    };
    const auto condition = [&] {
      print_each(nest.test, kernel, printer, interrupts, parts);
      return parts.condition(nest.condition);
    };
    if (nest.kind == ir::Nest::Kind::Run) {
      if (nest.first == nest.end) continue;
      // The names of its values end with it, since a later run may overwrite what they were read
      // from.
      const auto scope = printer.open();
      parts.print_column_loops(nest.first, nest.end);
    } else if (nest.kind == ir::Nest::Kind::Branch) {
      print_branch(printer, condition(), body);
    } else if (const std::optional<Polling> polling = interrupts.polling(kernel, nest);
               polling && nest.condition >= 0) {
      print_while_loop(*polling, printer, condition, body);
    } else {
      print_counted_loop(nest.count, nest.counter, polling, printer, body);
    }
  }
}

}  // namespace

void print_control(const ir::Control& control, Printer& printer, InterruptPrinter& interrupts,
                   const Condition& condition,
                   const std::function<void(const ir::Step&)>& print_step) {
  const auto body = [&](size_t i = 0) { std::ranges::for_each(control.bodies[i], print_step); };
  if (control.op == ir::Op::Branch) {
    print_branch(printer, condition(), body);
  } else if (const std::optional<Polling> polling = interrupts.polling(control);
             polling && control.condition >= 0) {
    print_while_loop(*polling, printer, condition, body);
  } else {
    print_counted_loop(control.count, control.counter, polling, printer, body);
  }
}

void print_measure(const ir::Call& measure, const std::string& value, Printer& printer) {
  const std::string size = printer.let({DType::I64}, value);
  printer.out.line("{0} = {1} < 0 || {1} > {2} ? 0 : {1};", printer.size(measure.sizes[0]), size,
                   kMaxElements);
}

void print_nests(const ir::Kernel& kernel, Printer& printer, InterruptPrinter& interrupts,
                 const NestParts& parts) {
  if (kernel.nests.empty()) return parts.print_column_loops(0, kernel.loops.size());
  print_each(kernel.nests, kernel, printer, interrupts, parts);
}

}  // namespace kiln::codegen
