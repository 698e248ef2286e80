#include "codegen/gpu/level.h"

#include <algorithm>
#include <bit>
#include <set>

#include "codegen/gpu/row_memory.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using namespace cost::gpu;

// Rough cycles of the whole kernel. All the threads of a row repeat its scalar work.
double time_with(int64_t threads, const ir::Kernel& kernel, const ir::Program& program) {
  double cycles = 0;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    const int64_t all = cost_of(loop, program, ~ir::Dependence{0});
    const int64_t each = cost_of(loop, program, ir::bit(ir::kColumn));
    const int64_t totals =
        std::ranges::count(loop.statements, ir::Statement::Kind::RowTotal, &ir::Statement::kind);
    const int64_t meeting = threads == 1 ? 0 : kBarrierCycles + totals * kRowTotalCycles;
    const auto steps = static_cast<double>(divide_up(program.estimate(loop.columns), threads));
    cycles += static_cast<double>(loop.trips) *
              (static_cast<double>(all - each + meeting) + steps * static_cast<double>(each));
  }
  const int64_t lanes = kWarp * kSchedulers * program.targets[kernel.device_index].multiprocessors;
  const double warps = static_cast<double>(program.estimate(kernel.rows)) *
                       static_cast<double>(threads) / static_cast<double>(lanes);
  return cycles * std::max<double>(warps, kWarpsToHideLatency);
}

bool fits_one_thread(const ir::Kernel& kernel, const ir::Program& program) {
  std::set<ir::BufferId> seen;
  int64_t bytes = 0;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    for (const ir::Expr access : accesses_of(loop)) {
      const ir::Buffer& buffer = program.buffers[access->buffer()];
      if (buffer.kind == ir::Buffer::Kind::Local && seen.insert(access->buffer()).second)
        bytes += bytes_of(buffer);
    }
  }
  return bytes <= kMostLoneThreadBytes;
}

}  // namespace

Level level_for(const ir::Kernel& kernel, const ir::Program& program, int64_t vectors,
                const ScheduleOverrides& overrides) {
  if (overrides.row_threads == 1) return {true, overrides.block};
  if (overrides.row_threads > 1) return {false, overrides.row_threads};
  const Target& target = program.targets[kernel.device_index];
  const int64_t rows_each = program.estimate(kernel.rows) / target.multiprocessors;
  const auto half = static_cast<int64_t>(std::bit_floor<uint64_t>(rows_each / 2));
  const Level alone = {true, std::min<int64_t>(half, kUsualBlock)};
  int64_t longest = 1;
  for (const ir::ColumnLoop& loop : kernel.loops)
    longest = std::max(longest, program.estimate(loop.columns));
  if (longest <= kLongestThreadRow || (longest <= cost::kShortLoop && rows_each >= kUsualBlock))
    return alone;
  int64_t threads = std::clamp<int64_t>(
      static_cast<int64_t>(std::bit_ceil<uint64_t>(vectors)), kWarp,
      rows_each >= kRowsToFill ? kUsualBlock : std::max<int64_t>(target.max_block, kWarp));
  const auto time = [&](int64_t count) { return time_with(count, kernel, program); };
  while (threads > kWarp && time(threads / 2) < time(threads)) threads /= 2;
  return time(1) < time(threads) && fits_one_thread(kernel, program) ? alone
                                                                     : Level{false, threads};
}

}  // namespace kiln::codegen
