// A host entry point: it calls a function for each kernel, and holds the loops and branches.
#include <algorithm>

#include "codegen/cpu/kernel.h"
#include "codegen/cpu/sweep.h"
#include "codegen/print/launch_printer.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

class EntryPrinter {
 public:
  EntryPrinter(const Sequence& sequence, const LaunchContext& context)
      : sequence_(sequence), context_(context), entry_(context.program, context.unit) {}

  // Returns whether it can be interrupted.
  bool print() {
    for (const ir::BufferId buffer : sequence_.on_chip) {
      const std::string type = context_.unit.name({context_.program.buffers[buffer].dtype});
      entry_.out.line("{0} storage{1}[{2}], *const {3} = storage{1};", type, buffer,
                      std::max<int64_t>(context_.program.elements(buffer).factor, 1),
                      entry_.buffer_name(buffer));
    }
    for (const ir::Step* step : sequence_.steps) print(*step);
    SourceWriter out;
    out.open(
        text("\nextern \"C\" void {}(void* const* __restrict buffers, const i64* sizes, "
             "Status* status, ParallelFor parallel_for, bool (*should_stop)(), "
             "void (*watched_for)(void (*)(void*, i64), void*, i64, Status*))",
             context_.entry));
    for (const int symbol : entry_.symbols) out.line("i64 n{0} = sizes[{0}];", symbol);
    interrupts_.print_declarations(out);
    context_.unit.functions += out.source() + entry_.out.source() + "}\n";
    return interrupts_.has_polled() || has_long_kernel_;
  }

 private:
  std::string pointer(ir::BufferId buffer) {
    if (sequence_.on_chip.contains(buffer)) return entry_.buffer_name(buffer);
    return text("({}*)buffers[{}]", context_.unit.name({context_.program.buffers[buffer].dtype}),
                context_.memory.slots[buffer]);
  }

  void print(const ir::Step& step) {
    if (const auto* kernel = std::get_if<ir::Kernel>(&step.action)) {
      print(*kernel);
      return;
    }
    if (const auto* call = std::get_if<ir::Call>(&step.action)) {
      call->sweep ? print(*call->sweep) : print(*call);
      return;
    }
    const auto& control = std::get<ir::Control>(step.action);
    print_control(
        control, entry_, interrupts_, [&] { return "*" + pointer(control.condition); },
        [&](const ir::Step& inner) { print(inner); });
  }

  void print(const ir::Call& call) {
    if (call.kind == ir::Call::Kind::Measure) {
      entry_.out.line("if (status->check != 0) return;");
      print_measure(call, "*" + pointer(call.reads[0]), entry_);
      return;
    }
    const std::string size = entry_.size(call.sizes[0]), work = entry_.size(call.sizes[1]);
    entry_.out.line("if ({} <= 0 && {} > 0) return report(status, {}, 0);", size, work,
                    call.flags[0] + 1);
  }

  void print(const ir::Sweep& sweep) {
    Printer body(context_.program, context_.unit);
    const Extent chunks = print_cpu_sweep(sweep, context_.overrides, body);
    define_and_call("\n__attribute__((noinline)) static void ", context_.entry + "_sweep", body,
                    sequence_.footprint, chunks, false);
  }

  void print(const ir::Kernel& kernel) {
    const Schedule& schedule = context_.schedules[kernel.number];
    const ir::Footprint footprint = ir::footprint_of(context_.program, kernel);
    Printer body(context_.program, context_.unit);
    InterruptPrinter own(context_.schedules, body);
    print_cpu_kernel(kernel, schedule, body, own);
    const bool is_tiny = kernel.rows.is_static() && kernel.nests.empty() &&
                         kernel.rows.factor <= cost::cpu::kMostInlinedRows &&
                         (inlined_ += footprint.operations) <= cost::cpu::kMostInlinedNodes;
    const std::string head =
        text("\n// {} rows, {} at a time\n{} void ",
             kernel.rows.is_static() ? std::to_string(kernel.rows.factor) : "Any number of",
             schedule.row_width,
             is_tiny ? context_.unit.dialect.function : "__attribute__((noinline)) static");
    define_and_call(head, text("kernel{}", kernel.number), body, footprint, schedule.grid,
                    own.has_polled());
  }

  void define_and_call(const std::string& head, const std::string& name, Printer& body,
                       const ir::Footprint& footprint, Extent grid, bool can_stop) {
    has_long_kernel_ |= can_stop;
    std::vector<std::string> parameters;
    std::vector<std::string> arguments;
    const auto pass = [&](std::string parameter, std::string argument) {
      parameters.push_back(std::move(parameter));
      arguments.push_back(std::move(argument));
    };
    if (grid != 1) pass("i64 block", "block");
    for (const ir::BufferId buffer : footprint.buffers()) {
      pass(buffer_parameter(buffer, footprint, body), pointer(buffer));
    }
    for (const int symbol : body.symbols) pass(text("i64 n{}", symbol), text("n{}", symbol));
    if (footprint.can_fail || can_stop) pass("Status* status", "status");
    if (can_stop) pass("bool (*should_stop)()", "should_stop");
    entry_.symbols.insert(body.symbols.begin(), body.symbols.end());
    context_.unit.functions +=
        text("{}{}({}) {{\n{}}}\n", head, name, join(parameters, ",\n    "), body.out.source());
    print_call(text("{}({});", name, join(arguments)), grid, can_stop);
    if (can_stop) entry_.out.line("if (status->check == {}) return;", format::Status::kStopped);
  }

  void print_call(const std::string& call, Extent grid, bool can_stop) {
    if (grid == 1) {
      entry_.out.line("{}", call);
      return;
    }
    const auto scope = entry_.open();
    entry_.out.line("auto task = [=](i64 block) {{ {} }};", call);
    const std::string chunks = entry_.size(grid);
    if (!grid.is_static()) entry_.out.line("if ({} == 1) task(0); else", chunks);
    entry_.out.line("{}([](void* t, i64 i) {{ (*(decltype(task)*)t)(i); }}, &task, {}{});",
                    can_stop ? "watched_for" : "parallel_for", chunks, can_stop ? ", status" : "");
  }

  const Sequence& sequence_;
  const LaunchContext& context_;
  Printer entry_;
  InterruptPrinter interrupts_{context_.schedules, entry_};
  int inlined_ = 0;
  bool has_long_kernel_ = false;
};

}  // namespace

format::Launch print_cpu_launch(const PlannedStep& launch, const LaunchContext& context) {
  const Sequence& sequence = launch.sequences[0];
  const bool can_stop = EntryPrinter(sequence, context).print();
  std::set<int> slots;
  for (const ir::BufferId buffer : sequence.footprint.buffers()) {
    if (!sequence.on_chip.contains(buffer)) slots.insert(context.memory.slots[buffer]);
  }
  return {.unit = launch.device_index,
          .entry = context.entry,
          .buffers = {slots.begin(), slots.end()},
          .can_fail = sequence.footprint.can_fail || can_stop,
          .can_stop = can_stop};
}

}  // namespace kiln::codegen
