#include "ir/complex.h"

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/custom.h"
#include "ir/functions/complex.h"
#include "ir/functions/table.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

using Split = Values;  // A value that is not complex, or the two parts of one that is.
using Splits = std::vector<Split>;

Values flattened(const Splits& splits) {
  Values values;
  for (const Split& split : splits) values.insert(values.end(), split.begin(), split.end());
  return values;
}

Value paired(const Split& split) { return split.size() == 1 ? split[0] : stack(split, -1); }
Split unpaired(const Value& pairs) { return {pairs[{ellipsis, 0}], pairs[{ellipsis, 1}]}; }

Split apply(Function function, const Splits& operands) {
  std::vector<Complex> numbers;
  for (const Split& operand : operands) numbers.push_back({operand.at(0), operand.at(1)});
  const Complex result = evaluate_on_parts(function, numbers);
  return {result.re, result.im};
}

// One step for each factor, since a reduction has only one accumulator.
Split products(const Split& z, int axis, bool keeps_all) {
  const Values rows = {moveaxis(z[0], axis, 0), moveaxis(z[1], axis, 0)};
  const Value zeros = z[0].graph().zeros(part_of(rows[0].shape(), 1), z[0].dtype());
  const auto step = [&](const Values& total, const Values& row) {
    const Split product = apply(Function::Multiply, {part_of(total, 0, 2), row});
    // The first factor is taken as it is: 1 + 0i times an infinity has NaN in it.
    const Split next = {where(total[2], product[0], row[0]), where(total[2], product[1], row[1])};
    return Scanned{joined(next, {true}), keeps_all ? next : Values()};
  };
  const Scanned all = scan(step, {ones_like(zeros), zeros, zeros.graph().full({}, false)}, rows);
  if (!keeps_all) return part_of(all.carries, 0, 2);
  return {moveaxis(all.rows[0], 0, axis), moveaxis(all.rows[1], 0, axis)};
}

Split split_pointwise(const Node& node, const Splits& operands) {
  const Split& z = operands.back();
  const std::string_view name = info(node.function).name;
  if (name == "complex_number") return flattened(operands);
  if (name == "real_part" || name == "imaginary_part") return {z[name == "real_part" ? 0 : 1]};
  if (node.function == Function::Where) {
    return {where(operands[0][0], operands[1][0], z[0]),
            where(operands[0][0], operands[1][1], z[1])};
  }
  if (node.function != Function::Cast) return apply(node.function, operands);
  // A constant stays one, for the formulas that look for a constant exponent.
  const DType dtype = real_dtype(node.dtype);
  const auto convert = [&](const Value& part) {
    const std::optional<Scalar> known = uniform_value(part);
    return known ? broadcast_to(constant(part.graph(), known->cast(dtype)), node.shape)
                 : part.astype(dtype);
  };
  if (!is_complex(node.dtype)) return {convert(z[0])};
  return {convert(z[0]), z.size() == 2 ? convert(z[1]) : z[0].graph().zeros(node.shape, dtype)};
}

Split split_constant(const kiln::Graph& builder, const Node& node) {
  const DType dtype = real_dtype(node.dtype);
  std::string parts;
  for (size_t at = 0; at < node.bytes->size(); at += size_of(node.dtype))
    parts.append(*node.bytes, at, size_of(dtype));
  return {builder.constant(dtype, node.shape, parts.data()), builder.zeros(node.shape, dtype)};
}

Split split_value(const kiln::Graph& builder, const Node& node, const Splits& operands) {
  if (node.op == Op::Constant) return split_constant(builder, node);
  if (node.op == Op::Pointwise) return split_pointwise(node, operands);
  if (node.op == Op::Matmul) {
    const Split &a = operands[0], &b = operands[1];
    return {matmul(a[0], b[0]) - matmul(a[1], b[1]), matmul(a[0], b[1]) + matmul(a[1], b[0])};
  }
  if (node.reduction == Reduction::Product && node.op == Op::Cumulative)
    return products(operands[0], node.axis(), true);
  Split result = operands[0];
  if (node.reduction == Reduction::Product) {
    for (auto axis = node.axes().rbegin(); axis != node.axes().rend(); ++axis)
      result = products(result, static_cast<int>(*axis), false);
    return result;
  }
  // The rest only move or add elements.
  for (size_t part = 0; part < 2; ++part) {
    Values own;
    for (const Split& operand : operands) own.push_back(operand[part % operand.size()]);
    result[part] = emit(builder, node, own);
  }
  return result;
}

