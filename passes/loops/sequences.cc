#include "passes/loops/sequences.h"

#include <algorithm>

#include "ir/bodies.h"
#include "ir/kernel/cost.h"
#include "ir/ops/table.h"
#include "ir/scope.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

// What a node of a body needs, from least to most.
enum class Needs : uint8_t { Captures, Rows, Trip };

std::vector<Needs> needs_of(const Node& loop) {
  const ir::Graph& body = *loop.bodies[0];
  const auto [carries, sequences, kind] = loop.loop();
  std::vector<Needs> needs(body.size());
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    if (node.op == Op::Input && node.position() < carries + sequences) {
      needs[id] = node.position() < carries ? Needs::Trip : Needs::Rows;
    }
    for (const NodeId operand : node.operands) needs[id] = std::max(needs[id], needs[operand]);
    const auto is_measured = [&](Extent extent) {
      return !body.symbols->variables(extent).empty();
    };
    if (ir::info(node.op).can_fail || node.op == Op::Routine || node.op == Op::Barrier ||
        node.op == Op::Measure ||
        std::ranges::any_of(ir::joined(node.shape, node.extents), is_measured)) {
      needs[id] = Needs::Trip;
    }
  }
  return needs;
}

// Those that the rest of the body reads.
std::vector<NodeId> products_to_move(const Node& loop, const Values& operands) {
  const ir::Graph& body = *loop.bodies[0];
  Symbols& symbols = *body.symbols;
  const auto elements = [&](const Shape& shape) {
    return symbols.estimate(symbols.product(shape));
  };
  double room = 0;
  for (const Value& sequence : ir::part_of(operands, loop.loop().carries, loop.loop().sequences)) {
    room += cost::kMostSequenceGrowth * elements(sequence.shape());
  }
  const std::vector<Needs> needs = needs_of(loop);
  std::vector<bool> is_read(body.size());
  for (const ir::Output& output : body.outputs) is_read[output.node] = true;
  std::vector<NodeId> products;
  for (NodeId id = body.size() - 1; id >= 0; --id) {
    const Node& node = body[id];
    if (!is_read[id] && node.op != Op::Measure) continue;
    if (node.op == Op::Matmul && node.shape.size() == 2 && needs[id] == Needs::Rows &&
        needs[node.operands[0]] != needs[node.operands[1]]) {
      const double size = elements(ir::joined(loop.extents, node.shape));
      const double work = size * symbols.estimate(body[node.operands[0]].shape[1]);
      if (size <= room && work > static_cast<double>(cost::kSmallestSequenceProduct)) {
        room -= size;
        products.push_back(id);
        continue;
      }
    }
    for (const NodeId operand : node.operands) is_read[operand] = true;
  }
  return products;
}

Values with_products_before(const kiln::Graph& builder, const Node& loop, const Values& operands) {
  if (loop.op != Op::Loop || loop.loop().sequences == 0) return {};
  const std::vector<NodeId> products = products_to_move(loop, operands);
  if (products.empty()) return {};
  const ir::Graph& body = *loop.bodies[0];
  const auto [carry_count, sequence_count, kind] = loop.loop();
  const Values carries = ir::part_of(operands, 0, carry_count);
  const Values sequences = ir::part_of(operands, carry_count, sequence_count);
  const Values captures = ir::part_of(operands, carry_count + sequence_count);
  ir::Graph multiplying = body;
  multiplying.outputs.clear();
  for (const NodeId id : products) multiplying.outputs.push_back({.node = id});
  const auto of_row = [&](const Values& rows) {
    return ir::inline_graph(builder, multiplying, ir::joined(ir::joined(carries, rows), captures));
  };
  const auto step = [&](const Values& now) {
    const size_t own = carries.size() + sequences.size();
    return ir::walk(
        body, ir::joined(ir::part_of(now, 0, own), captures), [&](NodeId id, const Values& given) {
          const auto moved = std::ranges::find(products, id);
          return moved == products.end() ? ir::emit_all(builder, body[id], given)
                                         : Values{now[own + (moved - products.begin())]};
        });
  };
  return ir::emit_loop(builder, kind, loop.extents, carries,
                       ir::joined(sequences, vmap(of_row, sequences)), step);
}

}  // namespace

ir::Graph multiply_sequences(const ir::Graph& graph) {
  bool is_busy = false;
  return ir::rewrite(graph,
                     [&](const kiln::Graph& builder, const Node& node, const Values& operands) {
                       if (is_busy) return Values();
                       const ir::Override busy(is_busy, true);
                       return with_products_before(builder, node, operands);
                     });
}

}  // namespace kiln::passes
