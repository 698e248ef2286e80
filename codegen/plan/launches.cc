#include "codegen/plan/launches.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "codegen/plan/cooperation.h"
#include "codegen/plan/variables.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;

// What a step needs of a launch, if it can be printed as part of one.
struct Demand {
  int device_index = 0;
  int block = 1;
  Extent grid = 1;  // Of a loop, the largest of its kernels'.
};

class LaunchPlanner {
 public:
  LaunchPlanner(ir::Program& program, std::span<const Schedule> schedules,
                const ScheduleOverrides& overrides)
      : program_(program), schedules_(schedules), overrides_(overrides) {}

  std::vector<PlannedStep> plan(const std::vector<ir::Step>& steps) {
    std::vector<PlannedStep> planned;
    for (const ir::Step& step : steps) {
      Sequence own{.steps = {&step}, .footprint = ir::footprint_of(program_, step)};
      const std::optional<Demand> demand = demand_of(step);
      const bool is_kernel = std::holds_alternative<ir::Kernel>(step.action);
      if (!demand ||
          !(is_kernel || (fits(own.footprint, demand->device_index) &&
                          (demand->grid == 1 ||
                           suits_cooperation(std::get<ir::Control>(step.action), program_))))) {
        PlannedStep runtime_step{.step = &step};
        if (const auto* control = std::get_if<ir::Control>(&step.action)) {
          for (const auto& body : control->bodies) runtime_step.bodies.push_back(plan(body));
        }
        planned.push_back(std::move(runtime_step));
        continue;
      }
      own.grid = demand->grid;
      if (!is_kernel && own.grid != 1) {
        planned.push_back(cooperative(std::move(own), *demand));
      } else if (planned.empty() || !join(planned.back(), own, *demand)) {
        planned.push_back({.device_index = demand->device_index,
                           .block = demand->block,
                           .sequences = {std::move(own)}});
      }
    }
    return planned;
  }

  void keep_on_chip(std::vector<PlannedStep>& planned) {
    std::vector<Sequence*> sequences;
    std::unordered_map<BufferId, int> users;
    count_users(planned, sequences, users);
    for (Sequence* sequence : sequences) {
      int64_t used = 0;
      for (const BufferId id : sequence->footprint.writes) {
        const ir::Buffer& buffer = program_.buffers[id];
        const Extent size = program_.elements(id);
        if (buffer.kind != ir::Buffer::Kind::Temporary || users[id] > 1 || !size.is_static() ||
            sequence->grid != 1 || overrides_.no_on_chip) {
          continue;
        }
        const int64_t bytes = (size.factor * size_of(buffer.dtype) + 15) / 16 * 16;
        const int64_t room =
            cost::kOnChipTemporaryBytes.on(program_.targets[buffer.device_index].device);
        if (bytes > cost::kLargestOnChipTemporary || used + bytes > room) continue;
        used += bytes;
        sequence->on_chip.insert(id);
      }
    }
  }

 private:
  bool on_host(int device_index) const { return program_.targets[device_index].device.is_host(); }

  // Whether one GPU launch has room for the code and the parameters.
  bool fits(const ir::Footprint& footprint, int device_index) const {
    return on_host(device_index) || (footprint.operations <= cost::gpu::kMostLaunchNodes &&
                                     std::ssize(footprint.buffers()) + ir::kReservedParameters <=
                                         program_.targets[device_index].max_parameters);
  }

  bool may_diverge(int device_index) const {
    return program_.targets[device_index].has_conditional_barriers;
  }

  bool may_print(const ir::Control& control) const {
    if (on_host(control.device_index)) return true;
    if (overrides_.no_merging) return false;
    return control.op != ir::Op::Branch || may_diverge(control.device_index);
  }

  // Of a step in a body. A GPU cannot end a launch early, since later ones trust what it stores.
  bool may_print(const ir::Step& step, int device_index) const {
    const auto* call = std::get_if<ir::Call>(&step.action);
    return call != nullptr && (call->kind == ir::Call::Kind::Measure ||
                               (call->kind == ir::Call::Kind::Require && on_host(device_index)));
  }

  PlannedStep cooperative(Sequence loop, const Demand& demand) {
    const BufferId barrier =
        program_.add({.dtype = DType::U32, .shape = {2}, .device_index = demand.device_index});
    loop.footprint.merge({.reads = {barrier}, .writes = {barrier}});
    const auto& control = std::get<ir::Control>(loop.steps[0]->action);
    const int64_t side_by_side = plan_first_blocks(control, program_, schedules_).back();
    loop.grid = program_.symbols.maximum(loop.grid, std::max<int64_t>(side_by_side, 1));
    return {.device_index = demand.device_index,
            .block = demand.block,
            .barrier = barrier,
            .sequences = {std::move(loop)}};
  }

