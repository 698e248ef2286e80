#include "tests/reference/interpreter.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/builder.h"
#include "ir/complex.h"
#include "ir/custom.h"
#include "ir/functions/table.h"
#include "ir/verify.h"
#include "tests/reference/arrays.h"
#include "tests/reference/matrices.h"
#include "tests/reference/pointwise.h"
#include "tests/reference/signals.h"

namespace kiln::reference {
namespace {

using ir::Node;
using ir::Op;
using Tensors = std::vector<Tensor>;

Tensor row_of(const Tensor& tensor, int64_t row) {
  Tensor result(tensor.dtype, Sizes(tensor.shape.begin() + 1, tensor.shape.end()));
  std::copy_n(tensor.elements.begin() + row * result.size(), result.size(),
              result.elements.begin());
  return result;
}

// For the composite functions that have no short formula of their own.
Tensor through_expansion(ir::Function function, const Operands& operands) {
  const Graph builder;
  Values inputs;
  Tensors arguments;
  for (const Tensor* operand : operands) {
    const Shape shape(operand->shape.begin(), operand->shape.end());
    inputs.push_back(builder.input("x" + std::to_string(inputs.size()), operand->dtype, shape));
    arguments.push_back(*operand);
  }
  builder.output("result", ir::row_of(function).expansion(ir::call_of(inputs)));
  return interpret(ir::graph_of(builder), std::move(arguments)).outputs[0];
}

// A product, a quotient, or a function whose formula may end in one.
bool may_be_relaxed(const Node& node) {
  return node.op == Op::Pointwise && is_float(node.dtype) &&
         (node.function == ir::Function::Multiply || node.function == ir::Function::Divide ||
          is_composite(node.function));
}

// Such a result may reach a sum unrounded, or be rounded the other way. Near the end of the range,
// it or its sum may overflow in one order of operations and not in another.
void allow_relaxing(Tensor& result) {
  const Real huge = result.dtype == DType::F32 ? 1e32L : 1e302L;
  for (Number& number : result.elements) {
    const bool may_overflow = std::max(-number.low, number.high) > huge;
    number = may_overflow ? Number::unknown(number.value) : widen(number, result.dtype, 1);
  }
}

class Interpreter {
 public:
  Interpreter(const ir::Graph& graph, const Tensors& inputs, bool relaxed)
      : symbols_(graph.symbols->all()), sizes_(symbols_.size()), relaxed_(relaxed) {
    ensure(inputs.size() == graph.inputs.size(), "the wrong number of inputs");
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = graph[graph.inputs[i].node].shape;
      ensure(shape.size() == inputs[i].shape.size(), "an input has the wrong rank");
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (!shape[axis].is_static()) set(shape[axis], inputs[i].shape[axis]);
      }
    }
  }

