#include "passes/kernel/in_place.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/kernel/sweep.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using ir::Statement;
using Renaming = std::unordered_map<BufferId, BufferId>;

// When each buffer of a list of steps is last read and first written.
class Timeline {
 public:
  Timeline(ir::Program& program, const std::vector<ir::Step>& steps)
      : program_(program), steps_(steps) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const ir::Footprint footprint = ir::footprint_of(program, steps[i]);
      for (const BufferId buffer : footprint.reads) last_read_[buffer] = i;
      for (const BufferId buffer : footprint.writes) {
        first_write_.try_emplace(buffer, i);
        last_write_[buffer] = i;
      }
    }
  }

  // Every read of the old value is in an earlier step, or comes before the write of that element.
  bool may_overwrite(BufferId old, BufferId next) const {
    const auto write = first_write_.find(next);
    const auto read = last_read_.find(old);
    if (write == first_write_.end()) return false;
    if (read == last_read_.end() || read->second < write->second) return true;
    // The stores must write each element once, as the pieces of a concatenation do.
    Extent stored = 0;
    for (size_t i = write->second; i <= std::max(read->second, last_write_.at(next)); ++i) {
      const auto* kernel = std::get_if<ir::Kernel>(&steps_[i].action);
      if (kernel == nullptr || !kernel->nests.empty() ||
          !reads_then_writes(*kernel, old, next, stored))
        return false;
    }
    return stored == program_.elements(next) ||
           is_stored_at_once(steps_[write->second], next, write->second);
  }

 private:
  // By a single statement, whose rows may be segments that overhang the array.
  bool is_stored_at_once(const ir::Step& step, BufferId next, size_t position) const {
    int stores = 0;
    for (const ir::ColumnLoop& loop : std::get<ir::Kernel>(step.action).loops) {
      for (const Statement& statement : loop.statements) {
        stores +=
            statement.destination != nullptr && statement.destination->buffer() == next ? 1 : 0;
      }
    }
    return stores == 1 && last_write_.at(next) == position;
  }

  // Adds the number of elements that it stores.
  bool reads_then_writes(const ir::Kernel& kernel, BufferId old, BufferId next,
                         Extent& stored) const {
    const auto has_columns = [](const ir::ColumnLoop& loop) { return loop.columns != 1; };
    std::set<Expr> ahead;  // The positions that this loop or a later one writes.
    for (const ir::ColumnLoop& loop : std::views::reverse(kernel.loops)) {
      std::set<Expr> own;
      for (const Statement& statement : loop.statements) {
        const Expr destination = statement.destination;
        if (destination == nullptr || destination->buffer() != next) continue;
        if (statement.kind != Statement::Kind::Store || destination->operands.size() != 1)
          return false;
        own.insert(destination->operands[0]);
        stored = program_.symbols.add(stored, program_.symbols.multiply(kernel.rows, loop.columns));
      }
      // GPU threads that share a row all read its scalars, so the one that writes would race the
      // rest, unless it runs the whole loop alone.
      const bool is_repeated = !has_columns(loop) && std::ranges::any_of(kernel.loops, has_columns);
      if (is_repeated && !own.empty() && !ir::only_stores_to_memory(program_, loop)) return false;
      if (!is_repeated) ahead.merge(own);
      for (const Expr load : ir::loads_of(ir::roots_of(loop))) {
        if (load->buffer() != old) continue;
        if (load->operands.size() != 1 ||
            !(ahead.contains(load->operands[0]) || own.contains(load->operands[0])))
          return false;
      }
    }
    return true;
  }

  ir::Program& program_;
  const std::vector<ir::Step>& steps_;
  std::unordered_map<BufferId, size_t> last_read_, first_write_, last_write_;
};

