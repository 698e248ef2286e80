// The GPU's one schedule: some lanes for each row, 16 bytes for each access, the row's temporaries
// on chip, and for totals a grid small enough that every block takes many rows.
#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "codegen/gpu/rereads.h"
#include "codegen/plan/schedule.h"
#include "codegen/plan/tiling.h"

namespace kiln::codegen {
namespace {

using ir::bit;
using ir::BufferId;
using ir::estimate;
using ir::Expr;
using ir::kRowOrColumn;
using ir::Statement;
using Form = Statement::Kind;

constexpr int kUsualBlock = 256;
constexpr int64_t kLongestThreadRow = 8;
constexpr int64_t kRegisterBudget = 40;  // For a thread's arrays.
// Each lane more is one more to wait for in every row, if the block stays and takes row after row.
constexpr int64_t kResidentRegisterBudget = 72;
constexpr int64_t kMostRegisters = 64;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }
int64_t power_below(int64_t n) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(n, 1)));
}

int64_t stride_across_threads(Expr access, const ir::ColumnLoop& loop) {
  return stride_along(access, loop.columns == 1 ? ir::kRow : ir::kColumn);
}

class GpuScheduler {
 public:
  GpuScheduler(ir::Kernel& kernel, ir::Program& program, const ScheduleOverrides& overrides)
      : kernel_(kernel),
        program_(program),
        expressions_(*program.expressions),
        target_(program.targets[kernel.unit]),
        overrides_(overrides),
        shared_room_(target_.shared_bytes - kSharedScratchBytes - kSharedTemporaryBytes) {
    for (const ir::ColumnLoop& loop : kernel.loops) {
      longest_ = std::max(longest_, estimate(loop.columns));
      for (const Statement& statement : loop.statements) has_shared_ |= statement.is_shared();
      has_wide_total_ |= estimate(loop.columns) >= 512 &&
                         estimate(kernel.rows) >= 8 * int64_t{target_.processors} &&
                         std::ranges::any_of(loop.statements, is_column_total);
    }
  }

  Schedule run() {
    if (!overrides_.no_on_chip) keep_rereads(kernel_, kLongestThreadRow, program_);
    classify_locals();
    choose_widths();
    choose_lanes();
    place_locals();
    choose_tables();
    choose_grid();
    choose_residency();
    schedule_.adds_tables = has_bulky_parts();
    schedule_.merges_warps = elements() >= 1 << 16;
    return std::move(schedule_);
  }

 private:
  int64_t elements() const {
    return std::min(estimate(kernel_.rows), kMaxElements / longest_) * longest_;
  }
  int max_block() const { return static_cast<int>(power_below(target_.max_block)); }

