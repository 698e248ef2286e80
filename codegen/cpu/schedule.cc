// The CPU's schedule: vectors across rows where columns are short, along columns where they are
// long, and fixed chunks of rows, so that results do not depend on the number of threads.
#include <algorithm>
#include <bit>
#include <set>

#include "codegen/plan/schedule.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using ir::kRowOrColumn;
using Vectorize = ScheduleOverrides::Vectorize;

using namespace cost::cpu;

// The lanes of one register, for the kernel's widest float, or else its widest value.
int native_width(const ir::Kernel& kernel, const Target& target) {
  int floats = 0;
  int integers = 2;
  for (const Expr part : ir::subexpressions(ir::roots_of(kernel))) {
    if (part->is_index() || !part->depends_on(kRowOrColumn)) continue;
    int& widest = is_float(part->dtype) ? floats : integers;
    widest = std::max(widest, size_of(part->dtype));
  }
  return std::min(target.vector_bytes / (floats > 0 ? floats : integers), kMostRegisterLanes);
}

// The vector width that leaves least work, counting the scalar tail. It may span several registers,
// which gives a total several accumulators, and lets independent chains of arithmetic overlap.
int best_width(Extent length, int native, int64_t cycles, bool is_indirect) {
  const int most =
      is_indirect && cycles <= kOutweighsIndirectCycles ? kMostIndirectLanes : kMostLanes;
  const bool is_long_and_heavy =
      cycles > kLatencyBoundCycles && cycles <= kSpillingCycles && length.factor >= kLongHeavyLoop;
  const int widest =
      std::min(cycles <= kMemoryBoundCycles || is_long_and_heavy ? 4 * native : 2 * native, most);
  if (!length.is_static()) return std::min(widest, 2 * native);
  const auto work = [&](int width) {
    return length.factor / width * std::max(width / native, 1) + length.factor % width;
  };
  int best = 1;
  for (int width = 2; width <= widest; width *= 2) {
    if (width > native && cycles > kLatencyBoundCycles && length.factor < kFewestHeavyTrips * width)
      break;
    const int64_t slack = width > native ? length.factor / kTailSlackShare : 0;
    if (width <= length.factor && work(width) <= work(best) + slack) best = width;
  }
  return best;
}

bool is_indirect_along(const ir::ColumnLoop& loop, int slot) {
  return std::ranges::any_of(ir::subexpressions(ir::roots_of(loop)), [&](Expr part) {
    return part->kind == ir::Expression::Kind::Checked && part->depends_on(ir::bit(slot));
  });
}

// Whether a long running reduction goes along each row, so that the rows lie far apart.
bool runs_along_far_rows(const ir::Kernel& kernel, const ir::Program& program) {
  bool runs = false;
  for_each_statement(kernel, [&](size_t /*loop*/, const ir::Statement& statement) {
    runs |= statement.kind == ir::Statement::Kind::Running &&
            program.estimate(statement.serial) >= kLongRunningRow &&
            stride_along(statement.destination, ir::kSerial) == 1;
  });
  return runs;
}

// Whether each row makes its own number of light trips that look things up. In a vector the rows
// would wait for the longest, and each lane would still load by itself.
bool chases_indices(const ir::Kernel& kernel, const ir::Program& program) {
  bool ends_alone = false;
  ir::for_each_nest(kernel.nests, [&](const ir::Nest& nest) {
    ends_alone |= nest.kind == ir::Nest::Kind::Loop && nest.condition >= 0;
  });
  return ends_alone && std::ranges::any_of(kernel.loops, [&](const ir::ColumnLoop& loop) {
           return loop.trips > 1 && is_indirect_along(loop, ir::kRow) &&
                  cost_of(loop, program, kRowOrColumn) <= kSpillingCycles;
         });
}

// Whether the loop is a light one over a few short axes at once, so that vectors along it would be
// put together lane by lane more often than those across rows.
bool gathers_along_columns(const ir::ColumnLoop& loop, const ir::Program& program) {
  const auto splits_column = [](Expr part) {
    return part->kind == ir::Expression::Kind::Quotient && part->depends_on(ir::bit(ir::kColumn));
  };
  const auto gathered = [&](int slot) {
    return std::ranges::count_if(accesses_of(loop), [&](Expr access) {
      return access->operands[0]->depends_on(ir::bit(slot)) && stride_along(access, slot) != 1;
    });
  };
  return loop.columns.is_static() && loop.columns.factor <= 2 * cost::kShortLoop &&
         cost_of(loop, program, ir::bit(ir::kColumn)) <= kOutweighsIndirectCycles &&
         std::ranges::any_of(ir::subexpressions(ir::roots_of(loop)), splits_column) &&
         gathered(ir::kRow) < gathered(ir::kColumn);
}