void rename(ir::Program& program, std::vector<ir::Step>& steps, const Renaming& renaming) {
  const auto renamed = [&](BufferId buffer) {
    const auto found = renaming.find(buffer);
    return found == renaming.end() ? buffer : found->second;
  };
  ir::Rewriter rewriter(*program.expressions, [&](Expr load) {
    return program.load(renamed(load->buffer()), load->operands);
  });
  for (ir::Step& step : steps) {
    if (auto* kernel = std::get_if<ir::Kernel>(&step.action)) {
      for (ir::ColumnLoop& loop : kernel->loops) {
        ir::rewrite(loop, rewriter);
        std::erase_if(loop.statements, [](const Statement& statement) {
          return statement.kind == Statement::Kind::Store &&
                 statement.value == statement.destination;
        });
      }
      if (!kernel->nests.empty()) continue;
      std::erase_if(kernel->loops, [](const auto& loop) { return loop.statements.empty(); });
    } else if (auto* call = std::get_if<ir::Call>(&step.action)) {
      std::ranges::transform(call->reads, call->reads.begin(), renamed);
      std::ranges::transform(call->writes, call->writes.begin(), renamed);
      if (!call->sweep) continue;
      std::ranges::sort(call->reads);
      std::ranges::sort(call->writes);
      ir::Sweep sweep = *call->sweep;
      ir::rewrite(sweep, rewriter);
      call->sweep = std::make_shared<ir::Sweep>(std::move(sweep));
    } else {
      auto& control = std::get<ir::Control>(step.action);
      control.condition = renamed(control.condition);
      for (auto& [carry, next] : control.carries) carry = renamed(carry);
      for (auto& body : control.bodies) rename(program, body, renaming);
    }
  }
  std::erase_if(steps, [](const ir::Step& step) {
    const auto* kernel = std::get_if<ir::Kernel>(&step.action);
    return kernel != nullptr && kernel->loops.empty();
  });
}

bool are_alike(const ir::Buffer& left, const ir::Buffer& right) {
  return left.dtype == right.dtype && left.shape == right.shape &&
         left.device_index == right.device_index;
}

void update_carries(ir::Program& program, std::vector<ir::Step>& steps) {
  for (ir::Step& step : steps) {
    auto* control = std::get_if<ir::Control>(&step.action);
    if (control == nullptr) continue;
    for (auto& body : control->bodies) update_carries(program, body);
    const Timeline timeline(program, control->bodies[0]);
    Renaming renaming;
    for (const auto& [carry, next] : control->carries) {
      if (timeline.may_overwrite(carry, next)) renaming.try_emplace(next, carry);
    }
    if (!renaming.empty()) rename(program, control->bodies[0], renaming);
  }
}

void update_inputs(ir::Program& program) {
  using Role = ir::Input::Role;
  std::vector<const ir::Port*> donated;
  bool has_state = false;
  for (const ir::Port& input : program.inputs) {
    if (input.role == Role::Donated) donated.push_back(&input);
    has_state |= input.role == Role::State;
  }
  if (!has_state && donated.empty()) return;
  const Timeline timeline(program, program.steps);
  // A call that fails must change no state.
  const bool can_fail = ir::can_fail(program);
  Renaming renaming;
  for (ir::Port& output : program.outputs) {
    const auto suits = [&](const ir::Port* input) {
      return are_alike(program.buffers[input->buffer], program.buffers[output.buffer]) &&
             timeline.may_overwrite(input->buffer, output.buffer);
    };
    if (program.buffers[output.buffer].kind == ir::Buffer::Kind::Input) continue;
    const ir::Port* input = nullptr;
    if (output.updates >= 0) {
      if (!can_fail && suits(&program.inputs[output.updates]))
        input = &program.inputs[output.updates];
    } else if (const auto found = std::ranges::find_if(donated, suits); found != donated.end()) {
      input = *found;
      donated.erase(found);
    }
    if (input == nullptr) continue;
    renaming[output.buffer] = input->buffer;
    program.buffers[output.buffer].kind = ir::Buffer::Kind::Temporary;
    output.buffer = input->buffer;
  }
  rename(program, program.steps, renaming);
}

}  // namespace

void update_in_place(ir::Program& program) {
  update_carries(program, program.steps);
  update_inputs(program);
}

}  // namespace kiln::passes
