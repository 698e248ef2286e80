// The type rules of loops and branches, of checks and transfers, and of the user's own code.
#include <set>

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/custom.h"
#include "ir/ops/rules.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

bool is_scalar(const Node& node, DType dtype) { return node.dtype == dtype && node.shape.empty(); }

void check_body(const Checker& checker, const Graph& body, const std::vector<Type>& parameters) {
  checker.require(body.inputs.size() == parameters.size(), "a body must take each operand");
  checker.require(!body.outputs.empty(), "a body must return something");
  for (size_t i = 0; i < parameters.size(); ++i) {
    checker.require(type_of(body[body.inputs[i].node]) == parameters[i],
                    "a body's parameter does not match its operand");
  }
  std::set<int> measured;
  for (NodeId id = 0; id < body.size(); ++id) {
    checker.require(body[id].op != Op::Transfer,
                    "a body runs on one device: move the transfer outside it");
    if (body[id].op == Op::Measure) measured.insert(body[id].extents[0].symbol);
  }
  for (const Output& output : body.outputs) {
    for (const Extent extent : body[output.node].shape) {
      for (const int variable : checker.symbols.variables(extent)) {
        checker.require(!measured.contains(variable),
                        "the shape of a result depends on data in the body");
      }
    }
  }
}

std::vector<Type> loop_parameters(const Checker& checker) {
  const LoopAttributes& loop = checker.node.loop();
  std::vector<Type> parameters;
  for (int64_t i = 0; i < std::ssize(checker.node.operands); ++i) {
    Type& type = parameters.emplace_back(type_of(checker.operand(i)));
    if (i < loop.carries || i >= loop.carries + loop.sequences) continue;
    checker.require(!type.shape.empty() && type.shape[0] == checker.node.extents[0],
                    "each sequence must have one row for each step");
    type.shape.erase(type.shape.begin());
  }
  return parameters;
}

Type body_result(const Graph& /*graph*/, const Node& node, size_t position) {
  const Graph& body = *node.bodies[0];
  Type type = type_of(body[body.outputs[position].node]);
  if (node.op == Op::Loop && static_cast<int64_t>(position) >= node.loop().carries) {
    type.shape.insert(type.shape.begin(), node.extents[0]);
  }
  return type;
}

Type custom_type(const Graph& /*graph*/, const Node& node, size_t position) {
  const auto [dtype, shape] = custom_result(node, position);
  return {dtype, shape};
}

}  // namespace

constexpr ResultRules kBodyResults = {
    [](const Node& node) { return node.bodies[0]->outputs.size(); }, body_result};
constexpr ResultRules kCustomResults = {
    [](const Node& node) { return node.custom->results.size(); }, custom_type};

Type infer_identity(const Checker& checker) {
  checker.expect(1);
  return type_of(checker.operand(0));
}

Type infer_check(const Checker& checker) {
  const Node& node = checker.node;
  checker.expect(2);
  checker.require(checker.operand(1).dtype == DType::Bool, "the condition must be bool",
                  ErrorKind::Type);
  checker.require(node.bytes && node.as<CheckAttributes>().kind < ErrorKind::Internal,
                  "needs a kind of error and a message");
  return type_of(checker.operand(0));
}

Type infer_measure(const Checker& checker) {
  const Shape& extents = checker.node.extents;
  checker.expect(1, extents.size() == 2 ? 2 : 1);
  checker.require(is_scalar(checker.operand(0), DType::I64), "needs an i64 scalar");
  const Extent size = extents[0];
  checker.require(!size.is_static() && size.factor == 1 &&
                      checker.symbols.all()[size.symbol].kind == Symbol::Kind::Variable,
                  "must set a variable");
  const std::optional<Extent> most = checker.symbols.most(size.symbol);
  checker.require(!most || *most == extents.back(), "must give the bound of its variable");
  return type_of(checker.operand(0));
}

Type infer_loop(const Checker& checker) {
  const auto [carries, sequences, kind] = checker.node.loop();
  const int64_t operands = std::ssize(checker.node.operands);
  checker.require(
      carries >= 0 && carries <= operands && sequences >= 0 && sequences <= operands - carries,
      "too few operands");
  checker.require(kind <= LoopKind::While, "unknown flags");
  checker.expect(Checker::kAny, kind == LoopKind::While ? 0 : 1);
  checker.check_size(checker.node.extents);
  const Graph& body = *checker.node.bodies[0];
  if (kind == LoopKind::While) {
    checker.require(carries > 0 && checker.operand(0).dtype == DType::Bool,
                    "the condition must be a bool", ErrorKind::Type);
    const Shape& rows = checker.operand(0).shape;
    for (int64_t i = 1; i < carries; ++i) {
      checker.require(part_of(checker.operand(i).shape, 0, rows.size()) == rows,
                      "each carry must begin with the axes of the condition");
    }
    checker.require(sequences == 0 && std::ssize(body.outputs) == carries,
                    "a while loop has no rows");
  }
  const std::vector<Type> parameters = loop_parameters(checker);
  check_body(checker, body, parameters);
  checker.require(std::ssize(body.outputs) >= carries, "the body must return each carry");
  for (int64_t i = 0; i < carries; ++i) {
    const Node& next = body[body.outputs[i].node];
    if (type_of(next) == parameters[i]) continue;
    fail(ErrorKind::Type, "a loop's carry starts as {}, but its body returns {}",
         describe(checker.symbols, parameters[i].dtype, parameters[i].shape),
         describe(checker.symbols, next.dtype, next.shape));
  }
  return no_type();
}

Type infer_branch(const Checker& checker) {
  const Node& node = checker.node;
  checker.expect(Checker::kAny);
  checker.require(is_scalar(checker.operand(0), DType::Bool),
                  "the predicate must be a bool scalar");
  std::vector<Type> parameters;
  for (size_t i = 1; i < node.operands.size(); ++i) {
    parameters.push_back(type_of(checker.operand(i)));
  }
  for (const auto& body : node.bodies) check_body(checker, *body, parameters);
  const Graph &first = *node.bodies[0], &second = *node.bodies[1];
  checker.require(first.outputs.size() == second.outputs.size(),
                  "the branches return different counts");
  for (size_t i = 0; i < first.outputs.size(); ++i) {
    const Node &left = first[first.outputs[i].node], &right = second[second.outputs[i].node];
    if (type_of(left) == type_of(right)) continue;
    fail(ErrorKind::Type, "one branch returns {} where the other returns {}",
         describe(checker.symbols, left.dtype, left.shape),
         describe(checker.symbols, right.dtype, right.shape));
  }
  return no_type();
}

Type infer_result(const Checker& checker) {
  checker.expect(1);
  const Node& owner = checker.operand(0);
  const int64_t position = checker.node.position();
  checker.require(position >= 0 && static_cast<size_t>(position) < result_count(owner),
                  "no such result");
  return info(owner.op).results->type(checker.graph, owner, position);
}

Type infer_custom(const Checker& checker) {
  checker.require(checker.node.custom && checker.node.bytes, "lacks its code");
  return no_type();
}

}  // namespace kiln::ir
