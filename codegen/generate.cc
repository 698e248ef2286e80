#include "codegen/generate.h"

#include <algorithm>
#include <deque>
#include <map>

#include "base/fail.h"
#include "codegen/gpu/sorts/sorts.h"
#include "codegen/plan/custom_call.h"
#include "codegen/plan/size_checks.h"
#include "codegen/print/launch_printer.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::Op;

class Generator {
 public:
  Generator(ir::Program& program, std::span<const Schedule> schedules, const MemoryPlan& memory,
            const ScheduleOverrides& overrides)
      : program_(program), schedules_(schedules), memory_(memory), overrides_(overrides) {
    for (const Target& target : program.targets) units.emplace_back(target);
  }

  std::vector<format::Step> generate(const std::vector<PlannedStep>& planned) {
    std::vector<format::Step> steps;
    for (const PlannedStep& step : planned) {
      if (step.step == nullptr) {
        steps.emplace_back(launch(step));
      } else if (const auto* control = std::get_if<ir::Control>(&step.step->action)) {
        const int condition = control->condition < 0 ? -1 : memory_.slots[control->condition];
        std::vector<format::Step> first = generate(step.bodies[0]);
        if (control->op == Op::Loop) {
          steps.emplace_back(
              format::Loop{control->count, control->counter, condition, std::move(first)});
        } else {
          steps.emplace_back(format::Branch{condition, std::move(first), generate(step.bodies[1])});
        }
      } else {
        steps.push_back(call(*step.step));
      }
    }
    return steps;
  }

  std::deque<TranslationUnit> units;

 private:
  LaunchContext context(int device_index) {
    return {program_,  schedules_, memory_, units[device_index], text("launch{}", launches_++),
            overrides_};
  }

  // Every call evaluates every symbol, so this makes few: it adds up the sizes that share a symbol,
  // and keeps only the largest of those sums.
  Extent bytes_moved(const std::vector<ir::BufferId>& buffers) {
    constexpr size_t kMostTerms = 6;
    std::map<int, Extent> by_symbol;
    for (const ir::BufferId buffer : buffers) {
      if (memory_.slots[buffer] < 0) continue;
      const Extent bytes = size_in_bytes(program_, buffer);
      by_symbol[bytes.symbol] = program_.symbols.add(by_symbol[bytes.symbol], bytes);
    }
    std::vector<Extent> terms;
    terms.reserve(by_symbol.size());
    for (const auto& [symbol, bytes] : by_symbol) terms.push_back(bytes);
    std::ranges::stable_sort(terms, std::greater(),
                             [&](Extent bytes) { return program_.estimate(bytes); });
    terms.resize(std::min(terms.size(), kMostTerms));
    Extent total = 0;
    for (const Extent bytes : terms) total = program_.symbols.add(total, bytes);
    return total;
  }

  format::Launch launch(const PlannedStep& step) {
    const bool on_host = program_.targets[step.device_index].device.is_host();
    LaunchContext own = context(step.device_index);
    // So that a timing can be matched with what `ir-dump` shows. No name may begin with another,
    // or Oclgrind adds up their shared memory.
    const std::vector<const ir::Step*>& steps = step.sequences[0].steps;
    const auto* kernel = std::get_if<ir::Kernel>(&steps[0]->action);
    if (step.sequences.size() == 1 && steps.size() == 1 && kernel != nullptr &&
        schedules_[kernel->number].position >= 0) {
      own.entry += text("_kernel{}", schedules_[kernel->number].position);
    } else {
      own.entry += "_steps";
    }
    format::Launch launch = on_host ? print_cpu_launch(step, own) : print_gpu_launch(step, own);
    std::vector<ir::BufferId> moved;
    for (const Sequence& sequence : step.sequences) {
      for (const ir::Step* inner : sequence.steps) {
        const ir::Footprint footprint = ir::footprint_of(program_, *inner);
        moved.insert(moved.end(), footprint.reads.begin(), footprint.reads.end());
        moved.insert(moved.end(), footprint.writes.begin(), footprint.writes.end());
      }
    }
    launch.bytes_moved = bytes_moved(moved);
    return launch;
  }

  format::Step call(const ir::Step& step) {
    const auto& call = std::get<ir::Call>(step.action);
    std::vector<int> buffers;
    for (const auto* list : {&call.reads, &call.writes}) {
      for (const ir::BufferId buffer : *list) buffers.push_back(memory_.slots[buffer]);
    }
    switch (call.kind) {
      case ir::Call::Kind::Copy:
        return {format::Copy{buffers[0], buffers[1], size_in_bytes(program_, call.writes[0])}};
      case ir::Call::Kind::Routine:
        return routine(call, buffers);
      case ir::Call::Kind::Measure:
        return {format::Measure{buffers[0], call.sizes[0].symbol}};
      case ir::Call::Kind::Require:
        return {format::Require{call.sizes[0], call.sizes[1], call.flags[0]}};
      case ir::Call::Kind::Commit:
        return {format::Commit()};
      case ir::Call::Kind::Custom:
        return {custom_call(call, buffers, program_.targets[call.device_index].device)};
      case ir::Call::Kind::Sweep:
        return {sweep(step)};
    }
    internal_error("unknown call");
  }

