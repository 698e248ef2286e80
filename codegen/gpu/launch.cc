// A GPU function: each of its sequences has a range of blocks, and runs its kernels with a barrier
// between them. In a cooperative launch, the blocks take turns at those of each kernel.
#include <optional>

#include "codegen/gpu/helpers.h"
#include "codegen/gpu/kernel.h"
#include "codegen/plan/cooperation.h"
#include "codegen/print/launch_printer.h"

namespace kiln::codegen {
namespace {

class SequencePrinter {
 public:
  SequencePrinter(const LaunchContext& context, SharedMemory& shared, Printer& printer,
                  InterruptPrinter& interrupts)
      : context_(context), shared_(shared), print_(printer), interrupts_(interrupts) {}

  void print(const Sequence& sequence) {
    shared_.used = 0;
    for (const ir::BufferId buffer : sequence.on_chip) {
      shared_.declare(buffer, context_.program.elements(buffer).factor, print_);
    }
    for (const ir::Step* step : sequence.steps) print(*step, step != sequence.steps.back());
  }

  void print_cooperative(const ir::Control& loop) {
    declare_grid_barrier(context_.unit);
    is_cooperative_ = true;
    const std::vector<bool> waits = plan_grid_barriers(loop, context_.program, context_.schedules);
    const std::vector<int64_t> firsts =
        plan_first_blocks(loop, context_.program, context_.schedules);
    const auto condition = [&] {
      return print_.let({DType::Bool}, print_.buffer_name(loop.condition) + "[0]");
    };
    print_control(loop, print_, interrupts_, condition, [&](const ir::Step& step) {
      const auto position = static_cast<size_t>(&step - loop.bodies[0].data());
      if (waits[position]) barrier();
      print(step, false, firsts[position]);
      if (position + 2 == waits.size() && waits.back()) barrier();
    });
  }

 private:
  void barrier() {
    print_.out.line(
        "{}", is_cooperative_ ? InterruptPrinter::kGridBarrier : context_.unit.dialect.barrier);
  }

  void print(const ir::Step& step, bool then_wait, int64_t first_block = 0) {
    if (const auto* kernel = std::get_if<ir::Kernel>(&step.action)) {
      const Schedule& schedule = context_.schedules[kernel->number];
      print_.out.line(
          "// Kernel {}: {} rows, {} to a row", kernel->number, print_.size(kernel->rows),
          schedule.row_threads == 1 ? "a thread" : text("{} threads", schedule.row_threads));
      {
        const std::string blocks = is_cooperative_ ? print_.size(schedule.grid) : "";
        const std::string own =
            first_block == 0
                ? "blockIdx.x"
                : text("(blockIdx.x + gridDim.x - {} % gridDim.x) % gridDim.x", first_block);
        const auto scope = print_.open(
            is_cooperative_
                ? text("for (int block = {}; block < {}; block += gridDim.x)", own, blocks)
                : "");
        print_gpu_kernel(*kernel, schedule, shared_, print_, interrupts_);
        if (is_cooperative_) print_.out.line("{}", context_.unit.dialect.barrier);
      }
      if (then_wait) barrier();
      return;
    }
    if (const auto* measure = std::get_if<ir::Call>(&step.action)) {
      print_measure(*measure, print_.buffer_name(measure->reads[0]) + "[0]", print_);
      if (then_wait) barrier();
      return;
    }
    const auto& control = std::get<ir::Control>(step.action);
    const auto condition = [&] {
      // All threads must have read it before the body writes it again.
      std::string value = print_.let({DType::Bool}, print_.buffer_name(control.condition) + "[0]");
      barrier();
      return value;
    };
    print_control(control, print_, interrupts_, condition,
                  [&](const ir::Step& inner) { print(inner, true); });
  }

  const LaunchContext& context_;
  SharedMemory& shared_;
  Printer& print_;
  InterruptPrinter& interrupts_;
  bool is_cooperative_ = false;
};

std::string residency(const PlannedStep& launch, Extent grid, const LaunchContext& context) {
  // With a multiprocessor to each block, there is no reason to save registers.
  if (grid.is_static() && grid.factor <= context.unit.target.multiprocessors) return ", 1";
  const std::vector<const ir::Step*>& steps = launch.sequences[0].steps;
  const auto* kernel = std::get_if<ir::Kernel>(&steps[0]->action);
  if (launch.sequences.size() > 1 || steps.size() > 1 || kernel == nullptr) return "";
  const int resident = context.schedules[kernel->number].resident;
  return resident == 0 ? "" : text(", {}", resident);
}

}  // namespace

format::Launch print_gpu_launch(const PlannedStep& launch, const LaunchContext& context) {
  const Dialect& dialect = context.unit.dialect;
  format::Launch result{
      .unit = launch.device_index, .entry = context.entry, .grid = 0, .block = launch.block};
  Printer printer(context.program, context.unit);
  InterruptPrinter interrupts(context.schedules, printer);
  SharedMemory shared;
  ir::Footprint footprint;
  for (const Sequence& sequence : launch.sequences) {
    footprint.merge(sequence.footprint);
    const int64_t first = result.grid.factor;
    result.grid = context.program.symbols.add(result.grid, sequence.grid);
    std::optional<Printer::Scope> own_blocks;
    if (launch.sequences.size() > 1) {
      own_blocks.emplace(printer.open(
          text("{}if ({} < {})", first == 0 ? "" : "else ", dialect.block, result.grid.factor)));
    }
    if (launch.barrier >= 0) {
      interrupts.share_among_blocks();
      printer.out.line("u32 *const arrived = {}, expected = 0;",
                       printer.buffer_name(launch.barrier));
      SequencePrinter(context, shared, printer, interrupts)
          .print_cooperative(std::get<ir::Control>(sequence.steps[0]->action));
      continue;
    }
    printer.out.line("const int block = {}{};", dialect.block,
                     first == 0 ? "" : text(" - {}", first));
    SequencePrinter(context, shared, printer, interrupts).print(sequence);
  }

  std::vector<std::string> parameters;
  // The barrier is the newest buffer, and so comes last.
  for (const ir::BufferId buffer : footprint.buffers()) {
    if (context.memory.slots[buffer] < 0) continue;
    parameters.push_back(buffer_parameter(buffer, footprint, printer));
    result.buffers.push_back(context.memory.slots[buffer]);
  }
  result.symbols = {printer.symbols.begin(), printer.symbols.end()};
  for (const int symbol : result.symbols) parameters.push_back(text("i64 n{}", symbol));
  result.is_cooperative = launch.barrier >= 0;
  result.can_stop = interrupts.has_polled();
  result.can_fail = footprint.can_fail || result.can_stop;
  SourceWriter head(1);
  if (shared.peak > 0)
    head.line("{}uint4 pool[{}];", dialect.shared_array, (shared.peak + 15) / 16);
  head.line("const int thread = {};", dialect.thread);
  interrupts.print_declarations(head);
  if (result.can_fail) {
    parameters.push_back(text("{}Status* call_status", dialect.global_pointer));
    head.line("Status noted = {{0, 0, 0}}, *const status = &noted;");
    printer.out.line("if (noted.check != 0) report(call_status, noted.check, noted.value);");
  }
  context.unit.define_kernel(context.entry, launch.block, residency(launch, result.grid, context),
                             join(parameters, ",\n    "), head.source() + printer.out.source());
  return result;
}

}  // namespace kiln::codegen
