// The type rules of products, determinants and library routines.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "ir/ops/rules.h"

namespace kiln::ir {
namespace {

// The length that the first operand with an axis of that letter gives it.
Extent length_of(char letter, const Graph& graph, const Node& node) {
  const RoutineInfo row = info(node.routine());
  if (letter >= '0' && letter <= '9') return letter - '0';
  if (const size_t at = row.given.find(letter); at != std::string_view::npos)
    return node.extents[at];
  for (size_t i = 0; i < row.operand_count(); ++i) {
    const size_t axis = row.operands[i].find(letter);
    if (axis == std::string_view::npos) continue;
    const Shape& shape = graph[node.operands[i]].shape;
    return shape[shape.size() - row.operands[i].size() + axis];
  }
  internal_error("a routine's row names an axis that no operand has");
}

Shape lengths_of(std::string_view letters, const Graph& graph, const Node& node, Shape first = {}) {
  for (const char letter : letters) first.push_back(length_of(letter, graph, node));
  return first;
}

size_t count_results(const Node& node) {
  const size_t count = info(node.routine()).result_count();
  return count == 1 ? 0 : count;
}

Type routine_result(const Graph& graph, const Node& node, size_t position) {
  const RoutineInfo::Result result = info(node.routine()).results.at(position);
  return {result.dtype.value_or(graph[node.operands[0]].dtype),
          lengths_of(result.axes, graph, node, routine_batch(graph, node))};
}

// "needs square matrices", "needs the shapes [..., n, n], [..., n, k]".
std::string wanted_shapes(const RoutineInfo& row) {
  if (row.operands[0] == "nn" && row.operand_count() == 1) return "needs square matrices";
  std::vector<std::string> shapes;
  for (const std::string_view axes : std::span(row.operands).first(row.operand_count())) {
    shapes.push_back(fmt::format("[..., {}]", fmt::join(axes, ", ")));
  }
  return fmt::format("needs the shapes {}", fmt::join(shapes, ", "));
}

// What the letters of a row cannot say.
bool sizes_agree(const Checker& checker) {
  const auto& [graph, symbols, node] = checker;
  const auto length = [&](char letter) { return length_of(letter, checker.graph, checker.node); };
  const auto is_from = [&](std::string_view letters, int64_t least, int64_t most = INT32_MAX) {
    return std::ranges::all_of(letters, [&](char letter) {
      const Extent own = length(letter);
      return own.is_static() && own.factor >= least && own.factor <= most;
    });
  };
  const Routine routine = node.routine();
  if (routine == Routine::RealFourier || routine == Routine::InverseRealFourier)
    return length('h') == symbols.add(symbols.divide(length('n'), 2), 1);
  if (is_convolution(routine))
    return routine_batch(graph, node).empty() && is_from("rstABCGHI", 1) && is_from("DEF", 0);
  if (!info(routine).goes_to_host) return true;
  if (!is_from("p", 1, 2)) return false;
  if (routine == Routine::ReorderSchur) return length('k') == 2 || length('k') == 4;
  if (routine != Routine::Svd && routine != Routine::Qr) return true;
  const Extent m = length('m'), n = length('n'), u = length('u');
  return (u == m && routine == Routine::Qr) || ((u == m || u == n) && symbols.at_most(n, m));
}

}  // namespace

constexpr ResultRules kRoutineResults = {count_results, routine_result};

Shape routine_batch(const Graph& graph, const Node& node) {
  const Shape& shape = graph[node.operands[0]].shape;
  return {shape.begin(), shape.end() - std::ssize(info(node.routine()).operands[0])};
}

Shape routine_sizes(const Graph& graph, const Node& node) {
  return lengths_of(info(node.routine()).sizes, graph, node);
}

Type infer_routine(const Checker& checker) {
  const auto& [graph, symbols, node] = checker;
  const RoutineInfo row = info(node.routine());
  checker.expect(row.operand_count(), row.given.size());
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const DType dtype = checker.operand(i).dtype;
    checker.require(row.takes(dtype), "needs floats", ErrorKind::Type);
    checker.require(dtype == checker.operand(0).dtype, "needs one dtype", ErrorKind::Type);
    checker.require(checker.operand(i).shape.size() >= row.operands[i].size(), wanted_shapes(row));
  }
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Shape shape = lengths_of(row.operands[i], graph, node, routine_batch(graph, node));
    checker.require(checker.operand(i).shape == shape, wanted_shapes(row));
  }
  checker.require(sizes_agree(checker), "the sizes do not fit each other");
  return row.result_count() == 1 ? routine_result(graph, node, 0) : no_type();
}

Type infer_matmul(const Checker& checker) {
  checker.expect(2);
  Type type = type_of(checker.operand(0));
  const Shape &a = checker.operand(0).shape, &b = checker.operand(1).shape;
  checker.require(type.dtype == checker.operand(1).dtype && type.dtype != DType::Bool,
                  "needs one numeric dtype", ErrorKind::Type);
  checker.require(
      a.size() >= 2 && a.size() == b.size() && std::equal(a.begin(), a.end() - 2, b.begin()),
      "needs matrices with equal batch axes");
  checker.require(a.back() == b[b.size() - 2], "the inner sizes differ");
  type.shape.back() = b.back();
  return type;
}

Type infer_determinant(const Checker& checker) {
  checker.expect(1);
  Type type = type_of(checker.operand(0));
  checker.require(info(Routine::Lu).takes(type.dtype), "needs floats", ErrorKind::Type);
  checker.require(checker.rank() >= 2 && type.shape.back() == type.shape.end()[-2],
                  "needs square matrices");
  type.shape.resize(type.shape.size() - 2);
  return type;
}

}  // namespace kiln::ir
