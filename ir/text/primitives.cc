#include "ir/text/primitives.h"

#include <algorithm>

namespace kiln::text {
namespace {

using ir::Op;

constexpr Spelling kSpellings[] = {
    {Op::Constant, "constant"},
    {Op::Iota, "iota"},
    {Op::Size, "size", {}, "", "of"},
    {Op::Reshape, "reshape"},
    {Op::Transpose, "transpose", {}, "axes"},
    {Op::Broadcast, "broadcast"},
    {Op::Slice, "slice", {}, "step", "start"},
    {Op::Concatenate, "concatenate", {"axis"}},
    {Op::Reduce, "reduce", {}, "axes", "", true},
    {Op::Cumulative, "cumulative", {"axis"}, "", "", true},
    {Op::Index, "index", {"position"}, "axes"},
    {Op::IndexUpdate, "index_update", {"position"}, "axes", "", true},
    {Op::Gather, "gather", {}, "axes"},
    {Op::Scatter, "scatter", {}, "axes", "", true},
    {Op::Matmul, "matmul"},
    {Op::ArgSort, "argsort"},
    {Op::Cholesky, "cholesky"},
    {Op::TriangularSolve, "triangular_solve", {"lower", "unit_diagonal"}},
    {Op::Lu, "lu"},
    {Op::Transfer, "transfer"},
    {Op::Check, "check", {"kind"}},
    {Op::Measure, "measure", {}, "", "sets"},
    {Op::Loop, "loop", {"carries", "sequences", "flags"}, "", "length"},
    {Op::Branch, "branch"},
};

}  // namespace

Spelling spelling_of(const ir::Node& node) {
  if (node.op == Op::Pointwise) return {node.op, ir::info(node.function).name};
  const auto* row = std::ranges::find(kSpellings, node.op, &Spelling::op);
  return row == std::end(kSpellings) ? Spelling{node.op, ir::name_of(node.op)} : *row;
}

std::optional<ir::Node> find_primitive(std::string_view name) {
  if (const std::optional<ir::Function> function = ir::find_function(name)) {
    return ir::Node{.op = Op::Pointwise, .function = *function};
  }
  const auto* row = std::ranges::find(kSpellings, name, &Spelling::name);
  if (row == std::end(kSpellings)) return std::nullopt;
  return ir::Node{.op = row->op};
}

}  // namespace kiln::text
