// Joining arrays: a store for each piece, or one map that selects between them.
#include <algorithm>
#include <set>

#include "ir/kernel/cost.h"
#include "passes/kernel/lowering.h"

namespace kiln::passes {

using ir::BufferId;
using ir::Expr;
using ir::Node;

// Whether the pieces are constants or views of one large array, as in a roll or a padding, and
// later ops could read them in place.
bool Lowering::rearranges_one_array(const Node& node, ir::NodeId id) {
  std::set<BufferId> sources;
  for (const ir::NodeId piece : node.operands) {
    const Shape& shape = graph_[piece].shape;
    if (is_empty(shape) || !shape[node.axis()].is_static()) return false;
    for (const Expr load : ir::loads_of({&elements_[piece], 1})) {
      if (program_.elements(load->buffer()) != 1) sources.insert(load->buffer());
    }
  }
  return std::ssize(node.operands) <= cost::kMostSelectedPieces && sources.size() == 1 &&
         program_.estimate(program_.symbols.product(node.shape)) >= cost::kSmallestSelectedArray &&
         std::ranges::count(graph_.outputs, id, &ir::Output::node) == 0;
}

// Each piece is read at the nearest position that it has.
Expr Lowering::select_piece(const Node& node) {
  ir::Expressions& e = expressions_;
  const int64_t axis = node.axis();
  std::vector<Expr> index = e.axes(node.shape);
  const Expr position = index[axis];
  int64_t end = node.shape[axis].factor;
  Expr value = nullptr;
  for (auto piece = node.operands.rbegin(); piece != node.operands.rend(); ++piece) {
    const int64_t length = graph_[*piece].shape[axis].factor;
    const Expr ahead = e.add(e.number(end - length), e.scale(position, -1));
    index[axis] = e.minimum(e.number(length - 1), e.scale(e.minimum(ahead, e.number(0)), -1));
    const Expr element = at(elements_[*piece], index);
    value = value == nullptr ? element : e.if_below(position, end, element, value);
    end -= length;
  }
  return value;
}

// A piece that is itself a concatenation, made for this alone, has its own pieces stored here.
void Lowering::store_piece(ir::NodeId piece, Expr destination) {
  const auto inner = pieces_.find(piece);
  if (inner == pieces_.end() || inner->second[0] + 1 != blocks_.size() ||
      users_[piece].size() > 1 ||
      std::ranges::count(graph_.outputs, piece, &ir::Output::node) > 0) {
    return store(destination, graph_[piece].shape, elements_[piece]);
  }
  for (size_t i = inner->second[1]; i < inner->second[2]; ++i) {
    auto& operation = std::get<Operation>(blocks_.back().items[i]);
    operation.destination = at(destination, operation.destination->operands);
  }
}

Expr Lowering::concatenate(const Node& node, ir::NodeId id) {
  if (const Expr updated = concatenate_in_place(node, id)) return updated;
  if (rearranges_one_array(node, id))
    return compute(node.dtype, node.shape, device_index_of(node), select_piece(node));
  const BufferId result = temporary(node.dtype, node.shape, device_index_of(node));
  const int64_t axis = node.axis();
  const size_t first = blocks_.back().items.size();
  Extent start = 0;
  for (const ir::NodeId piece : node.operands) {
    const Shape& shape = graph_[piece].shape;
    std::vector<Expr> index = expressions_.axes(shape);
    index[axis] = expressions_.add(index[axis], expressions_.size(start));
    store_piece(piece, program_.load(result, index));
    start = program_.symbols.add(start, shape[axis]);
  }
  if (std::ranges::none_of(node.operands,
                           [&](ir::NodeId piece) { return pieces_.contains(piece); })) {
    pieces_[id] = {blocks_.size() - 1, first, blocks_.back().items.size()};
  }
  return whole(result);
}

}  // namespace kiln::passes
