// The type rules of products, factorisations and solves.
#include <algorithm>

#include "ir/ops/rules.h"

namespace kiln::ir {
namespace {

void check_square(const Checker& checker) {
  const Node& a = checker.operand(0);
  checker.require(is_float(a.dtype), "needs floats", ErrorKind::Type);
  checker.require(a.shape.size() >= 2 && a.shape.back() == a.shape.end()[-2],
                  "needs square matrices");
}

Type lu_result(const Graph& graph, const Node& node, size_t position) {
  const Node& a = graph[node.operands[0]];
  return position == 0 ? type_of(a) : Type{DType::I64, Shape(a.shape.begin(), a.shape.end() - 1)};
}

}  // namespace

constexpr ResultRules kLuResults = {[](const Node&) -> size_t { return 2; }, lu_result};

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

Type infer_solve(const Checker& checker) {
  check_square(checker);
  return infer_matmul(checker);
}

Type infer_factors(const Checker& checker) {
  check_square(checker);
  checker.expect(1);
  return type_of(checker.operand(0));
}

Type infer_determinant(const Checker& checker) {
  Type type = infer_factors(checker);
  type.shape.resize(type.shape.size() - 2);
  return type;
}

}  // namespace kiln::ir