  Tensors run(const ir::Graph& graph, Tensors inputs) {
    const std::vector<bool> live = graph.live();
    std::vector<Tensors> results(graph.size());
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      if (!live[id]) continue;
      const Node& node = graph[id];
      if (node.op == Op::Input) {
        results[id] = {std::move(inputs[node.position()])};
      } else if (node.op == Op::Result) {
        results[id] = {results[node.operands[0]][node.position()]};
      } else {
        Operands operands;
        for (const ir::NodeId operand : node.operands) operands.push_back(results[operand].data());
        results[id] = evaluate(node, operands);
        if (relaxed_ && may_be_relaxed(node)) allow_relaxing(results[id][0]);
      }
      if (ir::result_count(node) > 0) continue;
      ensure(results[id][0].dtype == node.dtype && results[id][0].shape == sizes(node.shape),
             "a node's value does not have its type");
    }
    Tensors outputs;
    for (const ir::Output& output : graph.outputs) outputs.push_back(results[output.node][0]);
    return outputs;
  }

  bool is_decided() const { return is_decided_; }

 private:
  Real decided(const Number& number) {
    is_decided_ = is_decided_ && number.is_exact();
    return number.value;
  }

  int64_t size(Extent extent) const {
    return extent.factor * (extent.is_static() ? 1 : sizes_[extent.symbol]);
  }

  Sizes sizes(const Shape& shape) const {
    Sizes result;
    for (const Extent extent : shape) result.push_back(size(extent));
    return result;
  }

  void set(Extent extent, int64_t value) {
    sizes_[extent.symbol] = value / extent.factor;
    for (size_t i = 0; i < symbols_.size(); ++i) {
      const Symbol& symbol = symbols_[i];
      if (symbol.is_derived())
        sizes_[i] = apply(symbol.kind, size(symbol.left), size(symbol.right));
    }
  }

  Tensors evaluate_routine(const Node& node, const Operands& x) const {
    const auto& [routine, flags] = node.as<ir::RoutineAttributes>();
    switch (routine) {
      case Routine::Matmul:
        return {multiply_matrices(*x[0], *x[1])};
      case Routine::Cholesky:
        return {factor_cholesky(*x[0])};
      case Routine::TriangularSolve:
        return {solve_triangular(*x[0], *x[1], flags[0], flags[1])};
      case Routine::Lu:
        return factor_lu(*x[0]);
      case Routine::ArgSort:
        return {argsort(*x[0])};
      case Routine::Sort:
        return {sorted(*x[0])};
      case Routine::Fourier:
      case Routine::RealFourier:
      case Routine::InverseRealFourier:
        return {transform({routine, flags}, *x[0], sizes(node.shape))};
      case Routine::Convolution:
      case Routine::ConvolutionInput:
      case Routine::ConvolutionFilter:
        return {convolve(routine, x, sizes(node.shape), sizes(node.extents))};
      // Their results are not unique, so tests/python checks what they must satisfy.
      case Routine::Eigh:
      case Routine::Svd:
      case Routine::Qr:
      case Routine::Eig:
      case Routine::Schur:
      case Routine::Qz:
      case Routine::ReorderSchur:
        break;
    }
    internal_error("the reference interpreter lacks a routine");
  }

  Tensors evaluate(const Node& node, const Operands& operands) {
    if (node.op == Op::Routine) return evaluate_routine(node, operands);
    if (ir::result_count(node) == 0) {
      Tensors results;
      results.push_back(evaluate_single(node, operands));
      return results;
    }
    Tensors arguments;
    for (const Tensor* operand : operands) arguments.push_back(*operand);
    if (node.op == Op::Loop) return loop(node, std::move(arguments));
    if (node.op == Op::Custom) {
      ensure(is_derivative(node), "the reference interpreter cannot run the user's own code");
      return arguments;
    }
    const bool condition = decided(arguments[0].elements[0]) != 0;
    arguments.erase(arguments.begin());
    return run(*node.bodies[condition ? 0 : 1], std::move(arguments));
  }

  Tensor evaluate_single(const Node& node, const Operands& x) {
    const Sizes shape = sizes(node.shape);
    switch (node.op) {
      case Op::Constant:
        return {node.dtype, shape, *node.bytes};
      case Op::Iota:
      case Op::Size: {
        Tensor result(DType::I64, shape);
        const int64_t first = node.op == Op::Size ? size(node.extents[0]) : 0;
        for (int64_t i = 0; i < result.size(); ++i) result.elements[i] = first + i;
        return result;
      }
      case Op::Pointwise:
        return is_direct(node.function, x[0]->dtype) ? pointwise(node.function, node.dtype, x)
                                                     : through_expansion(node.function, x);
      case Op::Reshape:
        return reshape(*x[0], shape);
      case Op::Transpose:
        return transpose(*x[0], node.axes());
      case Op::Broadcast:
        return broadcast(*x[0], shape);
      case Op::Slice:
        return slice(*x[0], sizes(node.extents), node.steps(), shape);
      case Op::Concatenate:
        return concatenate(x, node.axis());
      case Op::Reduce:
        return reduce(*x[0], node.reduction, node.axes());
      case Op::Cumulative:
        return accumulate(*x[0], node.reduction, node.axis());
      case Op::Index:
      case Op::Gather:
        return read_indexed(node, x, shape);
      case Op::IndexUpdate:
      case Op::Scatter:
        return update_indexed(node, x);
      case Op::Matmul:
        return multiply_matrices(*x[0], *x[1]);
      case Op::Determinant:
        return determinant(*x[0]);
      case Op::Check:
        for (const Number& holds : x[1]->elements) {
          if (decided(holds) == 0) throw Error(node.as<ir::CheckAttributes>().kind, *node.bytes);
        }
        return *x[0];
      case Op::Measure:
        set(node.extents[0], static_cast<int64_t>(decided(x[0]->elements[0])));
        return *x[0];
      case Op::Transfer:
      case Op::Barrier:
        return *x[0];
      case Op::Input:
      case Op::Routine:
      case Op::Loop:
      case Op::Branch:
      case Op::Result:
      case Op::Custom:
        break;
    }
    internal_error("the reference interpreter lacks an op");
  }

  Tensors while_loop(const ir::Graph& body, Tensors arguments) {
    const auto holds = [&](const Number& condition) { return decided(condition) != 0; };
    while (std::ranges::count_if(arguments[0].elements, holds) > 0) {
      const Tensor goes_on = arguments[0];
      const Tensors next = run(body, arguments);
      for (size_t i = 0; i < next.size(); ++i) {
        const int64_t each = next[i].size() / goes_on.size();
        for (int64_t j = 0; j < next[i].size(); ++j) {
          if (holds(goes_on.elements[j / each])) arguments[i].elements[j] = next[i].elements[j];
        }
      }
    }
    return arguments;
  }

  Tensors loop(const Node& node, Tensors arguments) {
    const ir::Graph& body = *node.bodies[0];
    const auto [carries, sequences, kind] = node.loop();
    if (kind == ir::LoopKind::While) return while_loop(body, std::move(arguments));
    const int64_t trips = size(node.extents[0]);

    Tensors stacks;
    for (size_t i = carries; i < body.outputs.size(); ++i) {
      const Node& row = body[body.outputs[i].node];
      Sizes shape = sizes(row.shape);
      shape.insert(shape.begin(), trips);
      stacks.emplace_back(row.dtype, shape);
    }
    for (int64_t trip = 0; trip < trips; ++trip) {
      const int64_t row = kind == ir::LoopKind::Reverse ? trips - 1 - trip : trip;
      Tensors inputs = arguments;
      for (int64_t i = carries; i < carries + sequences; ++i) {
        inputs[i] = row_of(arguments[i], row);
      }
      const Tensors outputs = run(body, std::move(inputs));
      std::copy_n(outputs.begin(), carries, arguments.begin());
      for (size_t i = 0; i < stacks.size(); ++i) {
        const Tensor& output = outputs[carries + i];
        std::ranges::copy(output.elements, stacks[i].elements.begin() + row * output.size());
      }
    }
    arguments.resize(carries);
    arguments.insert(arguments.end(), stacks.begin(), stacks.end());
    return arguments;
  }

  const std::vector<Symbol>& symbols_;
  Sizes sizes_;
  bool relaxed_;
  bool is_decided_ = true;
};

}  // namespace

Interpretation interpret(const ir::Graph& graph, Tensors inputs, bool relaxed) {
  // Like the expansions, the formulas on parts are taken as given here, and held to NumPy's results
  // in tests/python/test_complex.py.
  if (graph.has(ir::gives_complex))
    return interpret(ir::split_complex(ir::without_derivatives(graph)), std::move(inputs), relaxed);
  Interpreter interpreter(graph, inputs, relaxed);
  Tensors outputs = interpreter.run(graph, std::move(inputs));
  for (Tensor& output : outputs) {
    if (!interpreter.is_decided()) forget(output.elements);
  }
  return {std::move(outputs), interpreter.is_decided()};
}

}  // namespace kiln::reference
