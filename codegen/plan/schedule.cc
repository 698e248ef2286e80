#include "codegen/plan/schedule.h"

#include <algorithm>

#include "base/fail.h"
#include "codegen/gpu/sorts/sorts.h"
#include "codegen/plan/cooperation.h"
#include "codegen/plan/tiling.h"
#include "ir/kernel/cost.h"
#include "ir/kernel/verify.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Statement;
using StatementKind = Statement::Kind;
using Kind = ir::Expression::Kind;

class Scheduler {
 public:
  Scheduler(ir::Program& program, const ScheduleOverrides& overrides, const Tuning& tuning)
      : program_(program),
        expressions_(*program.expressions),
        overrides_(overrides),
        tuning_(tuning) {}

  std::vector<ir::Step> schedule(std::vector<ir::Step> steps) {
    std::vector<ir::Step> scheduled;
    for (ir::Step& step : steps) {
      if (auto* kernel = std::get_if<ir::Kernel>(&step.action)) {
        for (const Expr part : ir::subexpressions(ir::roots_of(*kernel))) {
          require_dtype(part->dtype, program_.targets[kernel->device_index]);
        }
        tile_if_transposed(*kernel, program_);
        add(std::move(*kernel), scheduled, kernels_seen_++);
        continue;
      }
      if (auto* control = std::get_if<ir::Control>(&step.action)) {
        const int outer = cooperative_block_;
        if (outer == 0 && suits_cooperation(*control, program_))
          cooperative_block_ = block_for_cooperation(*control, program_);
        for (auto& body : control->bodies) body = schedule(std::move(body));
        cooperative_block_ = outer;
      }
      if (auto* call = std::get_if<ir::Call>(&step.action);
          call != nullptr && call->sorts() &&
          !program_.targets[call->device_index].device.is_host()) {
        add_sort_scratch(*call, program_);
      }
      scheduled.push_back(std::move(step));
    }
    return scheduled;
  }

  std::vector<Schedule> schedules;

 private:
  bool on_host(const ir::Kernel& kernel) const {
    return program_.targets[kernel.device_index].device.is_host();
  }

  Schedule schedule(ir::Kernel& kernel, int position) {
    const auto tuned = tuning_.find(position);
    const ScheduleOverrides& overrides = tuned == tuning_.end() ? overrides_ : tuned->second;
    Schedule schedule = on_host(kernel)
                            ? schedule_for_cpu(kernel, program_, overrides)
                            : schedule_for_gpu(kernel, program_, overrides, cooperative_block_);
    schedule.position = position;
    return schedule;
  }

  void add(ir::Kernel kernel, std::vector<ir::Step>& steps, int position = -1) {
    Schedule schedule = this->schedule(kernel, position);
    std::map<Extent, ir::Kernel> combines;
    for (ir::ColumnLoop& loop : kernel.loops) {
      for (Statement& statement : loop.statements) {
        if (!statement.is_shared()) continue;
        const BufferId target = statement.destination->buffer();
        const bool is_long = on_host(kernel) && is_column_total(statement) &&
                             loop.columns.factor > cost::cpu::kLongestStackTotal;
        if (statement.kind == StatementKind::Scatter && !on_host(kernel) &&
            (!schedule.private_copies.contains(target) || schedule.adds_copies_atomically)) {
          if (statement.fresh) add(fill(target, statement.reduction), steps);
        } else if (schedule.grid != 1 || is_long) {
          ir::Kernel& combine = combines[program_.elements(target)];
          combine.device_index = kernel.device_index;
          split(statement, schedule, is_long, combine);
        }
      }
    }
    kernel.number = static_cast<int>(schedules.size());
    schedules.push_back(std::move(schedule));
    steps.emplace_back().action = std::move(kernel);
    for (auto& [size, combine] : combines) add(std::move(combine), steps);
  }

  ir::Kernel fill(BufferId buffer, ir::Reduction reduction) {
    const Extent size = program_.elements(buffer);
    const Statement store = {
        .destination = program_.load(buffer, {expressions_.variable(ir::kRow, size)}),
        .value = expressions_.identity(reduction, program_.buffers[buffer].dtype)};
    return {.device_index = program_.buffers[buffer].device_index,
            .rows = size,
            .loops = {program_.loop(1, {store})}};
  }

