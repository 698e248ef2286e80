// Kernels, callbacks, custom derivatives and checkpoints.
#include "ir/custom.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

using ir::Custom;
using ir::KernelParameter;

// Everything of a Custom but its functions, for the node's identity and the cache's key.
std::string describe(const Custom& custom) {
  std::string text = fmt::format("{} {} {:d} {}", custom.name, custom.outputs_at, custom.on_device,
                                 custom.arguments);
  for (const auto& [dtype, rank] : custom.results)
    text += fmt::format(" {}:{}", name_of(dtype), rank);
  for (const auto& [backend, source] : custom.sources) {
    text += fmt::format("\n{} {} {}", static_cast<int>(backend), source.size(), source);
  }
  return text;
}

Values emit_custom(const Graph& graph, Custom custom, const Values& operands,
                   const std::vector<ArrayType>& results, const Shape& more_extents = {}) {
  if (results.empty()) fail(ErrorKind::Value, "{} needs at least one output", custom.name);
  ir::Node node{.op = ir::Op::Custom};
  for (const ArrayType& type : results) {
    custom.results.emplace_back(type.dtype, type.shape.size());
    node.extents.insert(node.extents.end(), type.shape.begin(), type.shape.end());
  }
  node.extents.insert(node.extents.end(), more_extents.begin(), more_extents.end());
  node.bytes = std::make_shared<std::string>(describe(custom));
  node.custom = std::make_shared<Custom>(std::move(custom));
  return ir::emit_all(graph, std::move(node), operands);
}

// The parameters that all of the kernel's sources have.
std::vector<KernelParameter> common_parameters(const Custom& kernel) {
  if (kernel.sources.empty()) fail(ErrorKind::Value, "the kernel {} has no source", kernel.name);
  const auto first = ir::kernel_parameters(kernel.sources.begin()->second, kernel.name);
  const auto agree = [](const KernelParameter& left, const KernelParameter& right) {
    return left.is_pointer == right.is_pointer && (left.is_pointer || left.dtype == right.dtype);
  };
  for (const auto& [backend, source] : kernel.sources) {
    if (!std::ranges::equal(first, ir::kernel_parameters(source, kernel.name), agree)) {
      fail(ErrorKind::Type, "the sources of the kernel {} differ in their parameters", kernel.name);
    }
  }
  return first;
}

// Bytes may stand for anything, as OpenCL has no array of bool.
void check_pointers(const Custom& kernel, const std::vector<DType>& given) {
  for (const auto& [backend, source] : kernel.sources) {
    for (size_t i = 0;
         const KernelParameter& parameter : ir::kernel_parameters(source, kernel.name)) {
      const DType dtype = given[i++], declared = parameter.dtype.value_or(real_dtype(dtype));
      if (!parameter.is_pointer || declared == real_dtype(dtype) || size_of(declared) == 1)
        continue;
      fail(ErrorKind::Type, "the kernel {} takes `{}`, but gets an array of {}", kernel.name,
           parameter.text, name_of(dtype));
    }
  }
}

// An integer is widened, which leaves a size as it is. The kernel gets its low bytes.
Value to_scalar(const Value& input, const KernelParameter& parameter, Custom& kernel) {
  const DType dtype = parameter.dtype.value_or(input.dtype());
  if (input.rank() > 0 || (is_float(input.dtype()) && !is_float(dtype)) ||
      is_complex(input.dtype()) || (input.is_weak() && !parameter.dtype)) {
    fail(ErrorKind::Type, "the kernel {} takes `{}`, but gets {}", kernel.name, parameter.text,
         input.is_weak() ? "a number of another or of no dtype" : ir::describe(input));
  }
  kernel.by_value.back() = dtype;
  const bool is_dynamic_size = input.as_extent() && !ir::uniform_value(input) && is_integer(dtype);
  return is_dynamic_size ? input : ir::convert(input, dtype);
}

Shape launch_extents(const KernelLaunch& launch) {
  Shape extents;
  for (Shape sizes : {launch.grid, launch.block}) {
    if (sizes.size() > 3) fail(ErrorKind::Value, "a grid or block has at most three sizes");
    sizes.resize(3, 1);
    extents.insert(extents.end(), sizes.begin(), sizes.end());
  }
  extents.push_back(launch.shared_bytes);
  return extents;
}

