// What all the type rules share.
#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "ir/ops/rules.h"
#include "ir/verify.h"

namespace kiln::ir {

void Checker::require(bool holds, std::string_view what, ErrorKind kind) const {
  if (holds) return;
  constexpr size_t kMostListed = 8;
  std::string types;
  for (size_t i = 0; i < std::min(node.operands.size(), kMostListed); ++i) {
    types += (i == 0 ? " of " : ", ") + describe(symbols, operand(i).dtype, operand(i).shape);
  }
  if (node.operands.size() > kMostListed) types += ", ...";
  fail(kind, "{}{}: {}", name_of(node), types, what);
}

void Checker::expect(size_t operands, size_t extents) const {
  require(operands == kAny || operands == node.operands.size(), "wrong number of operands");
  require(extents == kAny || extents == node.extents.size(), "wrong number of extents");
}

const Node& Checker::operand(size_t position) const {
  require(position < node.operands.size(), "too few operands");
  return graph[node.operands[position]];
}

void Checker::check_size(const Shape& shape) const {
  if (shape.size() > kMaxRank) fail(ErrorKind::Value, "an array has at most {} axes", kMaxRank);
  double elements = 1;
  for (const Extent extent : shape) {
    require(extent.symbol < std::ssize(symbols.all()), "a size belongs to another graph");
    require(!symbols.at_most(extent, -1), "an axis has a negative length");
    if (extent.is_static()) elements *= std::max(1.0, static_cast<double>(extent.factor));
  }
  require(elements <= kMaxElements, "an array has at most 2^48 elements");
}

void Checker::check_axes(std::span<const int64_t> axes) const {
  uint64_t seen = 0;
  for (const int64_t axis : axes) {
    require(axis >= 0 && axis < std::ssize(operand(0).shape), "an axis is out of range");
    require((seen >> axis & 1) == 0, "an axis is repeated");
    seen |= uint64_t{1} << axis;
  }
}

void Checker::check_reduction(bool may_assign) const {
  require(may_assign || node.reduction != Reduction::Assign, "needs a reduction");
  const bool is_arithmetic =
      node.reduction == Reduction::Sum || node.reduction == Reduction::Product;
  require(!is_arithmetic || operand(0).dtype != DType::Bool, "needs numbers", ErrorKind::Type);
  const DType dtype = operand(0).dtype;
  if (node.reduction == Reduction::Assign || !(is_half(dtype) || is_complex(dtype))) return;
  if (is_complex(dtype) && (may_assign ? node.reduction == Reduction::Sum : is_arithmetic)) return;
  require(false, fmt::format("not defined for {}", name_of(dtype)), ErrorKind::Type);
}

void infer(const Graph& graph, Node& node) {
  const Checker checker(graph, node);
  const OpInfo& row = info(node.op);
  ensure(node.attributes.index() == row.attributes.index(), "a node has another op's attributes");
  checker.require(node.bodies.size() == row.bodies, "wrong number of bodies");
  for (size_t i = 0; i < node.operands.size(); ++i) {
    checker.require(node.op == Op::Result || result_count(checker.operand(i)) == 0,
                    "an operand has several results");
  }
  for (const Extent extent : node.extents) {
    checker.require(extent.symbol < std::ssize(checker.symbols.all()),
                    "a size belongs to another graph");
  }
  Type type = row.infer(checker);
  checker.check_size(type.shape);
  node.dtype = type.dtype;
  node.shape = std::move(type.shape);
}

size_t result_count(const Node& node) {
  const ResultRules* results = info(node.op).results;
  return results == nullptr ? 0 : results->count(node);
}

std::string describe(const Symbols& symbols, DType dtype, const Shape& shape) {
  std::string text;
  for (const Extent extent : shape) text += (text.empty() ? "" : ", ") + symbols.to_string(extent);
  return fmt::format("{}[{}]", name_of(dtype), text);
}

}  // namespace kiln::ir
