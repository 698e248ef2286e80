#include "codegen/plan/memory_plan.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "codegen/plan/variables.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

using ir::BufferId;
using Kind = ir::Buffer::Kind;

struct Lifetime {
  int first, last;
};

class Lifetimes {
 public:
  explicit Lifetimes(ir::Program& program) : program_(program) {}

  void walk(const std::vector<PlannedStep>& steps) {
    for (const PlannedStep& step : steps) {
      const int start = ++now_;
      for (const Sequence& sequence : step.sequences) {
        for (const ir::Step* inner : sequence.steps) {
          // The kernels of a GPU launch may overlap, and share one list of pointers.
          if (program_.targets[step.device_index].device.is_host()) ++now_;
          counters_.merge(variables_set_in(*inner, false));
          const std::set<int> own = variables_set_in(*inner, true);
          for (const BufferId buffer : ir::footprint_of(program_, *inner).buffers()) {
            if (!sequence.on_chip.contains(buffer)) touch(buffer);
            if (!program_.elements(buffer).is_static())
              set_beside_[buffer].insert(own.begin(), own.end());
          }
        }
      }
      if (step.barrier >= 0) touch(step.barrier);
      if (step.step == nullptr) continue;
      const auto* control = std::get_if<ir::Control>(&step.step->action);
      if (control != nullptr) counters_.insert(control->counter);
      if (control != nullptr && control->condition >= 0) touch(control->condition);
      for (const auto& body : step.bodies) walk(body);
      // A buffer that was written before a loop and is used in it must live through every trip.
      for (const BufferId buffer : ir::footprint_of(program_, *step.step).buffers()) {
        const auto found = lifetimes.find(buffer);
        if (control == nullptr || (found != lifetimes.end() && found->second.first <= start))
          touch(buffer);
      }
      if (control != nullptr) hold_results(*step.step, start);
    }
  }

  // The variables that change with no step to allocate the buffer anew.
  std::set<int> unseen_by(BufferId buffer) {
    if (program_.elements(buffer).is_static()) return {};
    std::set<int> variables = set_beside_[buffer];
    variables.insert(counters_.begin(), counters_.end());
    return variables;
  }

  std::map<BufferId, Lifetime> lifetimes;

 private:
  void touch(BufferId buffer) {
    lifetimes.try_emplace(buffer, now_, now_).first->second.last = now_;
  }

  // The buffers that a loop writes and never reads are its stacked results. They live for the whole
  // loop, so that no temporary of another trip shares their memory.
  void hold_results(const ir::Step& step, int start) {
    const ir::Footprint footprint = ir::footprint_of(program_, step);
    for (const BufferId buffer : footprint.writes) {
      const auto found = lifetimes.find(buffer);
      if (found == lifetimes.end() || std::ranges::binary_search(footprint.reads, buffer)) continue;
      found->second = {std::min(found->second.first, start), now_};
    }
  }

  ir::Program& program_;
  std::set<int> counters_;
  std::map<BufferId, std::set<int>> set_beside_;
  int now_ = 0;
};

// Small data that comes from the host or goes to it need not be copied if a few blocks only read
// it, or only write it: they can reach it across the bus.
std::set<BufferId> find_mappable(ir::Program& program, const std::vector<PlannedStep>& steps) {
  std::set<BufferId> crossing;
  for (const ir::Port& input : program.inputs) crossing.insert(input.buffer);
  std::set<BufferId> read_often;
  std::set<BufferId> written;
  for (const PlannedStep& step : steps) {
    for (const Sequence& sequence : step.sequences) {
      const bool loops = std::ranges::any_of(sequence.steps, [](const ir::Step* inner) {
        const auto* kernel = std::get_if<ir::Kernel>(&inner->action);
        return kernel == nullptr || !kernel->nests.empty();
      });
      written.insert(sequence.footprint.writes.begin(), sequence.footprint.writes.end());
      for (const BufferId buffer : sequence.footprint.reads) {
        if (loops || program.estimate(sequence.grid) > cost::gpu::kMostMappedBlocks ||
            written.contains(buffer))
          read_often.insert(buffer);
      }
    }
    if (step.step == nullptr) continue;
    const auto* call = std::get_if<ir::Call>(&step.step->action);
    const std::vector<BufferId> buffers = ir::footprint_of(program, *step.step).buffers();
    const bool crosses =
        call != nullptr && call->kind == ir::Call::Kind::Copy &&
        std::ranges::any_of(buffers, [&](BufferId buffer) {
          return program.targets[program.buffers[buffer].device_index].device.is_host();
        });
    (crosses ? crossing : read_often).insert(buffers.begin(), buffers.end());
  }
  std::erase_if(crossing, [&](BufferId id) {
    const ir::Buffer& buffer = program.buffers[id];
    const bool is_free =
        buffer.kind == Kind::Temporary || (buffer.kind == Kind::Input && !written.contains(id));
    return !is_free || read_often.contains(id) ||
           program.targets[buffer.device_index].device.backend != Backend::Cuda ||
           program.estimate(size_in_bytes(program, id)) > cost::gpu::kLargestMappedBuffer;
  });
  return crossing;
}