  // Gives each block a partial result, and has `combine` reduce those in a fixed order.
  void split(Statement& statement, Schedule& schedule, bool in_memory, ir::Kernel& combine) {
    const BufferId target = statement.destination->buffer();
    const DType dtype = statement.destination->dtype;
    const Extent size = program_.elements(target);
    const bool continues = statement.kind == StatementKind::Scatter && !statement.fresh;
    if (in_memory) {
      statement.kind = StatementKind::Scatter;
      if (ir::would_drift(statement.reduction, dtype, INT64_MAX)) {
        statement.value = expressions_.cast(statement.value, DType::F64);
      }
    }
    const BufferId partials = program_.add({.dtype = statement.value->dtype,
                                            .shape = {schedule.grid, size},
                                            .device_index = combine.device_index});
    statement.destination = program_.load(partials, statement.destination->operands);
    statement.fresh = true;
    if (schedule.private_copies.contains(target))
      schedule.private_copies[partials] = schedule.private_copies[target];

    combine.rows = size;
    const Expr row = expressions_.variable(ir::kRow, size);
    // A loop with a fixed bound is unrolled, so that its loads go out together.
    const bool is_bounded = !schedule.grid.is_static() && schedule.most_blocks > 1;
    const Extent most = is_bounded ? Extent(schedule.most_blocks) : schedule.grid;
    const auto partial = [&](int slot) {
      const Expr which = most == 1 ? expressions_.number(0) : expressions_.variable(slot, most);
      return program_.load(
          partials, {expressions_.add(expressions_.multiply(which, expressions_.size(size)), row)});
    };
    Expr total = nullptr;
    if (on_host(combine)) {
      combine.loops.resize(1, program_.loop(1, {}));
      total = expressions_.cast(
          expressions_.fold(statement.reduction, schedule.grid, partial(ir::kSerial)), dtype);
    } else {
      if (combine.loops.empty())
        combine.loops = {{most, expressions_.size(schedule.grid)}, program_.loop(1, {})};
      const BufferId local =
          program_.add({ir::Buffer::Kind::Local, dtype, {1}, combine.device_index});
      total = program_.load(local, {expressions_.number(0), row});
      combine.loops[0].statements.push_back(
          {StatementKind::RowTotal, total, partial(ir::kColumn), statement.reduction});
    }
    const Expr destination = program_.load(target, {row, row});
    combine.loops.back().statements.push_back(
        {continues ? StatementKind::RowScatter : StatementKind::Store, destination, total,
         statement.reduction});
  }

  ir::Program& program_;
  ir::Expressions& expressions_;
  const ScheduleOverrides& overrides_;
  const Tuning& tuning_;
  int kernels_seen_ = 0;
  int cooperative_block_ = 0;
};

}  // namespace

ScheduleOverrides as_overrides(const Schedule& schedule) {
  const bool on_host = !schedule.along_columns.empty();
  const int grid = schedule.grid.is_static() && !schedule.is_one_round
                       ? static_cast<int>(schedule.grid.factor)
                       : 0;
  const int width = std::max(schedule.row_width, std::ranges::max(schedule.widths));
  if (!on_host) {
    return {.width = width,
            .grid = grid,
            .row_threads = schedule.row_threads,
            .block = schedule.block,
            .resident = schedule.resident > 0
                            ? schedule.resident
                            : std::max(cost::gpu::kUsualResidentThreads / schedule.block, 1)};
  }
  using enum ScheduleOverrides::Vectorize;
  return {.width = width,
          .grid = grid,
          .vectorize = schedule.row_width > 1 ? AcrossRows : AlongColumns};
}

std::vector<Schedule> schedule_program(ir::Program& program, const ScheduleOverrides& overrides,
                                       const Tuning& tuning) {
  Scheduler scheduler(program, overrides, tuning);
  program.steps = scheduler.schedule(std::move(program.steps));
  ir::verify(program, "scheduling");
  return std::move(scheduler.schedules);
}

void require_dtype(DType dtype, const Target& target) {
  if (dtype != DType::F64 || target.has_f64) return;
  fail(ErrorKind::Device, "{} lacks cl_khr_fp64, which f64 needs: use f32, or another device",
       target.device.name());
}

Extent partial_size(BufferId buffer, const Schedule& schedule, ir::Program& program) {
  return schedule.grid == 1 ? program.elements(buffer) : program.buffers[buffer].shape[1];
}

