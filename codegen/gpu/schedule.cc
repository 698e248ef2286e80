// The GPU's one schedule. Some threads share each row, each access moves 16 bytes, and the row's
// temporaries stay on chip. With totals, the grid is small enough that each block takes many rows.
#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/variables.h"
#include "codegen/gpu/exchanges.h"
#include "codegen/gpu/level.h"
#include "codegen/gpu/rereads.h"
#include "codegen/gpu/row_memory.h"
#include "codegen/gpu/statements.h"
#include "codegen/plan/schedule.h"
#include "codegen/plan/tiling.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::bit;
using ir::BufferId;
using ir::Expr;
using ir::kRowOrColumn;
using ir::Statement;
using StatementKind = Statement::Kind;

using namespace cost::gpu;

int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }
int64_t power_below(int64_t n) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(n, 1)));
}

int64_t stride_across_threads(Expr access, const ir::ColumnLoop& loop) {
  return stride_along(access, loop.columns == 1 ? ir::kRow : ir::kColumn);
}

class GpuScheduler {
 public:
  GpuScheduler(ir::Kernel& kernel, ir::Program& program, const ScheduleOverrides& overrides,
               int cooperative_block)
      : kernel_(kernel),
        program_(program),
        expressions_(*program.expressions),
        target_(program.targets[kernel.device_index]),
        overrides_(overrides),
        cooperative_block_(cooperative_block),
        may_cooperate_(cooperative_block > 0),
        shared_room_(target_.shared_bytes - kScratchBytes - cost::kOnChipTemporaryBytes.gpu) {
    for (const ir::ColumnLoop& loop : kernel.loops) {
      longest_ = std::max(longest_, program_.estimate(loop.columns));
      for (const Statement& statement : loop.statements) has_shared_ |= statement.is_shared();
      has_wide_total_ |=
          program_.estimate(loop.columns) >= kWideTotalColumns &&
          program_.estimate(kernel.rows) >= kWideTotalRows * target_.multiprocessors &&
          std::ranges::any_of(loop.statements, is_column_total);
    }
  }

  Schedule run() {
    if (!overrides_.no_on_chip && kernel_.nests.empty())
      keep_rereads(kernel_, kLongestThreadRow, program_);
    classify_locals();
    choose_widths();
    if (!choose_exchanges() && !choose_strips())
      kernel_.nests.empty() ? choose_row_threads() : choose_level();
    shared_room_ -=
        plan_row_memory(kernel_, program_, schedule_, shared_room_, overrides_.no_on_chip);
    choose_private_copies();
    choose_grid();
    choose_residency();
    if (waits_on_serial_loads()) schedule_.unrolled = kUnrolledIfIdle;
    if (has_wide_total_) schedule_.prefetches = streamed_rows(kernel_, program_);
    schedule_.adds_copies_atomically = prefers_atomics_to_partials();
    schedule_.merges_warps = elements() >= kContendedElements;
    return std::move(schedule_);
  }

 private:
  int64_t elements() const {
    return std::min(program_.estimate(kernel_.rows), kMaxElements / longest_) * longest_;
  }
  int64_t vectors_of(size_t loop) const {
    return program_.estimate(kernel_.loops[loop].columns) / schedule_.widths[loop];
  }
  int max_block() const { return static_cast<int>(power_below(target_.max_block)); }