// Whether neighbouring rows are neighbours in memory too, as the windows of a filter are.
bool lies_across_rows(const ir::Kernel& kernel, const ir::Program& program) {
  return std::ranges::all_of(kernel.loops, [&](const ir::ColumnLoop& loop) {
    return std::ranges::all_of(accesses_of(loop), [&](Expr access) {
      return program.buffers[access->buffer()].kind == ir::Buffer::Kind::Local ||
             !access->depends_on(ir::bit(ir::kRow)) || stride_along(access, ir::kRow) == 1;
    });
  });
}

void choose_widths(const ir::Kernel& kernel, const ir::Program& program, int native,
                   const ScheduleOverrides& overrides, Schedule& schedule) {
  int64_t longest = 1;
  int64_t row_cost = 0;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    longest = std::max(longest, program.estimate(loop.columns));
    if (!kernel.nests.empty() && loop.trips == 1) continue;  // It is outside the loops.
    const int64_t all = cost_of(loop, program, kRowOrColumn);
    row_cost += program.estimate(loop.columns) < kShortestVectorRow
                    ? all * loop.columns.factor
                    : all - cost_of(loop, program, ir::bit(ir::kColumn));
  }
  // Along a short row of an uneven length, the tail and the sum of the lanes would dominate.
  const bool has_rows = program.estimate(kernel.rows) >= kFewestRowVectors * native;
  const bool is_short_and_ragged = has_rows && longest < 2 * native && longest % native != 0;
  // Nor is there a reason to go along short rows that have no stretch of memory to themselves.
  const bool is_short_and_virtual = has_rows && longest <= cost::kShortLoop &&
                                    (!walks_own_memory(kernel, program) ||
                                     lies_across_rows(kernel, program) || is_long_chain(kernel));
  const int64_t shortest =
      is_short_and_ragged || is_short_and_virtual ? longest + 1 : kShortestVectorRow;
  bool across = (row_cost >= kCostlyRowCycles && longest <= kMostColumnsPerRowCycle * row_cost) ||
                shortest > longest;
  if (overrides.vectorize != Vectorize::Best) {
    across = overrides.vectorize == Vectorize::AcrossRows || longest == 1;
  }
  if (across) {
    // Each trip of a light loop waits for the last, so it takes as many registers as one that waits
    // for memory.
    const bool is_chain = !kernel.nests.empty() && row_cost <= kLatencyBoundCycles;
    schedule.row_width = best_width(kernel.rows, native,
                                    is_chain       ? 0
                                    : longest == 1 ? row_cost
                                                   : INT64_MAX,
                                    is_indirect_along(kernel.loops[0], ir::kRow));
    if (runs_along_far_rows(kernel, program))
      schedule.row_width = std::min<int>(schedule.row_width, kMostRunningRows);
    if (chases_indices(kernel, program)) schedule.row_width = 1;
    if (overrides.width > 0) schedule.row_width = overrides.width;
  }
  for (const ir::ColumnLoop& loop : kernel.loops) {
    const bool is_long = program.estimate(loop.columns) >= std::max(shortest, kShortestVectorRow);
    const bool along = loop.columns != 1 && (schedule.row_width == 1 ||
                                             (is_long && !gathers_along_columns(loop, program)));
    const int64_t cycles = has_serial_loop(loop) ? 0 : cost_of(loop, program, ir::bit(ir::kColumn));
    schedule.along_columns.push_back(along);
    schedule.widths.push_back(
        !along ? 1
        : overrides.width > 0
            ? overrides.width
            : best_width(loop.columns, native, cycles, is_indirect_along(loop, ir::kColumn)));
  }
}

void assign_storage(ir::Kernel& kernel, ir::Program& program, const ScheduleOverrides& overrides,
                    Schedule& schedule) {
  int64_t used = 0;
  for (size_t i = 0; i < kernel.loops.size(); ++i) {
    for (const Expr access : accesses_of(kernel.loops[i])) {
      const ir::Buffer& buffer = program.buffers[access->buffer()];
      if (buffer.kind != ir::Buffer::Kind::Local || schedule.storage.contains(access->buffer()))
        continue;
      const int64_t bytes = bytes_of(buffer) * schedule.row_width;
      if (buffer.shape[0] != 1 && (overrides.no_on_chip || used + bytes > kStackBytes)) {
        move_to_memory(access->buffer(), kernel, program);
      } else {
        used += bytes;
        schedule.storage[access->buffer()] = StorageClass::Private;
      }
    }
  }
}