  // Where each Local could live if rows had several lanes.
  void classify_locals() {
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      for (const Expr access : accesses_of(loop)) {
        const ir::Buffer& buffer = program_.buffers[access->buffer()];
        if (buffer.kind != ir::Buffer::Kind::Local) continue;
        const Extent size = buffer.shape[0];
        Home& home =
            schedule_.homes.try_emplace(access->buffer(), size == 1 ? Home::Private : Home::Spread)
                .first->second;
        if (size != 1 && access->operands[0] != expressions_.variable(ir::kColumn, size))
          home = Home::Shared;
      }
      for (const Statement& statement : loop.statements) {
        const auto found = statement.place == nullptr
                               ? schedule_.homes.end()
                               : schedule_.homes.find(statement.place->buffer());
        if (found == schedule_.homes.end() || statement.kind == Form::RowTotal) continue;
        const bool one_lane_writes = found->second == Home::Private && loop.columns != 1;
        if (statement.kind != Form::Store || one_lane_writes) found->second = Home::Shared;
      }
    }
  }

  // Whether some serial loop reads neighbouring elements for neighbouring threads.
  static bool folds_neighbours(const ir::ColumnLoop& loop) {
    return std::ranges::any_of(accesses_of(loop), [&](Expr access) {
      return access->depends_on(bit(ir::kSerial)) && stride_across_threads(access, loop) == 1;
    });
  }

  // Whether it writes near its neighbours, but not by 16 bytes at once. Wider threads would then
  // only spread each warp's writes over more lines.
  bool writes_piecemeal(const ir::ColumnLoop& loop) const {
    return std::ranges::any_of(loop.statements, [&](const Statement& statement) {
      if (statement.place == nullptr || schedule_.homes.contains(statement.place->buffer()))
        return false;
      const int64_t stride = std::abs(stride_across_threads(statement.place, loop));
      return statement.kind == Form::Scatter ? stride == 1 : stride > 1 && stride < 8;
    });
  }

  int widest_access(const ir::ColumnLoop& loop) const {
    if (std::ranges::count(loop.statements, Form::Running, &Statement::kind) > 0) return 1;
    if (overrides_.width > 0) return std::min(overrides_.width, 16);
    const bool is_serial = has_serial_loop(loop);
    if ((is_serial && !folds_neighbours(loop)) || writes_piecemeal(loop)) return 1;
    int narrowest = 8;
    for (const Expr access : accesses_of(loop)) {
      if (access->depends_on(kRowOrColumn)) narrowest = std::min(narrowest, size_of(access->dtype));
    }
    // With little data or much arithmetic, more threads do better than wider ones.
    if (elements() < (is_serial ? 8192 : 1024) * int64_t{target_.processors} ||
        (!is_serial && cost_of(loop, kRowOrColumn) > 400)) {
      return 1;
    }
    // Beside atomics, wider accesses gain nothing and take longer to compile.
    const bool scatters = std::ranges::count(loop.statements, Form::Scatter, &Statement::kind) > 0;
    return std::min(16 / narrowest, scatters ? 2 : 4);
  }

  // Whether all that the loop finds side by side in memory starts off a boundary. Neighbouring
  // threads then do better to take neighbouring elements.
  bool is_misaligned(const ir::ColumnLoop& loop, int width) const {
    if (loop.columns == 1 || width == 1) return false;
    const Expr lane = expressions_.variable(ir::kLane, width);
    const Expr pack =
        expressions_.variable(ir::kColumn, program_.symbols.divide_up(loop.columns, width));
    ir::Rewriter rewriter(expressions_);
    rewriter.set(ir::kColumn, expressions_.add(expressions_.scale(pack, width), lane));
    bool is_any_contiguous = false;
    for (const Expr access : accesses_of(loop)) {
      const Expr start = start_of_lanes(rewriter(access), lane, expressions_);
      if (schedule_.homes.contains(access->buffer()) || start == nullptr) continue;
      if (ir::divisor_of(start) % width == 0) return false;
      is_any_contiguous = true;
    }
    return is_any_contiguous;
  }

  // Loops of one length get one width, so that a thread has the same columns in each.
  void choose_widths() {
    std::map<Extent, int> widths;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      int width = widest_access(loop);
      while (loop.columns != 1 && ir::divisor_of(loop.count) % width != 0) width /= 2;
      if (overrides_.width == 0 && is_misaligned(loop, width)) {
        width = 1;
        is_narrowed_ = true;
      }
      int& shared = widths.try_emplace(loop.columns, width).first->second;
      shared = std::min(shared, width);
    }
    if (kernel_.loops.size() == 1 && kernel_.loops[0].columns == 1 && schedule_.homes.empty()) {
      schedule_.row_width = widths[1];
    }
    widths[1] = 1;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      schedule_.widths.push_back(widths[loop.columns]);
      packs_ = std::max(packs_, estimate(loop.columns) / widths[loop.columns]);
    }
  }

  static int64_t registers_of(const ir::Buffer& local, int64_t lanes) {
    return divide_up(local.shape[0].factor, lanes) * divide_up(size_of(local.dtype), 4);
  }

  int64_t registers(int64_t lanes) const {
    int64_t total = 0;
    for (const auto& [buffer, home] : schedule_.homes) {
      if (home == Home::Spread) total += registers_of(program_.buffers[buffer], lanes);
    }
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      total += 2 * divide_up(loop.columns.factor, lanes) *
               std::ranges::count_if(loop.statements, is_column_total);
    }
    return total;
  }

  // Lanes are for reading a row's own memory side by side, or for filling the device.
  bool suits_one_thread() const {
    const auto is_shared = [](const auto& entry) { return entry.second == Home::Shared; };
    return estimate(kernel_.rows) >= 1024 * int64_t{target_.processors} &&
           registers(1) <= kRegisterBudget && std::ranges::none_of(schedule_.homes, is_shared) &&
           !walks_own_memory(kernel_, program_);
  }

  void choose_lanes() {
    const int64_t usual =
        std::min(is_narrowed_ && packs_ >= 1024 ? 2 * kUsualBlock : kUsualBlock, max_block());
    int64_t lanes = 1;
    if (longest_ > kLongestThreadRow && !suits_one_thread()) {
      // Four accesses a thread hide latency; eight neighbours make a whole cache line.
      const int64_t each = std::ranges::any_of(kernel_.loops, has_serial_loop) ? 1 : 4;
      lanes = std::min(
          std::max(power_above(divide_up(packs_, is_narrowed_ ? std::min<int64_t>(each, 2) : each)),
                   power_below(std::min<int64_t>(packs_, 8))),
          usual);
      int64_t shared = 0;
      for (const auto& [buffer, home] : schedule_.homes) {
        if (home == Home::Shared) shared += bytes_of(program_.buffers[buffer]);
      }
      const auto leaves_device_idle = [&] {
        return elements() > 4096 &&
               estimate(kernel_.rows) * lanes < 1024 * int64_t{target_.processors};
      };
      while (lanes < usual && ((lanes < packs_ && leaves_device_idle()) ||
                               usual / lanes * shared > shared_room_ / 2))
        lanes *= 2;
      // Eight rows in a block use up the 32 bytes that each access across rows fetches.
      if (shared == 0 && estimate(kernel_.rows) >= 256 &&
          std::ranges::any_of(accesses_of(kernel_.loops[0]), runs_across_rows)) {
        lanes = std::min(lanes, std::max<int64_t>(usual / 8, 1));
      }
      const int64_t budget = has_wide_total_ ? kResidentRegisterBudget : kRegisterBudget;
      while (lanes < std::min<int64_t>(max_block(), packs_) && registers(lanes) > budget)
        lanes *= 2;
    }
    if (overrides_.lanes > 0 && longest_ > 1) lanes = overrides_.lanes;
    // Fewer, larger blocks have fewer parts to write and combine.
    const int64_t block = std::max(has_wide_total_ ? 2 * usual : usual, lanes);
    schedule_.block =
        std::min(overrides_.block > 0 ? overrides_.block : static_cast<int>(block), max_block());
    schedule_.lanes = static_cast<int>(std::min<int64_t>(lanes, schedule_.block));
  }

  void place_locals() {
    int64_t used = 0;
    std::vector<BufferId> spilled;
    for (auto& [buffer, home] : schedule_.homes) {
      const ir::Buffer& local = program_.buffers[buffer];
      if (schedule_.lanes == 1) home = Home::Private;
      if (home == Home::Private && local.shape[0] == 1) continue;
      const int64_t needed = registers_of(local, schedule_.lanes);
      if (home != Home::Shared && used + needed <= kMostRegisters && !overrides_.no_on_chip) {
        used += needed;
        continue;
      }
      home = Home::Shared;
      const int64_t bytes =
          divide_up(bytes_of(local) * (schedule_.block / schedule_.lanes), 16) * 16;
      if (bytes > shared_room_ || overrides_.no_on_chip) {
        spilled.push_back(buffer);
      } else {
        shared_room_ -= bytes;
        uses_shared_rows_ = true;
      }
    }
    for (const BufferId buffer : spilled) {
      schedule_.homes.erase(buffer);
      move_to_memory(buffer, kernel_, program_);
    }
  }

  // A table that takes many updates for each element is worth a copy in each block.
  void choose_tables() {
    int64_t bytes = 0;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      for (const Statement& statement : loop.statements) {
        const bool is_atomic = statement.kind == Form::Scatter ||
                               (statement.kind == Form::RowScatter && schedule_.lanes > 1);
        if (is_atomic && size_of(statement.value->dtype) == 8 && !target_.has_atomics64) {
          fail(ErrorKind::Device, "{} lacks cl_khr_int64_base_atomics, which a scatter of {} needs",
               target_.device.name(), name_of(statement.value->dtype));
        }
        if (statement.kind != Form::Scatter || overrides_.no_on_chip) continue;
        const Extent size = program_.elements(statement.place->buffer());
        const int64_t own = divide_up(size.factor * size_of(statement.value->dtype), 16) * 16;
        const bool is_busy =
            elements() >= 32 * size.factor || std::max(elements(), size.factor) <= 4096;
        if (!size.is_static() || !is_busy || bytes + own > shared_room_) continue;
        bytes += own;
        largest_table_ = std::max(largest_table_, size.factor);
        schedule_.tables[statement.place->buffer()] = 1;
      }
    }
    if (bytes == 0 || elements() < (1 << 16)) return;
    for (auto& [buffer, copies] : schedule_.tables) {
      copies = static_cast<int>(std::min<int64_t>(power_below(shared_room_ / bytes), 32));
    }
    // Fewer, larger blocks have fewer tables to clear and combine.
    if (overrides_.block == 0 && !uses_shared_rows_ && registers(schedule_.lanes) == 0) {
      schedule_.block = std::min(max_block(), 512);
    }
  }

  // Left alone, CUDA's assembler squeezes a light kernel into 32 registers even if it then spills,
  // as one does that has many indices in flight. Three quarters of the threads get 40.
  void choose_residency() {
    const auto is_light = [](const ir::ColumnLoop& loop) {
      return cost_of(loop, kRowOrColumn) <= 24;
    };
    if (schedule_.lanes > 1 && schedule_.block == kUsualBlock && registers(schedule_.lanes) == 0 &&
        !has_shared_ && std::ranges::all_of(kernel_.loops, is_light) &&
        ir::footprint_of(program_, kernel_).can_fail) {
      schedule_.resident = 6;
    }
    constexpr int kMostThreads = 2048;
    if (overrides_.resident > 0) {
      schedule_.resident = std::min(overrides_.resident, kMostThreads / schedule_.block);
    }
  }

  // Parts keep contention low, but many take longer to write and read than native atomics do.
  bool has_bulky_parts() const {
    bool are_sums = target_.device.backend == Backend::Cuda;
    for_each_statement(kernel_, [&](size_t /*loop*/, const Statement& statement) {
      are_sums &= statement.kind != Form::Scatter || statement.reduction == ir::Reduction::Sum;
    });
    return are_sums && largest_table_ * std::min<int64_t>(estimate(schedule_.grid), 1024) > 1 << 15;
  }

  void choose_grid() {
    Symbols& symbols = program_.symbols;
    const int64_t rows_at_once = int64_t{schedule_.block} / schedule_.lanes * schedule_.row_width;
    const Extent needed = symbols.divide_up(kernel_.rows, rows_at_once);
    int64_t thread_cost = 0;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      thread_cost += std::min<int64_t>(cost_of(loop, kRowOrColumn), 1 << 20) *
                     std::min<int64_t>(divide_up(estimate(loop.columns), schedule_.lanes), 1 << 20);
    }
    // One block can share a launch with its neighbours, which saves more than a few rounds cost.
    const bool is_tiny =
        needed.is_static() && needed.factor <= 4 && needed.factor * thread_cost <= 1500;
    if (overrides_.grid > 0) {
      schedule_.grid = overrides_.grid;
    } else if (is_tiny) {
      schedule_.grid = 1;
    } else if (!has_shared_) {
      schedule_.grid = needed.is_static() ? symbols.minimum(needed, 1 << 22) : needed;
      schedule_.is_one_round = schedule_.grid == needed;
    } else {
      // Whatever number of blocks fits on a processor, from one to four or six, divides twelve.
      // Blocks with bulky parts are large, and only about as many as their registers let fit.
      int64_t each = largest_table_ > 0 ? 4 : 12;
      if (has_wide_total_) {
        each = std::min<int64_t>(
            power_below(65536 / (schedule_.block * (registers(schedule_.lanes) + 8))), 4);
      }
      int64_t most = target_.processors * each;
      if (largest_table_ > 0 && kernel_.rows.is_static()) {
        most = std::clamp<int64_t>(elements() / (4 * largest_table_), 1, most);
      }
      const Extent busy =
          symbols.maximum(symbols.divide(needed, 4), symbols.minimum(needed, target_.processors));
      schedule_.grid = symbols.maximum(symbols.minimum(busy, most), 1);
    }
  }

  ir::Kernel& kernel_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  const Target& target_;
  const ScheduleOverrides& overrides_;
  Schedule schedule_;
  int64_t shared_room_;
  int64_t longest_ = 1;  // Columns of the longest loop, and `packs_` its accesses.
  int64_t packs_ = 1;
  int64_t largest_table_ = 0;
  bool has_shared_ = false, has_wide_total_ = false;
  bool uses_shared_rows_ = false;
  bool is_narrowed_ = false;  // Whether rows of a round length have lost their wide accesses.
};

}  // namespace

Schedule schedule_for_gpu(ir::Kernel& kernel, ir::Program& program,
                          const ScheduleOverrides& overrides) {
  return GpuScheduler(kernel, program, overrides).run();
}

}  // namespace kiln::codegen
