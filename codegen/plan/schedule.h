// How one kernel's loops map onto a device. Schedules depend on shapes and costs alone.
#pragma once

#include <map>
#include <vector>

#include "codegen/plan/schedule_overrides.h"
#include "ir/kernel/program.h"

namespace kiln::codegen {

using ir::divide_up;

// Where a Local lives. One that fits nowhere has been made a Temporary.
enum class StorageClass : uint8_t {
  Private,      // Each thread has all of it: on the stack, or in registers.
  Distributed,  // Each GPU thread of a row has its own columns of it, in registers.
  Exchanged,    // The same with one column each, which the other threads of its warp read too.
  Shared,       // In a GPU block's shared memory.
};

struct Schedule {
  Extent grid = 1;          // Blocks, or chunks of rows. Each has a partial result of every total.
  int row_width = 1;        // Rows that a thread takes at once.
  std::vector<int> widths;  // For each loop, the columns it takes at once.
  std::map<ir::BufferId, StorageClass> storage;

  int position = -1;  // Among the kernels that `ir-dump` shows; -1 if the scheduler has added it.

  // Elements that one loop fetches for the others, or on a GPU that a block fetches for its next
  // rows.
  std::vector<ir::Expr> prefetches;

  // CPU only.
  Extent chunk_rows;
  size_t prefetching_loop = 0;
  std::vector<bool> along_columns;  // For each loop; the others are vectors across rows.

  // GPU only.
  int block = 1;
  int64_t most_blocks = 0;  // A bound on the grid of a kernel with totals, if there is one.
  int row_threads = 1;      // Threads that share a row.
  // Whether neighbouring threads have neighbouring rows, and not columns of one row.
  bool interleaves_rows = false;
  std::map<ir::BufferId, int64_t> shared_offsets;  // In bytes, of the Shared Locals.
  std::vector<bool> waits_after;                   // For each loop, whether a barrier follows it.
  bool is_one_round = false;                       // Whether the grid is known to cover every row.
  int resident =
      0;  // Blocks that a multiprocessor should hold at once; 0 leaves it to the compiler.
  // Scatters that go to a private copy in each block's shared memory, with the number of replicas
  // that the copy has, to ease contention.
  std::map<ir::BufferId, int> private_copies;
  int unrolled = 8;           // Trips of a serial loop that are unrolled together.
  bool merges_warps = false;  // Whether scatters look for warps that have a single index.
  // Whether blocks add their private copies to the result atomically, with no partial results.
  bool adds_copies_atomically = false;
};

// These may change the kernel, as by moving a Local to memory.
Schedule schedule_for_cpu(ir::Kernel& kernel, ir::Program& program,
                          const ScheduleOverrides& overrides);
// `cooperative_block` is 0 unless it is in a loop which could become one cooperative launch.
Schedule schedule_for_gpu(ir::Kernel& kernel, ir::Program& program,
                          const ScheduleOverrides& overrides, int cooperative_block);

// Schedules every kernel, and adds those that fill and combine shared totals. Returns the
// schedules by Kernel::number.
std::vector<Schedule> schedule_program(ir::Program& program, const ScheduleOverrides& overrides,
                                       const Tuning& tuning);
// The overrides that would force this schedule, less those that it makes no sense to vary.
ScheduleOverrides as_overrides(const Schedule& schedule);

// The element of this block's partial result, where `destination` addresses the whole result.
ir::Expr own_partial(ir::Expr destination, const Schedule& schedule, ir::Program& program);
// The elements of one partial result.
Extent partial_size(ir::BufferId buffer, const Schedule& schedule, ir::Program& program);

// For the two schedulers and their printers.

// Refuses a dtype that the device lacks.
void require_dtype(DType dtype, const Target& target);
// Calls visit(position of its loop, statement).
template <typename Visit>
void for_each_statement(const ir::Kernel& kernel, Visit visit) {
  for (size_t i = 0; i < kernel.loops.size(); ++i) {
    for (const ir::Statement& statement : kernel.loops[i].statements) visit(i, statement);
  }
}

// Every load and destination of the loop.
std::vector<ir::Expr> accesses_of(const ir::ColumnLoop& loop);
// Rough cycles for a vector of the loop's work that depends on `inner`, serial loops included.
int64_t cost_of(const ir::ColumnLoop& loop, const ir::Program& program, ir::Dependence inner);
// The position of lane 0, or null unless the lanes are contiguous in memory.
ir::Expr start_of_lanes(ir::Expr access, ir::Expr lane, ir::Expressions& expressions);
// How far the access moves for each step of the variable in `slot`, apart from any indirection.
int64_t stride_along(ir::Expr access, int slot);
bool has_serial_loop(const ir::ColumnLoop& loop);
// Whether some access to memory, Locals aside, depends on both the row and the column of a long
// loop.
bool walks_own_memory(const ir::Kernel& kernel, const ir::Program& program);
// Whether each row goes through so many column loops that their latencies are most of its time.
bool is_long_chain(const ir::Kernel& kernel);
bool is_column_total(const ir::Statement& statement);
int64_t bytes_of(const ir::Buffer& local);
void move_to_memory(ir::BufferId local, ir::Kernel& kernel, ir::Program& program);

}  // namespace kiln::codegen