Graph split_graph(const Graph& graph, bool is_body);

Splits split_control(const kiln::Graph& builder, Node node, const Splits& operands) {
  const std::shared_ptr<const Graph> first = node.bodies[0];
  for (auto& body : node.bodies) body = std::make_shared<Graph>(split_graph(*body, true));
  if (auto* loop = std::get_if<LoopAttributes>(&node.attributes)) {
    loop->sequences = std::ssize(flattened(part_of(operands, loop->carries, loop->sequences)));
    loop->carries = std::ssize(flattened(part_of(operands, 0, loop->carries)));
  }
  const Values values = emit_all(builder, std::move(node), flattened(operands));
  Splits results;
  for (size_t at = 0; const Output& output : first->outputs) {
    results.push_back(part_of(values, at, gives_complex((*first)[output.node]) ? 2 : 1));
    at += results.back().size();
  }
  return results;
}

Splits split_custom(const kiln::Graph& builder, const Node& node, const Splits& operands) {
  Custom custom = *node.custom;
  Values arrays;
  for (const Split& operand : operands) {
    arrays.push_back(paired(operand));
    custom.is_paired.push_back(operand.size() == 2);
  }
  Node own = node;
  auto end = own.extents.begin();
  for (auto& [dtype, rank] : custom.results) {
    end += rank;
    custom.is_paired.push_back(is_complex(dtype));
    if (!is_complex(dtype)) continue;
    end = own.extents.insert(end, 2) + 1;
    dtype = real_dtype(dtype), ++rank;
  }
  own.custom = std::make_shared<Custom>(custom);
  Splits results;
  for (const Value& y : emit_all(builder, std::move(own), arrays))
    results.push_back(custom.is_paired[operands.size() + results.size()] ? unpaired(y) : Split{y});
  return results;
}

Splits split_node(const kiln::Graph& builder, const Node& node, const Splits& operands) {
  if (!node.bodies.empty()) return split_control(builder, node, operands);
  if (node.op == Op::Custom) return split_custom(builder, node, operands);
  const Values values = flattened(operands);
  if (gives_complex(node) || values.size() > operands.size())
    return {split_value(builder, node, operands)};
  Splits results;
  for (const Value& y : emit_all(builder, node, values)) results.push_back({y});
  return results;
}

Split split_input(Scope& scope, Input input, const Node& node, bool is_body) {
  const Override origin(scope.origin, node.origin);
  const Override device(scope.device, node.device);
  const auto add = [&](const Shape& shape) {
    return add_input(scope, input, {real_dtype(node.dtype), shape}, node.device);
  };
  if (!gives_complex(node)) return {add(node.shape)};
  if (is_body) return {add(node.shape), add(node.shape)};
  input.is_paired = true;
  return unpaired(add(joined(node.shape, {2})));
}

Graph split_graph(const Graph& graph, bool is_body) {
  const auto scope = std::make_shared<Scope>(Graph(graph.name, graph.symbols));
  Splits arguments;
  for (const Input& input : graph.inputs)
    arguments.push_back(split_input(*scope, input, graph[input.node], is_body));
  const kiln::Graph builder = Access::builder(*scope);
  const Splits results = walk(graph, arguments, [&](NodeId id, const Splits& operands) {
    scope->origin = graph[id].origin, scope->device = graph[id].device;
    return split_node(builder, graph[id], operands);
  });
  for (size_t i = 0; i < results.size(); ++i) {
    Output output = graph.outputs[i];
    scope->device = graph[output.node].device;
    output.is_paired = !is_body && results[i].size() == 2;
    for (const Value& part : is_body ? results[i] : Split{paired(results[i])}) {
      output.node = Access::id(materialize(builder, part));
      scope->graph.outputs.push_back(output);
    }
  }
  return scope->graph.pruned();
}

}  // namespace

Graph split_complex(const Graph& graph) {
  const auto expand = [](const kiln::Graph&, const Node& node, const Values& operands) -> Values {
    if (node.op != Op::Pointwise || !gives_complex(node) || !is_composite(node.function) ||
        has_formula_on_parts(node.function)) {
      return {};
    }
    return {row_of(node.function).expansion(call_of(operands))};
  };
  return split_graph(rewrite(graph, expand), false);
}

}  // namespace kiln::ir