// As a body, the function shows what it uses beside its arguments.
Values call_with(const Graph& graph, Custom derivative, const Body& function,
                 const Values& arguments) {
  const Values own = ir::materialized(graph, arguments);
  const ir::Traced traced = ir::trace_bodies(graph, ir::types_of(arguments), {function});
  const Values results =
      ir::inline_graph(graph, *traced.bodies[0], ir::joined(own, traced.captures));
  return ir::with_derivative(graph, std::move(derivative), results, own, traced.captures);
}

}  // namespace

ArrayType ir::custom_result(const Node& node, size_t position) {
  auto first = node.extents.begin();
  for (size_t i = 0; i < position; ++i) first += node.custom->results[i].second;
  const auto [dtype, rank] = node.custom->results[position];
  return {dtype, {first, first + rank}};
}

Values kernel(const Graph& graph, const KernelSource& source, const Values& inputs,
              const KernelLaunch& launch) {
  const int count = static_cast<int>(inputs.size());
  Custom custom{.name = source.name,
                .sources = {{Backend::Cpu, source.cpu},
                            {Backend::Cuda, source.cuda},
                            {Backend::OpenCl, source.opencl}},
                .outputs_at = launch.outputs_at < 0 ? count : std::min(launch.outputs_at, count)};
  std::erase_if(custom.sources, [](const auto& entry) { return entry.second.empty(); });
  const std::vector<KernelParameter> parameters = common_parameters(custom);
  if (parameters.size() != inputs.size() + launch.outputs.size()) {
    fail(ErrorKind::Type, "the kernel {} has {} parameters, but gets {} inputs and {} outputs",
         source.name, parameters.size(), count, launch.outputs.size());
  }
  Values operands;
  std::vector<DType> dtypes;
  for (const KernelParameter& parameter : parameters) {
    const size_t output = dtypes.size() - custom.outputs_at;
    if (output < launch.outputs.size()) {
      if (!parameter.is_pointer) {
        fail(ErrorKind::Type, "an output of {} falls on `{}`, which is no pointer", source.name,
             parameter.text);
      }
      dtypes.push_back(launch.outputs[output].dtype);
      continue;
    }
    const Value input = graph.number(inputs[operands.size()]);
    custom.by_value.emplace_back();
    operands.push_back(parameter.is_pointer ? input : to_scalar(input, parameter, custom));
    dtypes.push_back(input.dtype());
  }
  check_pointers(custom, dtypes);
  return emit_custom(graph, std::move(custom), operands, launch.outputs, launch_extents(launch));
}

Values callback(const Graph& graph, Callback function, const Values& inputs,
                const std::vector<ArrayType>& outputs, bool on_device) {
  if (!function) fail(ErrorKind::Value, "the callback is null");
  return emit_custom(graph,
                     {.name = "callback", .callback = std::move(function), .on_device = on_device},
                     inputs, outputs);
}

Values ir::with_derivative(const kiln::Graph& builder, Custom derivative, const Values& results,
                           const Values& arguments, const Values& captures) {
  std::vector<ArrayType> types;
  for (const Value& result : results) types.push_back({result.dtype(), result.shape()});
  derivative.arguments = static_cast<int>(arguments.size());
  return emit_custom(builder, std::move(derivative), joined(joined(results, arguments), captures),
                     types);
}

ir::Graph ir::without_derivatives(Graph graph) {
  if (!graph.has(is_derivative)) return graph;
  return rewrite(graph, [](const kiln::Graph&, const Node& node, const Values& operands) {
    return part_of(operands, 0, is_derivative(node) ? node.custom->results.size() : 0);
  });
}

Values custom_vjp(const Graph& graph, const Body& function, Pullback pullback,
                  const Values& arguments) {
  if (!pullback) fail(ErrorKind::Value, "the pullback is null");
  return call_with(graph, {.name = "custom_vjp", .pullback = std::move(pullback)}, function,
                   arguments);
}

Values custom_jvp(const Graph& graph, const Body& function, Pushforward pushforward,
                  const Values& arguments) {
  if (!pushforward) fail(ErrorKind::Value, "the pushforward is null");
  return call_with(graph, {.name = "custom_jvp", .pushforward = std::move(pushforward)}, function,
                   arguments);
}

Values checkpoint(const Graph& graph, const Body& function, const Values& arguments) {
  const ir::Traced traced = ir::trace_bodies(graph, ir::types_of(arguments), {function});
  const Values used = ir::joined(ir::materialized(graph, arguments), traced.captures);
  const Values results = ir::inline_graph(graph, *traced.bodies[0], used);
  if (results.empty()) return {};
  return ir::with_derivative(graph, {.name = "checkpoint", .checkpointed = traced.bodies[0]},
                             results, used, {});
}

}  // namespace kiln