  format::Step routine(const ir::Call& call, const std::vector<int>& buffers) {
    if (call.sorts() && !program_.targets[call.device_index].device.is_host())
      return print_gpu_sort(call, context(call.device_index));
    const DType dtype = program_.buffers[call.reads[0]].dtype;
    const RoutineInfo row = info(call.routine);
    ensure(row.on(program_.targets[call.device_index].device.backend) && row.takes(dtype),
           "a pass writes out the routines that a device lacks");
    return {format::LibraryCall{call.routine, call.device_index, dtype, buffers, call.sizes,
                                call.flags}};
  }

  format::Launch sweep(const ir::Step& step) {
    const auto& call = std::get<ir::Call>(step.action);
    const ir::Footprint footprint = ir::footprint_of(program_, step);
    if (program_.targets[call.device_index].device.is_host()) {
      return launch({.device_index = call.device_index,
                     .sequences = {{.steps = {&step}, .footprint = footprint}}});
    }
    format::Launch launch = print_gpu_sweep(call, context(call.device_index));
    launch.bytes_moved = bytes_moved(footprint.buffers());
    return launch;
  }

  ir::Program& program_;
  std::span<const Schedule> schedules_;
  const MemoryPlan& memory_;
  const ScheduleOverrides& overrides_;
  int launches_ = 0;
};

using WorkByKernel = std::multimap<double, int, std::greater<>>;

void weigh(const std::vector<ir::Step>& steps, const ir::Program& program, WorkByKernel& kernels) {
  for (const ir::Step& step : steps) {
    if (const auto* control = std::get_if<ir::Control>(&step.action)) {
      for (const auto& body : control->bodies) weigh(body, program, kernels);
    }
    const auto* kernel = std::get_if<ir::Kernel>(&step.action);
    if (kernel == nullptr) continue;
    double work = 0;
    for (const ir::ColumnLoop& loop : kernel->loops) {
      work += static_cast<double>(loop.trips) *
              static_cast<double>(program.estimate(loop.columns)) *
              static_cast<double>(cost_of(loop, program, ir::kRowOrColumn));
    }
    kernels.emplace(work * static_cast<double>(program.estimate(kernel->rows)), kernel->number);
  }
}

}  // namespace

Tuning heavy_schedules(ir::Program program, const Tuning& tuning) {
  const std::vector<Schedule> schedules = schedule_program(program, {}, tuning);
  WorkByKernel kernels;
  weigh(program.steps, program, kernels);
  Tuning heavy;
  for (const auto& [work, number] : kernels) {
    if (std::ssize(heavy) == cost::kMostTunedKernels ||
        work * cost::kLightestTunedShare <= kernels.begin()->first)
      break;
    const Schedule& schedule = schedules[number];
    if (schedule.position >= 0) heavy[schedule.position] = as_overrides(schedule);
  }
  return heavy;
}

format::Module generate(ir::Program program, const ScheduleOverrides& overrides,
                        const Tuning& tuning) {
  const std::vector<Schedule> schedules = schedule_program(program, overrides, tuning);
  const std::vector<PlannedStep> planned = plan_launches(program, schedules, overrides);
  MemoryPlan memory = plan_memory(program, planned);
  Generator generator(program, schedules, memory, overrides);

  format::Module module{.name = program.name, .steps = generator.generate(planned)};
  for (const TranslationUnit& unit : generator.units) {
    module.units.push_back(
        {.target = unit.target, .source = unit.source(), .imports = unit.imports});
  }
  module.symbols = program.symbols.all();
  module.buffers = std::move(memory.buffers);
  const auto port = [&](const ir::Port& port) {
    format::Port own{port.name, program.buffers[port.buffer].dtype, port.shape,
                     memory.slots[port.buffer]};
    if (port.is_paired) join_pairs(own);
    return own;
  };
  for (const ir::Port& input : program.inputs) {
    module.inputs.push_back({port(input), static_cast<format::Input::Role>(input.role)});
  }
  for (const ir::Port& output : program.outputs)
    module.outputs.push_back({port(output), output.updates});
  for (const ir::Check& check : program.checks) {
    module.checks.push_back({check.kind, check.message, check.size, check.origin});
  }
  add_size_checks(program, module);
  return module;
}

}  // namespace kiln::codegen
