#include "ir/text/primitives.h"

#include <algorithm>

namespace kiln::text {
namespace {

using ir::Op;

constexpr Spelling kSpellings[] = {
    {Op::Constant},
    {Op::Iota},
    {Op::Size, {}, "", "of"},
    {Op::Reshape},
    {Op::Transpose, {}, "axes"},
    {Op::Broadcast},
    {Op::Slice, {}, "step", "start"},
    {Op::Concatenate, {"axis"}},
    {Op::Reduce, {}, "axes", "", true},
    {Op::Cumulative, {"axis"}, "", "", true},
    {Op::Index, {"position"}, "axes"},
    {Op::IndexUpdate, {"position"}, "axes", "", true},
    {Op::Gather, {}, "axes"},
    {Op::Scatter, {}, "axes", "", true},
    {Op::Matmul},
    {Op::ArgSort},
    {Op::Cholesky},
    {Op::TriangularSolve, {"lower", "unit_diagonal"}},
    {Op::Lu},
    {Op::Determinant},
    {Op::Transfer},
    {Op::Check, {"kind"}},
    {Op::Measure, {}, "", "sets"},
    {Op::Loop, {"carries", "sequences", "flags"}, "", "length"},
    {Op::Branch},
};

}  // namespace

std::string_view primitive_name(const ir::Node& node) {
  return node.op == Op::Pointwise ? ir::info(node.function).name : ir::name_of(node.op);
}

Spelling spelling_of(const ir::Node& node) {
  const auto* row = std::ranges::find(kSpellings, node.op, &Spelling::op);
  return row == std::end(kSpellings) ? Spelling{node.op} : *row;
}

std::optional<ir::Node> find_primitive(std::string_view name) {
  if (const std::optional<ir::Function> function = ir::find_function(name)) {
    return ir::Node{.op = Op::Pointwise, .function = *function};
  }
  for (const Spelling& row : kSpellings) {
    if (ir::name_of(row.op) == name) return ir::Node{.op = row.op};
  }
  return std::nullopt;
}

}  // namespace kiln::text
