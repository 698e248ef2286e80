// The forward derivatives of loops and branches: each value that moves takes its tangent along.
#include "ir/bodies.h"
#include "ir/transforms/dependence.h"
#include "ir/transforms/tangent.h"

namespace kiln::ir {
namespace {

Flags moving(const Duals& duals) {
  Flags flags;
  for (const Dual& dual : duals) flags.push_back(dual.moves());
  return flags;
}

Flags moving_results(const Node& node, const Duals& operands) {
  Flags flags = Dependents(Dependents::Through::Floats).of(node, moving(operands));
  const Graph& body = *node.bodies[0];
  for (size_t i = 0; i < flags.size(); ++i) {
    flags[i] = flags[i] && is_inexact(body[body.outputs[i].node].dtype);
  }
  return flags;
}

// Each value, followed by its tangent if it is flagged.
Values pack(const Duals& duals, const Flags& flags) {
  Values values;
  for (size_t i = 0; i < duals.size(); ++i) {
    values.push_back(duals[i].primal);
    if (flags[i]) values.push_back(duals[i].dense_tangent());
  }
  return values;
}

Duals unpack(const Values& values, const Flags& flags) {
  Duals duals;
  auto next = values.begin();
  for (const bool has_tangent : flags) {
    duals.push_back({*next++});
    if (has_tangent) duals.back().tangent = {*next++};
  }
  return duals;
}

}  // namespace

Duals push_loop(const Node& node, const Duals& operands) {
  const kiln::Graph builder = builder_of(primals_of(operands));
  const auto [carry_count, sequence_count, kind] = node.loop();
  const Flags of_results = moving_results(node, operands);
  const Flags of_carries = part_of(of_results, 0, carry_count);
  const Duals sequences = part_of(operands, carry_count, sequence_count);
  const Duals captures = part_of(operands, carry_count + sequence_count);
  const auto step = [&](const Values& now) {
    const Duals arguments = joined(unpack(now, joined(of_carries, moving(sequences))), captures);
    return pack(push_forward(builder, *node.bodies[0], arguments), of_results);
  };
  return unpack(
      emit_loop(builder, kind, node.extents, pack(part_of(operands, 0, carry_count), of_carries),
                pack(sequences, moving(sequences)), step),
      of_results);
}

Duals push_branch(const Node& node, const Duals& operands) {
  const kiln::Graph builder = builder_of(primals_of(operands));
  const Flags of_results = moving_results(node, operands);
  const auto side = [&](size_t i) {
    return [&, i] {
      return pack(push_forward(builder, *node.bodies[i], part_of(operands, 1)), of_results);
    };
  };
  return unpack(cond(operands[0].primal, side(0), side(1)), of_results);
}

}  // namespace kiln::ir