Expr own_partial(Expr destination, const Schedule& schedule, ir::Program& program) {
  if (schedule.grid == 1) return destination;
  ir::Expressions& expressions = *program.expressions;
  const Expr start = expressions.multiply(
      expressions.variable(ir::kBlock, schedule.grid),
      expressions.size(partial_size(destination->buffer(), schedule, program)));
  return program.load(destination->buffer(), {expressions.add(start, destination->operands[0])});
}

std::vector<Expr> accesses_of(const ir::ColumnLoop& loop) {
  std::vector<Expr> accesses = ir::loads_of(ir::roots_of(loop));
  for (const Statement& statement : loop.statements) {
    if (statement.destination != nullptr) accesses.push_back(statement.destination);
  }
  return accesses;
}

int64_t cost_of(const ir::ColumnLoop& loop, const ir::Program& program, ir::Dependence inner) {
  int64_t once = 0;
  int64_t serial = 0;
  int64_t trips = 0;
  for (const Expr part : ir::subexpressions(ir::roots_of(loop))) {
    if (part->kind == Kind::Fold) trips = std::max(trips, program.estimate(part->extent));
    if (!part->depends_on(inner)) continue;
    (part->depends_on(ir::bit(ir::kSerial)) ? serial : once) += ir::cost_of(part);
  }
  for (const Statement& statement : loop.statements) {
    if (statement.kind == StatementKind::Running)
      trips = std::max(trips, program.estimate(statement.serial));
    once += statement.destination != nullptr && statement.destination->depends_on(ir::kIndirect)
                ? cost::kIndirectStoreCycles
                : 1;
  }
  return once + (serial + 1) * trips;
}

Expr start_of_lanes(Expr access, Expr lane, ir::Expressions& expressions) {
  const Expr start = expressions.add(access->operands[0], expressions.scale(lane, -1));
  return start->depends_on(ir::bit(ir::kLane)) ? nullptr : start;
}

int64_t stride_along(Expr access, int slot) {
  for (const auto& [atom, coefficient] : ir::terms_of(access->operands[0])) {
    if (atom->kind == Kind::Variable && atom->number == slot) return coefficient;
  }
  return 0;
}

bool has_serial_loop(const ir::ColumnLoop& loop) {
  const auto is_fold = [](Expr part) { return part->kind == Kind::Fold; };
  return std::ranges::count(loop.statements, StatementKind::Running, &Statement::kind) > 0 ||
         std::ranges::any_of(ir::subexpressions(ir::roots_of(loop)), is_fold);
}

bool walks_own_memory(const ir::Kernel& kernel, const ir::Program& program) {
  return std::ranges::any_of(kernel.loops, [&](const ir::ColumnLoop& loop) {
    return program.estimate(loop.columns) >= cost::kShortestStreamedRow &&
           std::ranges::any_of(accesses_of(loop), [&](Expr access) {
             return program.buffers[access->buffer()].kind != ir::Buffer::Kind::Local &&
                    (access->dependence & ir::kRowOrColumn) == ir::kRowOrColumn;
           });
  });
}

bool is_long_chain(const ir::Kernel& kernel) {
  return kernel.nests.empty() && kernel.loops.size() >= cost::cpu::kShortestLongChain;
}

bool is_column_total(const Statement& statement) {
  return statement.kind == StatementKind::Total &&
         statement.destination->depends_on(ir::bit(ir::kColumn));
}

int64_t bytes_of(const ir::Buffer& local) { return local.shape[0].factor * size_of(local.dtype); }

void move_to_memory(BufferId local, ir::Kernel& kernel, ir::Program& program) {
  ir::Expressions& expressions = *program.expressions;
  const int64_t size = program.buffers[local].shape[0].factor;
  program.buffers[local].kind = ir::Buffer::Kind::Temporary;
  program.buffers[local].shape = {kernel.rows, size};
  ir::Rewriter rewriter(expressions, [&](Expr load) {
    if (load->buffer() != local) return load;
    const Expr row = load->operands[1];
    return program.load(local,
                        {expressions.add(expressions.scale(row, size), load->operands[0]), row});
  });
  for (ir::ColumnLoop& loop : kernel.loops) ir::rewrite(loop, rewriter);
}

}  // namespace kiln::codegen