format::Buffer::Kind kind_in_module(Kind kind) {
  if (kind == Kind::Input) return format::Buffer::Kind::Input;
  if (kind == Kind::Output) return format::Buffer::Kind::Output;
  return kind == Kind::Constant ? format::Buffer::Kind::Constant : format::Buffer::Kind::Temporary;
}

}  // namespace

Extent size_in_bytes(ir::Program& program, BufferId buffer) {
  return program.symbols.multiply(program.elements(buffer), size_of(program.buffers[buffer].dtype));
}

MemoryPlan plan_memory(ir::Program& program, const std::vector<PlannedStep>& steps) {
  Lifetimes walker(program);
  walker.walk(steps);
  MemoryPlan plan{.slots = std::vector<int>(program.buffers.size(), -1)};
  const std::set<BufferId> mapped = find_mappable(program, steps);
  const auto room = [&](BufferId id) {
    const std::optional<Extent> bytes =
        room_for(size_in_bytes(program, id), walker.unseen_by(id), program);
    if (!bytes)
      fail(ErrorKind::Value, "the size of an array follows a counter in too complicated a way");
    return *bytes;
  };
  const auto add = [&](BufferId id) {
    const ir::Buffer& buffer = program.buffers[id];
    plan.slots[id] = static_cast<int>(plan.buffers.size());
    plan.buffers.push_back({kind_in_module(buffer.kind), buffer.device_index, room(id),
                            buffer.data ? *buffer.data : "", mapped.contains(id)});
  };
  std::vector<std::pair<int, BufferId>> temporaries;  // By when they are first needed.
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    const Kind kind = program.buffers[id].kind;
    const auto found = walker.lifetimes.find(id);
    const bool is_used = found != walker.lifetimes.end();
    if (kind == Kind::Temporary && is_used && !mapped.contains(id)) {
      temporaries.emplace_back(found->second.first, id);
    } else if (is_used || kind == Kind::Input || kind == Kind::Output) {
      add(id);
    }
  }
  std::ranges::sort(temporaries);

  using Key = std::tuple<int, int, int64_t>;  // (device, symbol of the size, its factor)
  std::multimap<Key, int> idle;
  std::multimap<int, int> in_use;  // Slots by when they are last needed.
  for (const auto& [first, id] : temporaries) {
    while (!in_use.empty() && in_use.begin()->first < first) {
      const format::Buffer& slot = plan.buffers[in_use.begin()->second];
      idle.emplace(Key(slot.unit, slot.bytes.symbol, slot.bytes.factor), in_use.begin()->second);
      in_use.erase(in_use.begin());
    }
    const Extent bytes = room(id);
    const int device_index = program.buffers[id].device_index;
    const auto fit = idle.lower_bound({device_index, bytes.symbol, bytes.factor});
    if (fit != idle.end() && fit->first <= Key(device_index, bytes.symbol, INT64_MAX)) {
      plan.slots[id] = fit->second;
      idle.erase(fit);
    } else {
      add(id);
    }
    in_use.emplace(walker.lifetimes.at(id).last, plan.slots[id]);
  }
  return plan;
}

}  // namespace kiln::codegen
