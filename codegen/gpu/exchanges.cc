#include "codegen/gpu/exchanges.h"

#include <algorithm>

#include "ir/kernel/cost.h"

namespace kiln::codegen {

namespace {

using ir::BufferId;
using ir::Expr;

// No other access has three indices.
bool is_exchange(Expr access) { return access->operands.size() == 3; }

}  // namespace

std::set<BufferId> exchangeable_locals(const ir::Kernel& kernel, const ir::Program& program) {
  if (program.targets[kernel.device_index].device.backend != Backend::Cuda || !kernel.nests.empty())
    return {};
  const auto is_own = [&](Expr access) {
    return access->operands[0] ==
           program.expressions->variable(ir::kColumn, program.buffers[access->buffer()].shape[0]);
  };
  const auto is_short_local = [&](Expr access) {
    const ir::Buffer& buffer = program.buffers[access->buffer()];
    return buffer.kind == ir::Buffer::Kind::Local && buffer.shape[0] != 1 &&
           buffer.shape[0].factor <= cost::gpu::kWarp;
  };
  std::set<BufferId> wanted, barred, written;
  for (const ir::ColumnLoop& loop : kernel.loops) {
    // All the threads that hold an element must reach each exchange together.
    const bool is_left_to_one = loop.columns == 1 && ir::updates_in_place(program, loop);
    for (const Expr load : ir::loads_of(ir::roots_of(loop))) {
      if (!is_short_local(load) || is_own(load)) continue;
      const bool has_all =
          loop.count->is_number() && loop.columns == program.buffers[load->buffer()].shape[0];
      const bool suits = !is_left_to_one && !load->depends_on(ir::bit(ir::kSerial)) &&
                         ir::runnings_of(loop).empty() &&
                         (has_all || !load->depends_on(ir::bit(ir::kColumn)));
      (suits ? wanted : barred).insert(load->buffer());
    }
    for (const ir::Statement& statement : loop.statements) {
      const Expr destination = statement.destination;
      if (destination == nullptr || !is_short_local(destination)) continue;
      if (statement.kind != ir::Statement::Kind::Store || !is_own(destination) ||
          !written.insert(destination->buffer()).second) {
        barred.insert(destination->buffer());
      }
    }
  }
  std::erase_if(wanted, [&](BufferId buffer) { return barred.contains(buffer); });
  return wanted;
}

Expr as_exchange(Expr access, ir::Program& program) {
  return program.load(access->buffer(),
                      {program.expressions->number(0), access->operands[0], access->operands[1]});
}

void print_exchanges(const ir::ColumnLoop& loop, bool by_column, int row_threads,
                     Printer& printer) {
  for (const Expr load : ir::loads_of(ir::roots_of(loop))) {
    if (!is_exchange(load) || load->depends_on(ir::bit(ir::kColumn)) != by_column) continue;
    const int64_t present = by_column ? loop.columns.factor : row_threads;
    const std::string source = printer(load->operands[1]);
    const std::string value =
        text("__shfl_sync({:#x}u << (thread % 32 - member), {}[0], {}, {})",
             (int64_t{1} << present) - 1, printer.buffer_name(load->buffer()), source, row_threads);
    printer.bind(load, printer.let({load->dtype}, value));
  }
}

}  // namespace kiln::codegen