  // Where each Local could live if several threads shared a row.
  void classify_locals() {
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      for (const Expr access : accesses_of(loop)) {
        const ir::Buffer& buffer = program_.buffers[access->buffer()];
        if (buffer.kind != ir::Buffer::Kind::Local) continue;
        const Extent size = buffer.shape[0];
        StorageClass& storage_class =
            schedule_.storage
                .try_emplace(access->buffer(),
                             size == 1 ? StorageClass::Private : StorageClass::Distributed)
                .first->second;
        if (size != 1 && access->operands[0] != expressions_.variable(ir::kColumn, size))
          storage_class = StorageClass::Shared;
      }
      for (const Statement& statement : loop.statements) {
        const auto found = statement.destination == nullptr
                               ? schedule_.storage.end()
                               : schedule_.storage.find(statement.destination->buffer());
        if (found == schedule_.storage.end() || statement.kind == StatementKind::RowTotal) continue;
        const bool one_thread_writes = found->second == StorageClass::Private && loop.columns != 1;
        if (statement.kind != StatementKind::Store || one_thread_writes)
          found->second = StorageClass::Shared;
      }
    }
  }

  // Whether some serial loop reads neighbouring elements for neighbouring threads.
  static bool folds_neighbours(const ir::ColumnLoop& loop) {
    // A product that is cut into segments has its columns in a remainder.
    const auto is_in_segments = [](const auto& term) {
      return term.second == 1 && term.first->kind == ir::Expression::Kind::Remainder &&
             term.first->operands[0]->dependence == bit(ir::kColumn) &&
             term.first->operands[0]->kind == ir::Expression::Kind::Variable &&
             ir::divisor_of(term.first->operands[1]) % kWidestAccess == 0;
    };
    return std::ranges::any_of(accesses_of(loop), [&](Expr access) {
      return access->depends_on(bit(ir::kSerial)) &&
             (stride_across_threads(access, loop) == 1 ||
              std::ranges::any_of(ir::terms_of(access->operands[0]), is_in_segments));
    });
  }

  bool adds_vectors(const Statement& statement, const ir::ColumnLoop& loop) const {
    if (!suits_vector_atomics(statement, program_) || ir::divisor_of(loop.count) % 4 != 0)
      return false;
    const Expr start =
        expressions_.add(statement.destination->operands[0],
                         expressions_.scale(expressions_.variable(ir::kColumn, loop.columns), -1));
    return !start->depends_on(bit(ir::kColumn)) && ir::divisor_of(start) % 4 == 0;
  }

  // Whether neighbouring threads write nearby elements that no vector access could cover. Giving
  // each thread more elements would then only spread a warp's writes over more cache lines.
  bool writes_piecemeal(const ir::ColumnLoop& loop) const {
    return std::ranges::any_of(loop.statements, [&](const Statement& statement) {
      if (statement.destination == nullptr ||
          schedule_.storage.contains(statement.destination->buffer()) ||
          adds_vectors(statement, loop))
        return false;
      const int64_t stride = std::abs(stride_across_threads(statement.destination, loop));
      return statement.kind == StatementKind::Scatter ? stride == 1
                                                      : stride > 1 && stride < kNeighboursPerLine;
    });
  }

  int widest_access(const ir::ColumnLoop& loop) const {
    if (std::ranges::count(loop.statements, StatementKind::Running, &Statement::kind) > 0) return 1;
    if (overrides_.width > 0) return std::min(overrides_.width, kAccessBytes);
    const bool is_serial = has_serial_loop(loop);
    if ((is_serial && !folds_neighbours(loop)) || writes_piecemeal(loop)) return 1;
    int narrowest = 8;
    for (const Expr access : accesses_of(loop)) {
      if (access->depends_on(kRowOrColumn)) narrowest = std::min(narrowest, size_of(access->dtype));
    }
    // A row with loops has a block at most, however idle the others are.
    const bool fills_block =
        is_serial && !kernel_.nests.empty() &&
        program_.estimate(loop.columns) >= int64_t{kWidestAccess} * max_block();
    const int64_t least = is_serial ? kElementsForWideSerialAccess : kElementsForWideAccess;
    if ((!fills_block && elements() < least * target_.multiprocessors) ||
        (!is_serial && cost_of(loop, program_, kRowOrColumn) > kMostCyclesForWideAccess)) {
      return 1;
    }
    const bool scatters = std::ranges::any_of(loop.statements, [&](const Statement& statement) {
      return statement.kind == StatementKind::Scatter && !adds_vectors(statement, loop);
    });
    // Each step of a running reduction waits for the row's other threads.
    if (!scatters && !ir::runnings_of(loop).empty()) return kWidestAccess;
    return std::min(kAccessBytes / narrowest,
                    scatters ? kWidestAccessBesideAtomics : kWidestAccess);
  }

  // Whether the loop has contiguous accesses, and none is aligned for vectors of that width. Scalar
  // accesses, with neighbouring threads on neighbouring elements, are then faster.
  bool is_misaligned(const ir::ColumnLoop& loop, int width) const {
    if (loop.columns == 1 || width == 1) return false;
    const Expr lane = expressions_.variable(ir::kLane, width);
    const Expr vector =
        expressions_.variable(ir::kColumn, program_.symbols.divide_up(loop.columns, width));
    ir::Rewriter rewriter(expressions_);
    rewriter.set(ir::kColumn, expressions_.add(expressions_.scale(vector, width), lane));
    bool is_any_contiguous = false;
    for (const Expr access : accesses_of(loop)) {
      const Expr start = start_of_lanes(rewriter(access), lane, expressions_);
      if (schedule_.storage.contains(access->buffer()) || start == nullptr) continue;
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
    if (kernel_.loops.size() == 1 && kernel_.loops[0].columns == 1 && schedule_.storage.empty()) {
      schedule_.row_width = widths[1];
    }
    widths[1] = 1;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      schedule_.widths.push_back(widths[loop.columns]);
      vectors_ = std::max(vectors_, vectors_of(schedule_.widths.size() - 1));
    }
  }

  int64_t registers(int64_t row_threads) const {
    int64_t total = 0;
    for (const auto& [buffer, storage_class] : schedule_.storage) {
      if (storage_class == StorageClass::Distributed)
        total += registers_of(program_.buffers[buffer], row_threads);
    }
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      total += 2 * divide_up(loop.columns.factor, row_threads) *
               std::ranges::count_if(loop.statements, is_column_total);
    }
    return total;
  }

  // Threads share a row to coalesce its accesses, or to fill the device. Here neither is needed.
  bool suits_one_thread() const {
    const auto is_shared = [](const auto& entry) { return entry.second == StorageClass::Shared; };
    return program_.estimate(kernel_.rows) >= kThreadsToFill * target_.multiprocessors &&
           registers(1) <= kRegisterBudget && std::ranges::none_of(schedule_.storage, is_shared) &&
           !walks_own_memory(kernel_, program_);
  }

  bool may_read_across() const {
    return static_cast<double>(program_.estimate(kernel_.rows)) >=
           kFewestRowsReadAcross * target_.multiprocessors;
  }

  // If the row totals go down the columns of a matrix, a block takes a strip of those that is as
  // wide as a sector of memory. Returns whether the row's threads are then settled.
  bool choose_strips() {
    int64_t narrowest = 0;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      if (!ir::runnings_of(loop).empty() || std::ranges::any_of(loop.statements, is_column_total))
        return false;
      if (std::ranges::count(loop.statements, StatementKind::RowTotal, &Statement::kind) == 0)
        continue;
      for (const Expr access : accesses_of(loop)) {
        if (runs_across_rows(access) && (narrowest == 0 || size_of(access->dtype) < narrowest))
          narrowest = size_of(access->dtype);
      }
    }
    const auto is_array = [](const auto& entry) { return entry.second != StorageClass::Private; };
    if (narrowest == 0 || longest_ <= kLongestThreadRow || !kernel_.nests.empty() ||
        !may_read_across() || std::ranges::any_of(schedule_.storage, is_array)) {
      return false;
    }
    const int64_t across = std::max(kNeighboursPerLine, kSectorBytes / narrowest);
    int64_t block = kUsualBlock;
    const auto needs_more_threads = [&](int64_t threads) {
      return longest_ > cost::kLongestPlainSum * threads ||
             (longest_ > kLoadsInFlight * threads &&
              program_.estimate(kernel_.rows) * threads <
                  kThreadsToFillAcross * target_.multiprocessors);
    };
    while (block < max_block() && needs_more_threads(block / across)) block *= 2;
    if (may_cooperate_) block = cooperative_block_;
    schedule_.block =
        std::min(overrides_.block > 0 ? overrides_.block : static_cast<int>(block), max_block());
    const int64_t threads =
        overrides_.row_threads > 0
            ? overrides_.row_threads
            : std::min(schedule_.block / across, power_above(longest_ / kAccessesPerThread));
    schedule_.row_threads = static_cast<int>(std::clamp<int64_t>(threads, 1, schedule_.block));
    schedule_.interleaves_rows = schedule_.row_threads > 1;
    std::ranges::fill(schedule_.widths, 1);
    return true;
  }

  void choose_row_threads() {
    const int64_t usual = std::min(
        is_narrowed_ && vectors_ >= kLongNarrowRow ? 2 * kUsualBlock : kUsualBlock, max_block());
    int64_t row_threads = 1;
    if (longest_ > kLongestThreadRow && !suits_one_thread()) {
      const int64_t each =
          std::ranges::any_of(kernel_.loops, has_serial_loop) ? 1 : kAccessesPerThread;
      row_threads = std::min(
          std::max(power_above(divide_up(
                       vectors_, is_narrowed_ ? std::min(each, kNarrowAccessesPerThread) : each)),
                   power_below(std::min(vectors_, kNeighboursPerLine))),
          usual);
      int64_t shared = 0;
      for (const auto& [buffer, storage_class] : schedule_.storage) {
        if (storage_class == StorageClass::Shared) shared += bytes_of(program_.buffers[buffer]);
      }
      const auto leaves_device_idle = [&] {
        return elements() > kTinyKernel &&
               program_.estimate(kernel_.rows) * row_threads <
                   (may_cooperate_ ? kCooperativeThreadsToFill : kThreadsToFill) *
                       target_.multiprocessors;
      };
      while (row_threads < usual && ((row_threads < vectors_ && leaves_device_idle()) ||
                                     usual / row_threads * shared > shared_room_ / 2))
        row_threads *= 2;
      // A block needs several rows to use all the bytes that an access across rows fetches.
      if (shared == 0 && may_read_across() &&
          std::ranges::any_of(accesses_of(kernel_.loops[0]), runs_across_rows)) {
        row_threads = std::min(row_threads, std::max<int64_t>(usual / kNeighboursPerLine, 1));
      }
      const int64_t budget = has_wide_total_ ? kLoopingRegisterBudget : kRegisterBudget;
      while (row_threads < std::min<int64_t>(max_block(), vectors_) &&
             registers(row_threads) > budget)
        row_threads *= 2;
    }
    if (overrides_.row_threads > 0 && longest_ > 1) row_threads = overrides_.row_threads;
    // Fewer, larger blocks have fewer partial results to write and combine.
    int64_t block = std::max(has_wide_total_ ? 2 * usual : usual, row_threads);
    // The kernels of one launch must agree, so a row gets fewer threads than it would like.
    if (may_cooperate_ && row_threads <= kCooperativeBlock) block = cooperative_block_;
    schedule_.block =
        std::min(overrides_.block > 0 ? overrides_.block : static_cast<int>(block), max_block());
    schedule_.row_threads = static_cast<int>(std::min<int64_t>(row_threads, schedule_.block));
  }

  // With a thread for each element of a short Local, a warp needs no shared memory to read it.
  // Returns whether the row's threads are then settled.
  bool choose_exchanges() {
    const std::set<BufferId> locals = exchangeable_locals(kernel_, program_);
    const bool has_many_rows =
        program_.estimate(kernel_.rows) * kWarp >= kThreadsToFill * target_.multiprocessors;
    if (locals.empty() || longest_ <= kLongestThreadRow ||
        longest_ > (has_many_rows ? kWarp * kWarp : kWarp) || overrides_.row_threads > 0 ||
        overrides_.no_on_chip) {
      return false;
    }
    schedule_.row_threads = static_cast<int>(power_above(std::min(longest_, kNeighboursPerLine)));
    for (const BufferId local : locals) {
      schedule_.storage[local] = StorageClass::Exchanged;
      const int64_t threads = power_above(program_.buffers[local].shape[0].factor);
      schedule_.row_threads = std::max(schedule_.row_threads, static_cast<int>(threads));
    }
    std::ranges::fill(schedule_.widths, 1);
    schedule_.block = overrides_.block > 0 ? overrides_.block
                      : may_cooperate_     ? cooperative_block_
                                           : kExchangingBlock;
    return true;
  }

  void choose_level() {
    int64_t vectors = 1;  // What a row does only once is not worth more threads.
    const auto repeats = [](const ir::ColumnLoop& loop) { return loop.trips > 1; };
    const bool any_repeats = std::ranges::any_of(kernel_.loops, repeats);
    for (size_t i = 0; i < kernel_.loops.size(); ++i) {
      if (repeats(kernel_.loops[i]) || !any_repeats) vectors = std::max(vectors, vectors_of(i));
    }
    const Level level =
        level_for(kernel_, program_, vectors, longest_ > 1 ? overrides_ : ScheduleOverrides());
    schedule_.block =
        static_cast<int>(std::min<int64_t>(std::max(level.block, kWarp), max_block()));
    schedule_.row_threads = level.is_alone ? 1 : schedule_.block;
    // An array stays in registers only if its loops are unrolled, which a heavy one does not repay.
    for (size_t i = 0; i < kernel_.loops.size(); ++i) {
      if (vectors_of(i) <= int64_t{2} * schedule_.row_threads ||
          cost_of(kernel_.loops[i], program_, bit(ir::kColumn)) <= kMostUnrolledCycles) {
        continue;
      }
      for (const Expr access : accesses_of(kernel_.loops[i])) {
        const auto found = schedule_.storage.find(access->buffer());
        if (found != schedule_.storage.end() && found->second == StorageClass::Distributed)
          found->second = StorageClass::Shared;
      }
    }
  }

  // A scatter with many updates for each element gets a private copy of its buffer in each block.
  void choose_private_copies() {
    int64_t bytes = 0;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      for (const Statement& statement : loop.statements) {
        const bool is_atomic =
            statement.kind == StatementKind::Scatter ||
            (statement.kind == StatementKind::RowScatter && schedule_.row_threads > 1);
        if (is_atomic && size_of(statement.value->dtype) == 8 && !target_.has_atomics64) {
          fail(ErrorKind::Device, "{} lacks cl_khr_int64_base_atomics, which a scatter of {} needs",
               target_.device.name(), name_of(statement.value->dtype));
        }
        if (statement.kind != StatementKind::Scatter || overrides_.no_on_chip) continue;
        const Extent size = program_.elements(statement.destination->buffer());
        const int64_t own = divide_up(size.factor * size_of(statement.value->dtype), 16) * 16;
        const bool is_updated_often = elements() >= kUpdatesForPrivateCopy * size.factor ||
                                      std::max(elements(), size.factor) <= kTinyKernel;
        if (!size.is_static() || !is_updated_often || bytes + own > shared_room_) continue;
        bytes += own;
        largest_private_copy_ = std::max(largest_private_copy_, size.factor);
        schedule_.private_copies[statement.destination->buffer()] = 1;
      }
    }
    if (bytes == 0 || elements() < kContendedElements) return;
    for (auto& [buffer, replicas] : schedule_.private_copies) {
      replicas = static_cast<int>(std::min(power_below(shared_room_ / bytes), kMostReplicas));
    }
    // Fewer, larger blocks have fewer private copies to clear and combine.
    if (overrides_.block == 0 && schedule_.shared_offsets.empty() &&
        registers(schedule_.row_threads) == 0) {
      schedule_.block = std::min(max_block(), 2 * kUsualBlock);
    }
  }

  // A light kernel with many checked indices in flight spills, unless it asks for more registers.
  void choose_residency() {
    const auto is_light = [&](const ir::ColumnLoop& loop) {
      return cost_of(loop, program_, kRowOrColumn) <= kLightKernelCycles;
    };
    if (schedule_.row_threads > 1 && schedule_.block == kUsualBlock && kernel_.nests.empty() &&
        registers(schedule_.row_threads) == 0 && !has_shared_ &&
        std::ranges::all_of(kernel_.loops, is_light) &&
        ir::footprint_of(program_, kernel_).can_fail) {
      schedule_.resident = kLightResidentBlocks;
    }
    if (overrides_.resident > 0) {
      schedule_.resident = std::min(overrides_.resident, kMostResidentThreads / schedule_.block);
    }
  }

  // With few threads, only more loads in flight from each can hide the latency of a small product.
  bool waits_on_serial_loads() const {
    const auto is_heavy = [](Expr part) {
      return part->depends_on(bit(ir::kSerial)) && ir::cost_of(part) > 1;
    };
    return kernel_.nests.empty() &&
           program_.estimate(kernel_.rows) * schedule_.row_threads <=
               kCooperativeThreadsToFill * target_.multiprocessors &&
           std::ranges::none_of(ir::subexpressions(ir::roots_of(kernel_)), is_heavy);
  }

  // Partial results avoid contention, but if they are many and large, native atomics are faster.
  bool prefers_atomics_to_partials() const {
    // A block skips the zeros of its private copy, so zero must be the identity.
    bool has_atomics = target_.device.backend == Backend::Cuda;
    for_each_statement(kernel_, [&](size_t /*loop*/, const Statement& statement) {
      const bool is_mark =
          statement.reduction == ir::Reduction::Maximum && is_unsigned(statement.value->dtype);
      has_atomics &= statement.kind != StatementKind::Scatter ||
                     statement.reduction == ir::Reduction::Sum || is_mark;
    });
    return has_atomics &&
           largest_private_copy_ * std::min(program_.estimate(schedule_.grid), kMostCountedBlocks) >
               kMostCombinedElements;
  }

  void choose_grid() {
    Symbols& symbols = program_.symbols;
    const int64_t rows_at_once =
        int64_t{schedule_.block} / schedule_.row_threads * schedule_.row_width;
    Extent needed = symbols.divide_up(kernel_.rows, rows_at_once);
    const Extent ever = widest(symbols, needed);
    if (ever.is_static() && ever.factor <= kMostTinyRounds) needed = ever;
    constexpr int64_t kCap = 1 << 20;  // Keeps the sum from overflowing.
    int64_t thread_cost = 0;
    for (const ir::ColumnLoop& loop : kernel_.loops) {
      thread_cost +=
          std::min(cost_of(loop, program_, kRowOrColumn), kCap) * std::min(loop.trips, kCap >> 8) *
          std::min(divide_up(program_.estimate(loop.columns), schedule_.row_threads), kCap);
    }
    // Serial loops wait for memory, which other blocks of a cooperative launch could do meanwhile.
    const bool is_slow = may_cooperate_ && std::ranges::any_of(kernel_.loops, has_serial_loop);
    const bool is_tiny = needed.is_static() && needed.factor <= (is_slow ? 1 : kMostTinyRounds) &&
                         needed.factor * thread_cost <= kMostTinyCycles;
    if (overrides_.grid > 0) {
      schedule_.grid = overrides_.grid;
    } else if (is_tiny) {
      schedule_.grid = 1;
    } else if (!has_shared_) {
      schedule_.grid = needed.is_static() ? symbols.minimum(needed, kLargestGrid) : needed;
      schedule_.is_one_round = schedule_.grid == needed;
    } else {
      int64_t each = largest_private_copy_ > 0 ? kBlocksForLargePartials : kBlocksForTotals;
      if (has_wide_total_) {
        each = std::min<int64_t>(
            power_below(kRegisterFile /
                        (schedule_.block * (registers(schedule_.row_threads) + kBaseRegisters))),
            kBlocksForLargePartials);
      }
      if (may_cooperate_) each = std::min(each, kCooperativeBlocks);
      int64_t most = target_.multiprocessors * each;
      if (largest_private_copy_ > 0 && kernel_.rows.is_static()) {
        most = std::clamp<int64_t>(elements() / (kLeastUpdatesPerBlock * largest_private_copy_), 1,
                                   most);
      }
      const int64_t rounds = schedule_.interleaves_rows ? 1 : kLeastRounds;
      const Extent with_work = symbols.maximum(symbols.divide(needed, rounds),
                                               symbols.minimum(needed, target_.multiprocessors));
      schedule_.grid = symbols.maximum(symbols.minimum(with_work, most), 1);
      schedule_.most_blocks = most;
    }
  }

  ir::Kernel& kernel_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  const Target& target_;
  const ScheduleOverrides& overrides_;
  const int cooperative_block_;
  const bool may_cooperate_;
  Schedule schedule_;
  int64_t shared_room_;
  int64_t longest_ = 1;  // Columns of the longest loop, and `vectors_` its vector accesses.
  int64_t vectors_ = 1;
  int64_t largest_private_copy_ = 0;
  bool has_shared_ = false, has_wide_total_ = false;
  bool is_narrowed_ = false;  // Whether misalignment has cost some loop its vector accesses.
};

}  // namespace

Schedule schedule_for_gpu(ir::Kernel& kernel, ir::Program& program,
                          const ScheduleOverrides& overrides, int cooperative_block) {
  return GpuScheduler(kernel, program, overrides, cooperative_block).run();
}

}  // namespace kiln::codegen
