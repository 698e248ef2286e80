#include "codegen/plan/variables.h"

#include <algorithm>

#include "base/variables.h"

namespace kiln::codegen {

std::set<int> variables_set_in(const ir::Step& step, bool with_measured) {
  const auto* call = std::get_if<ir::Call>(&step.action);
  if (call != nullptr && call->kind == ir::Call::Kind::Measure && with_measured)
    return {call->sizes[0].symbol};
  std::set<int> variables;
  if (const auto* kernel = std::get_if<ir::Kernel>(&step.action))
    ir::for_each_nest(kernel->nests, [&](const ir::Nest& nest) { variables.insert(nest.counter); });
  const auto* control = std::get_if<ir::Control>(&step.action);
  if (control == nullptr) return variables;
  variables.insert(control->counter);
  for (const auto& body : control->bodies) {
    for (const ir::Step& inner : body) variables.merge(variables_set_in(inner, with_measured));
  }
  return variables;
}

std::optional<Extent> room_for(Extent extent, const std::set<int>& variables,
                               ir::Program& program) {
  return highest(program.symbols, extent, [&](int id) { return variables.contains(id); });
}

bool can_set_variables(const ir::Step& step, const ir::Footprint& footprint, ir::Program& program) {
  const std::set<int> all = variables_set_in(step, true), counters = variables_set_in(step, false);
  if (all == counters) return true;
  // Elements that any program can spare.
  double allowed = 1 << 20;
  for (const ir::Port& input : program.inputs)
    allowed = std::max(allowed, program.symbols.estimate(program.elements(input.buffer)));
  return std::ranges::all_of(footprint.buffers(), [&](ir::BufferId buffer) {
    const Extent elements = program.elements(buffer);
    const std::optional<Extent> room = room_for(elements, all, program);
    return room && (room == room_for(elements, counters, program) ||
                    program.symbols.estimate(*room) <= allowed);
  });
}

}  // namespace kiln::codegen