  bool must_follow(const Sequence& earlier, const Sequence& later) const {
    if (!earlier.footprint.conflicts_with(later.footprint)) return false;
    return earlier.steps.size() > 1 ||
           codegen::must_follow(*earlier.steps[0], *later.steps[0], program_);
  }

  std::optional<Demand> demand_of(const ir::Step& step) const {
    if (const auto* kernel = std::get_if<ir::Kernel>(&step.action)) {
      const Schedule& schedule = schedules_[kernel->number];
      return on_host(kernel->device_index)
                 ? Demand{kernel->device_index}
                 : Demand{kernel->device_index, schedule.block, schedule.grid};
    }
    const auto* control = std::get_if<ir::Control>(&step.action);
    if (control == nullptr || !may_print(*control)) return std::nullopt;
    std::optional<Demand> all;
    for (const auto& body : control->bodies) {
      for (const ir::Step& inner : body) {
        if (may_print(inner, control->device_index)) continue;
        const std::optional<Demand> demand = demand_of(inner);
        if (!demand || demand->device_index != control->device_index ||
            (all && all->block != demand->block)) {
          return std::nullopt;
        }
        const Extent grid = all ? program_.symbols.maximum(all->grid, demand->grid) : demand->grid;
        all = {demand->device_index, demand->block, grid};
      }
    }
    if (!all || !can_set_variables(step, ir::footprint_of(program_, step), program_))
      return std::nullopt;
    const std::optional<Extent> grid = room_for(all->grid, variables_set_in(step, true), program_);
    // A kernel that is printed for a grid of any size cannot run in the one block of a sequence.
    if (!grid || (*grid == 1 && all->grid != 1)) return std::nullopt;
    all->grid = *grid;
    return all;
  }

  static void append(Sequence& sequence, const Sequence& more) {
    sequence.steps.insert(sequence.steps.end(), more.steps.begin(), more.steps.end());
    sequence.footprint.merge(more.footprint);
  }

  bool join(PlannedStep& launch, const Sequence& own, const Demand& demand) const {
    if (launch.step != nullptr || launch.barrier >= 0 ||
        launch.device_index != demand.device_index || launch.block != demand.block)
      return false;
    if (overrides_.no_merging) return false;
    if (on_host(launch.device_index)) {
      if (std::ssize(launch.sequences[0].steps) >= cost::cpu::kMostKernelsInLaunch) return false;
      append(launch.sequences[0], own);
      return true;
    }
    const auto is_small = [&](const Sequence& sequence) {
      const auto* kernel = std::get_if<ir::Kernel>(&sequence.steps.back()->action);
      if (kernel != nullptr && !kernel->nests.empty() && sequence.steps.size() == 1 &&
          sequence.footprint.operations > cost::gpu::kLargestMergedLoop) {
        return false;
      }
      return sequence.grid.is_static() &&
             sequence.grid.factor <= cost::gpu::kMostMergedBlocks *
                                         program_.targets[launch.device_index].multiprocessors;
    };
    if (!is_small(own) || !std::ranges::all_of(launch.sequences, is_small)) return false;
    ir::Footprint all = own.footprint;
    Sequence joined{.grid = own.grid};
    std::vector<Sequence> others;
    for (const Sequence& sequence : launch.sequences) {
      all.merge(sequence.footprint);
      if (may_diverge(launch.device_index) && !must_follow(sequence, own)) {
        others.push_back(sequence);
      } else if (sequence.grid == 1 && own.grid == 1) {
        append(joined, sequence);
      } else {
        return false;
      }
    }
    if (!fits(all, launch.device_index)) return false;
    append(joined, own);
    others.push_back(std::move(joined));
    launch.sequences = std::move(others);
    return true;
  }

  void count_users(std::vector<PlannedStep>& planned, std::vector<Sequence*>& sequences,
                   std::unordered_map<BufferId, int>& users) const {
    for (PlannedStep& step : planned) {
      for (Sequence& sequence : step.sequences) {
        sequences.push_back(&sequence);
        for (const BufferId buffer : sequence.footprint.buffers()) ++users[buffer];
      }
      for (auto& body : step.bodies) count_users(body, sequences, users);
      if (step.step == nullptr) continue;
      if (const auto* control = std::get_if<ir::Control>(&step.step->action)) {
        ++users[control->condition];
      } else {
        for (const BufferId buffer : ir::footprint_of(program_, *step.step).buffers())
          ++users[buffer];
      }
    }
  }

  ir::Program& program_;
  std::span<const Schedule> schedules_;
  const ScheduleOverrides& overrides_;
};

}  // namespace

std::vector<PlannedStep> plan_launches(ir::Program& program, std::span<const Schedule> schedules,
                                       const ScheduleOverrides& overrides) {
  LaunchPlanner planner(program, schedules, overrides);
  std::vector<PlannedStep> planned = planner.plan(program.steps);
  planner.keep_on_chip(planned);
  return planned;
}

}  // namespace kiln::codegen
