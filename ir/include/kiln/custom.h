// The user's own code as nodes of a graph: kernels, callbacks and gradients. Kernels and callbacks
// must be pure: one whose results are not used is dropped, and equal calls may be merged.
#pragma once

#include <string>

#include "kiln/callback.h"
#include "kiln/ops.h"

namespace kiln {

struct ArrayType {
  DType dtype = DType::F64;
  Shape shape;
};

// A function called `name`, in each language that it is to run in: a `__global__` function, a
// `__kernel`, or for the CPU a plain C++ function, which is called once and has no headers.
struct KernelSource {
  std::string name;
  std::string cuda, opencl, cpu;
};

struct KernelLaunch {
  std::vector<ArrayType> outputs;  // Undefined until the kernel writes them.
  Shape grid = {1}, block = {1};   // Up to three sizes each, as in CUDA.
  Extent shared_bytes;             // CUDA's dynamic shared memory.
  int outputs_at = -1;             // How many inputs come before the outputs; by default all.
};

// A pointer parameter gets a dense, row-major array, which it must not write unless it is an
// output. Any other parameter gets the value of a scalar.
Values kernel(const Graph& graph, const KernelSource& source, const Values& inputs,
              const KernelLaunch& launch);

// Calls `function` with copies of the inputs, which are ready: on the host, or with `on_device` on
// the node's device. It returns arrays of the `outputs`' types, on either.
Values callback(const Graph& graph, Callback function, const Values& inputs,
                const std::vector<ArrayType>& outputs, bool on_device = false);

// From the arguments and a cotangent for each result, one for each argument. It is called when a
// gradient is built. An undefined Value stands for zero.
using Pullback = std::function<Values(const Values& arguments, const Values& cotangents)>;

// The results of function(arguments), with `pullback` in place of their own gradient.
Values custom_vjp(const Graph& graph, const Body& function, Pullback pullback,
                  const Values& arguments);

// From the arguments and a tangent for each, the tangent of each result. It must be linear in the
// tangents, so that gradients follow from it too.
using Pushforward = std::function<Values(const Values& arguments, const Values& tangents)>;

Values custom_jvp(const Graph& graph, const Body& function, Pushforward pushforward,
                  const Values& arguments);

// The results of function(arguments). A gradient computes its intermediate values again when it
// comes to need them, and so does not keep them meanwhile.
Values checkpoint(const Graph& graph, const Body& function, const Values& arguments);

}  // namespace kiln