// A row's loops read, compute and write in turn, so memory is idle while the heaviest loop runs.
// That loop prefetches what the next row will read, and what this row has yet to write.
void choose_prefetches(const ir::Kernel& kernel, ir::Program& program, Schedule& schedule) {
  const auto work = [&](const ir::ColumnLoop& loop) {
    return program.estimate(loop.columns) * cost_of(loop, program, ir::bit(ir::kColumn));
  };
  const auto heaviest = std::ranges::max_element(kernel.loops, {}, work);
  schedule.prefetching_loop = heaviest - kernel.loops.begin();
  const int64_t columns = heaviest->columns.factor;
  if (!heaviest->columns.is_static() || columns < kShortestPrefetchedRow ||
      columns > kLongestPrefetchedRow || schedule.row_width > 1 || !kernel.nests.empty() ||
      program.estimate(kernel.rows) * columns < kSmallestPrefetchedArray ||
      cost_of(*heaviest, program, ir::bit(ir::kColumn)) < kLightestPrefetchingLoop) {
    return;
  }
  ir::Expressions& expressions = *program.expressions;
  const Expr own =
      expressions.add(expressions.scale(expressions.variable(ir::kRow, kernel.rows), columns),
                      expressions.variable(ir::kColumn, columns));
  std::set<ir::BufferId> seen;
  for (auto loop = kernel.loops.begin(); loop != kernel.loops.end(); ++loop) {
    for (const Expr access : accesses_of(*loop)) {
      if (access->operands[0] != own || !seen.insert(access->buffer()).second || loop == heaviest)
        continue;
      const Expr ahead = expressions.number(loop < heaviest ? columns : 0);
      schedule.prefetches.push_back(program.load(access->buffer(), {expressions.add(own, ahead)}));
    }
  }
}

// The fewest rows that a chunk should have, or 0 if the kernel must stay in one.
int64_t shortest_chunk(const ir::Kernel& kernel, ir::Program& program, int native) {
  double cycles = 0;
  int64_t rows = 1;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    const int64_t columns = program.estimate(loop.columns);
    cycles += static_cast<double>(loop.trips) * static_cast<double>(columns) *
              static_cast<double>(cost_of(loop, program, kRowOrColumn)) / native;
    for (const ir::Statement& statement : loop.statements) {
      if (!statement.is_shared()) continue;
      // Each chunk clears a partial result, which is later combined.
      const Extent size = program.elements(statement.destination->buffer());
      if (!size.is_static()) return 0;
      const int64_t few = std::max(kLeastWorkPerPartial * size.factor / columns,
                                   program.estimate(kernel.rows) / kFewChunks);
      rows = std::max(rows, std::min(kWorkPerPartial * size.factor / columns, few));
    }
  }
  return std::max(rows, static_cast<int64_t>(kChunkCycles / cycles));
}

}  // namespace

Schedule schedule_for_cpu(ir::Kernel& kernel, ir::Program& program,
                          const ScheduleOverrides& overrides) {
  Schedule schedule;
  const int native = native_width(kernel, program.targets[kernel.device_index]);
  choose_widths(kernel, program, native, overrides, schedule);
  assign_storage(kernel, program, overrides, schedule);
  choose_prefetches(kernel, program, schedule);

  Symbols& symbols = program.symbols;
  if (const int64_t shortest = shortest_chunk(kernel, program, native); shortest > 0) {
    const Extent chunks =
        symbols.divide(kernel.rows, std::max<int64_t>(shortest, schedule.row_width));
    schedule.grid = symbols.maximum(symbols.minimum(chunks, kMostChunks), 1);
    if (schedule.grid.is_static()) schedule.grid = std::bit_floor<uint64_t>(schedule.grid.factor);
    if (overrides.grid > 0 && kernel.rows != 1) schedule.grid = overrides.grid;
  }
  schedule.chunk_rows = kernel.rows;
  if (schedule.grid != 1) {
    const Extent vectors =
        symbols.divide_up(kernel.rows, symbols.multiply(schedule.grid, schedule.row_width));
    schedule.chunk_rows = symbols.multiply(vectors, schedule.row_width);
  }
  return schedule;
}

}  // namespace kiln::codegen
