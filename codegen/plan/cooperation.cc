#include "codegen/plan/cooperation.h"

#include <algorithm>
#include <utility>

#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

// The bytes that the kernels go over in one trip, and their number. Nothing if there is a call.
std::optional<std::pair<double, int>> work_of(const ir::Control& control,
                                              const ir::Program& program) {
  std::pair<double, int> total;
  for (const auto& body : control.bodies) {
    for (const ir::Step& step : body) {
      if (const auto* call = std::get_if<ir::Call>(&step.action)) {
        if (call->kind == ir::Call::Kind::Measure) continue;
        return std::nullopt;
      }
      if (const auto* inner = std::get_if<ir::Control>(&step.action)) {
        const auto work = work_of(*inner, program);
        if (!work) return std::nullopt;
        total = {total.first + work->first, total.second + work->second};
        continue;
      }
      const auto& kernel = std::get<ir::Kernel>(step.action);
      ++total.second;
      for (const ir::ColumnLoop& loop : kernel.loops) {
        const double elements = static_cast<double>(program.estimate(kernel.rows)) *
                                static_cast<double>(program.estimate(loop.columns));
        for (const ir::Expr access : accesses_of(loop))
          total.first += elements * size_of(access->dtype);
      }
    }
  }
  return total;
}

}  // namespace

bool suits_cooperation(const ir::Control& control, const ir::Program& program) {
  if (control.op != ir::Op::Loop ||
      program.targets[control.device_index].device.backend != Backend::Cuda ||
      ir::estimate_trips(program, control) < cost::gpu::kFewestCooperativeTrips) {
    return false;
  }
  const auto work = work_of(control, program);
  return work &&
         work->first <= static_cast<double>(cost::gpu::kMostCooperativeBytes * work->second);
}

int block_for_cooperation(const ir::Control& loop, const ir::Program& program) {
  using namespace cost::gpu;
  double largest = 0;
  for (const ir::Step& step : loop.bodies[0]) {
    const auto* kernel = std::get_if<ir::Kernel>(&step.action);
    if (kernel == nullptr || !kernel->nests.empty()) return kCooperativeBlock;
    for (const ir::ColumnLoop& columns : kernel->loops) {
      largest = std::max(largest, static_cast<double>(program.estimate(kernel->rows)) *
                                      static_cast<double>(program.estimate(columns.columns)));
    }
  }
  const int spread = kSmallCooperativeBlock * program.targets[loop.device_index].multiprocessors;
  return largest > kTinyKernel && largest <= spread ? kSmallCooperativeBlock : kCooperativeBlock;
}

bool must_follow(const ir::Step& first, const ir::Step& second, const ir::Program& program) {
  ir::Footprint earlier = ir::footprint_of(program, first);
  const ir::Footprint later = ir::footprint_of(program, second);
  const auto *left = std::get_if<ir::Kernel>(&first.action),
             *right = std::get_if<ir::Kernel>(&second.action);
  if (left != nullptr && right != nullptr && left < right && left->stage >= 0 &&
      left->stage == right->stage) {
    const std::vector<ir::BufferId> written = earlier.writes;
    const auto is_in_pieces = [&](ir::BufferId buffer) {
      return std::ranges::binary_search(written, buffer) &&
             std::ranges::binary_search(later.writes, buffer);
    };
    std::erase_if(earlier.reads, is_in_pieces);
    std::erase_if(earlier.writes, is_in_pieces);
  }
  return earlier.conflicts_with(later);
}

std::vector<bool> plan_grid_barriers(const ir::Control& loop, const ir::Program& program,
                                     std::span<const Schedule> schedules) {
  std::vector<const ir::Step*> steps;
  for (const ir::Step& step : loop.bodies[0]) steps.push_back(&step);
  const ir::Step test = {ir::Control{.condition = loop.condition}};
  steps.push_back(&test);
  // Such kernels all run in the first block, whose own barrier is enough between them.
  const auto is_one_block = [&](const ir::Step* step) {
    const auto* kernel = std::get_if<ir::Kernel>(&step->action);
    return kernel != nullptr && schedules[kernel->number].grid == 1;
  };
  std::vector<bool> waits(steps.size());
  std::vector<const ir::Step*> pending;
  // The second time round shows what one trip leaves for the next.
  for (size_t i = 0; i < 2 * steps.size(); ++i) {
    const size_t position = i % steps.size();
    const auto holds_up = [&](const ir::Step* earlier) {
      return !(is_one_block(earlier) && is_one_block(steps[position])) &&
             must_follow(*earlier, *steps[position], program);
    };
    if (std::ranges::any_of(pending, holds_up)) waits[position] = true;
    if (waits[position]) pending.clear();
    pending.push_back(steps[position]);
  }
  return waits;
}

std::vector<int64_t> plan_first_blocks(const ir::Control& loop, const ir::Program& program,
                                       std::span<const Schedule> schedules) {
  const std::vector<bool> waits = plan_grid_barriers(loop, program, schedules);
  const std::vector<ir::Step>& steps = loop.bodies[0];
  std::vector<int64_t> firsts(steps.size() + 1);
  int64_t taken = 1;  // The first block has all the kernels of one block.
  for (size_t i = 0; i < steps.size(); ++i) {
    if (waits[i]) taken = 1;
    const auto* kernel = std::get_if<ir::Kernel>(&steps[i].action);
    const Extent grid = kernel == nullptr ? 1 : schedules[kernel->number].grid;
    // A kernel that fills the device leaves no room beside it.
    if (grid == 1 || !grid.is_static() ||
        taken + grid.factor > program.targets[loop.device_index].multiprocessors) {
      continue;
    }
    firsts[i] = std::exchange(taken, taken + grid.factor);
    firsts.back() = std::max(firsts.back(), taken);
  }
  return firsts;
}

}  // namespace kiln::codegen
