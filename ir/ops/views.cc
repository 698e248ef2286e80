// The type rules of the views, and of joining arrays.
#include <fmt/format.h>

#include "base/fail.h"
#include "ir/ops/rules.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

// Of a view that states its own shape.
Type stated_type(const Checker& checker) {
  checker.check_size(checker.node.shape);
  return {checker.operand(0).dtype, checker.node.shape};
}

void require_fit(const Checker& checker, bool holds, std::string_view why) {
  if (holds) return;
  const std::string type = describe(checker.symbols, checker.operand(0).dtype, checker.node.shape);
  checker.require(false, fmt::format("cannot give {}: {}", type, why));
}

}  // namespace

Type infer_reshape(const Checker& checker) {
  Type type = stated_type(checker);
  Symbols& symbols = checker.symbols;
  const Shape& from = checker.operand(0).shape;
  checker.expect(1);
  const Extent have = symbols.product(from), want = symbols.product(type.shape);
  if (have == want) return type;
  fail(ErrorKind::Value, "cannot reshape {} to {}: it has {} elements, not {}",
       describe(symbols, type.dtype, from), describe(symbols, type.dtype, type.shape),
       symbols.to_string(have), symbols.to_string(want));
}

Type infer_transpose(const Checker& checker) {
  const std::vector<int64_t>& axes = checker.node.axes();
  checker.expect(1);
  checker.require(axes.size() == checker.rank(), "wrong number of axes");
  checker.check_axes(axes);
  Type type{checker.operand(0).dtype};
  for (const int64_t axis : axes) type.shape.push_back(checker.operand(0).shape[axis]);
  return type;
}

Type infer_broadcast(const Checker& checker) {
  Type type = stated_type(checker);
  const Shape &from = checker.operand(0).shape, &to = type.shape;
  checker.expect(1);
  require_fit(checker, from.size() <= to.size(), "that has fewer axes");
  for (size_t i = 0; i < from.size(); ++i) {
    require_fit(checker, from[i] == 1 || from[i] == to[to.size() - from.size() + i],
                "only a 1 stretches");
  }
  return type;
}

Type infer_slice(const Checker& checker) {
  Type type = stated_type(checker);
  Symbols& symbols = checker.symbols;
  const Shape &from = checker.operand(0).shape, &to = type.shape, &starts = checker.node.extents;
  const std::vector<int64_t>& steps = checker.node.steps();
  checker.expect(1, from.size());
  checker.require(steps.size() == from.size(), "wrong number of steps");
  require_fit(checker, to.size() == from.size(), "the ranks differ");
  for (size_t i = 0; i < from.size(); ++i) {
    checker.require(steps[i] != 0, "a step is zero");
    if (!symbols.at_most(1, to[i])) continue;
    const Extent span = symbols.multiply(symbols.add(to[i], -1), steps[i]);
    for (const Extent end : {starts[i], symbols.add(starts[i], span)}) {
      require_fit(checker, !symbols.at_most(end, -1) && !symbols.at_most(from[i], end),
                  "out of range");
    }
  }
  return type;
}

Type infer_concatenate(const Checker& checker) {
  const int64_t axis = checker.node.as<AxisAttributes>().axis;
  checker.expect(Checker::kAny);
  checker.check_axes({&axis, 1});
  Type type = type_of(checker.operand(0));
  for (size_t i = 1; i < checker.node.operands.size(); ++i) {
    Shape shape = checker.operand(i).shape;
    checker.require(checker.operand(i).dtype == type.dtype, "the dtypes differ", ErrorKind::Type);
    checker.require(shape.size() == checker.rank(), "the ranks differ");
    shape[axis] = type.shape[axis] = checker.symbols.add(type.shape[axis], shape[axis]);
    checker.require(shape == type.shape, "the other axes differ");
  }
  return type;
}

}  // namespace kiln::ir
