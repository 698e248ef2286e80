#include "codegen/gpu/row_memory.h"

#include <algorithm>
#include <set>

#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using ir::Expr;

// The first and last of some points in time.
struct Span {
  size_t first = 0, last = 0;
  bool meets(Span other) const { return first <= other.last && other.first <= last; }
};

// Gives out ranges of some room. Two may overlap if they are never needed at once.
class Arena {
 public:
  explicit Arena(int64_t room) : room_(room) {}

  std::optional<int64_t> allocate(int64_t size, Span span) {
    int64_t offset = 0;
    for (const auto& [start, other] : taken_) {
      if (other.second.meets(span) && start < offset + size)
        offset = std::max(offset, start + other.first);
    }
    if (offset + size > room_) return std::nullopt;
    taken_.emplace(offset, std::pair(size, span));
    used = std::max(used, offset + size);
    return offset;
  }

  int64_t used = 0;

 private:
  int64_t room_;
  std::multimap<int64_t, std::pair<int64_t, Span>> taken_;  // Sizes and spans, by offset.
};

// In column loops. What is used both inside a loop and outside it lives through all of it.
std::map<BufferId, Span> lifetimes_of(const ir::Kernel& kernel) {
  std::map<BufferId, Span> lifetimes;
  for (size_t i = 0; i < kernel.loops.size(); ++i) {
    for (const Expr access : accesses_of(kernel.loops[i])) {
      lifetimes.try_emplace(access->buffer(), i, i).first->second.last = i;
    }
  }
  ir::for_each_nest(kernel.nests, [&](const ir::Nest& nest) {
    if (nest.kind != ir::Nest::Kind::Loop || nest.first == nest.end) return;
    const Span loop = {nest.first, nest.end - 1};
    for (auto& [buffer, span] : lifetimes) {
      if (span.meets(loop) && (span.first < loop.first || span.last > loop.last)) {
        span = {std::min(span.first, loop.first), std::max(span.last, loop.last)};
      }
    }
  });
  return lifetimes;
}

// The column loops that control flow follows, and so must leave nothing for a later one to wait
// for.
void mark_edges(const std::vector<ir::Nest>& nests, bool is_body, std::set<size_t>& ends) {
  for (const ir::Nest& nest : nests) {
    if (nest.kind != ir::Nest::Kind::Run) ends.insert(nest.first);
    mark_edges(nest.test, true, ends);
    for (const auto& body : nest.bodies) mark_edges(body, true, ends);
  }
  if (is_body && !nests.empty()) ends.insert(nests.back().end);
}

// The buffers that a kernel both reads and writes, such as a carry that starts where it ends.
std::set<BufferId> overwritten_by(const ir::Kernel& kernel) {
  std::set<BufferId> read, overwritten;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    for (const Expr load : ir::loads_of(ir::roots_of(loop))) read.insert(load->buffer());
    for (const ir::Statement& statement : loop.statements) {
      if (statement.destination != nullptr && read.contains(statement.destination->buffer()))
        overwritten.insert(statement.destination->buffer());
    }
  }
  return overwritten;
}

// A loop waits if it touches what other threads of the row wrote, or overwrites what they read.
std::vector<bool> plan_barriers(const ir::Kernel& kernel, const Schedule& schedule) {
  std::vector<bool> waits_after(kernel.loops.size());
  std::set<size_t> edges;
  mark_edges(kernel.nests, false, edges);
  const std::set<BufferId> overwritten = overwritten_by(kernel);
  const auto is_common = [&](Expr access) {
    const auto storage = schedule.storage.find(access->buffer());
    return (access->operands.size() == 2 || overwritten.contains(access->buffer())) &&
           (storage == schedule.storage.end() || storage->second == StorageClass::Shared);
  };
  std::set<BufferId> written, touched;
  const auto wait_after = [&](size_t loop) {
    waits_after[loop] = schedule.row_threads > 1;
    written.clear();
    touched.clear();
  };
  for (size_t i = 0; i < kernel.loops.size(); ++i) {
    const std::vector<Expr> accesses = accesses_of(kernel.loops[i]);
    std::set<BufferId> writes;
    for (const ir::Statement& statement : kernel.loops[i].statements) {
      if (statement.destination != nullptr && is_common(statement.destination))
        writes.insert(statement.destination->buffer());
    }
    if (std::ranges::any_of(accesses,
                            [&](Expr access) { return written.contains(access->buffer()); }) ||
        std::ranges::any_of(writes, [&](BufferId buffer) { return touched.contains(buffer); })) {
      wait_after(i - 1);
    }
    written.merge(writes);
    for (const Expr access : accesses) {
      if (is_common(access)) touched.insert(access->buffer());
    }
    if (edges.contains(i + 1) && !touched.empty()) wait_after(i);
  }
  return waits_after;
}

}  // namespace

int64_t registers_of(const ir::Buffer& local, int64_t row_threads) {
  return divide_up(local.shape[0].factor, row_threads) * divide_up(size_of(local.dtype), 4);
}

int64_t plan_row_memory(ir::Kernel& kernel, ir::Program& program, Schedule& schedule, int64_t room,
                        bool no_on_chip) {
  // Other kernels have few Locals, and nothing is gained by sharing their room.
  const bool has_many =
      !kernel.nests.empty() || std::ranges::any_of(schedule.storage, [](const auto& entry) {
        return entry.second == StorageClass::Exchanged;
      });
  std::map<BufferId, Span> lifetimes;
  if (has_many) lifetimes = lifetimes_of(kernel);
  Arena registers(no_on_chip ? 0
                  : has_many ? cost::gpu::most_nested_registers(schedule.block)
                             : cost::gpu::kMostArrayRegisters);
  for (auto& [buffer, storage] : schedule.storage) {
    const ir::Buffer& local = program.buffers[buffer];
    if (schedule.row_threads == 1) storage = StorageClass::Private;
    if (storage == StorageClass::Shared ||
        (storage == StorageClass::Private && local.shape[0] == 1))
      continue;
    if (!registers.allocate(registers_of(local, schedule.row_threads), lifetimes[buffer]))
      storage = StorageClass::Shared;
  }
  schedule.waits_after = plan_barriers(kernel, schedule);
  // Shared memory changes hands only at a barrier. With none, each thread has a part of its own.
  const auto barriers_before = [&](size_t loop) -> size_t {
    if (kernel.nests.empty()) return 0;
    return std::count(schedule.waits_after.begin(),
                      schedule.waits_after.begin() + static_cast<int>(loop), true);
  };
  Arena shared(no_on_chip ? 0 : room);
  std::erase_if(schedule.storage, [&](const auto& entry) {
    const auto& [buffer, storage] = entry;
    if (storage != StorageClass::Shared) return false;
    const int64_t bytes =
        bytes_of(program.buffers[buffer]) * (schedule.block / schedule.row_threads);
    const Span span = {barriers_before(lifetimes[buffer].first),
                       barriers_before(lifetimes[buffer].last)};
    if (const std::optional<int64_t> offset = shared.allocate(divide_up(bytes, 16) * 16, span)) {
      schedule.shared_offsets[buffer] = *offset;
      return false;
    }
    move_to_memory(buffer, kernel, program);
    return true;
  });
  return shared.used;
}

}  // namespace kiln::codegen
