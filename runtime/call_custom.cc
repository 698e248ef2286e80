// The steps of a call that run the user's own code.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <climits>

#include "base/fail.h"
#include "runtime/call.h"

namespace kiln::runtime {

using Kind = format::CustomCall::Argument::Kind;

void Call::run(const format::CustomCall& call) {
  finish_downloads();
  has_begun_ = true;
  if (call.unit != executable_.host) pacer_.add(0);
  if (call.source.empty()) {
    call_back(call);
  } else {
    launch_kernel(call);
  }
}

void Call::launch_kernel(const format::CustomCall& call) {
  CustomLaunch launch{.entry = executable_.kernels.at(&call).entry};
  const bool on_host = call.unit == executable_.host;
  for (size_t i = 0; i < launch.sizes.size(); ++i) {
    const int64_t size = frame()(call.sizes[i]);
    if (size < 0 || size > INT_MAX) {
      fail(ErrorKind::Value, "the launch of {} has a size of {}", call.name, size);
    }
    if (size == 0 && i < 6 && !on_host) return;
    launch.sizes[i] = size;
  }
  for (const auto& [kind, dtype, shape, buffer, bits] : call.arguments) {
    if (kind != Kind::Scalar) {
      launch.arguments.push_back({std::bit_cast<uint64_t>(frame().buffers[buffer]), sizeof(void*)});
      continue;
    }
    auto value = static_cast<uint64_t>(frame()(bits));
    if (buffer >= 0) read(buffer, &value, size_of(dtype));
    launch.arguments.push_back({value, static_cast<size_t>(size_of(dtype))});
  }
  try {
    queue(call.unit).launch_custom(launch);
  } catch (const Error& error) {
    fail(error.kind(), "the kernel {}, with a grid of ({}) and a block of ({}): {}", call.name,
         fmt::join(std::span(launch.sizes).first(3), ", "),
         fmt::join(std::span(launch.sizes).subspan(3, 3), ", "), error.what());
  }
  ++launches_;
}

// The callback gets copies, so it may keep them, and may call Kiln or any other library.
void Call::call_back(const format::CustomCall& call) {
  const Device own = module_.units[call.unit].target.device;
  std::vector<Array> inputs;
  std::vector<const format::CustomCall::Argument*> outputs;
  const auto shape_of = [&](const format::CustomCall::Argument& argument) {
    return this->shape_of({.shape = argument.shape});
  };
  for (const auto& argument : call.arguments) {
    if (argument.kind == Kind::Output) {
      outputs.push_back(&argument);
      continue;
    }
    const Array& copy = inputs.emplace_back(
        Array::empty(argument.dtype, shape_of(argument), call.on_device ? own : Backend::Cpu));
    // New memory is ready in the order of Kiln's stream, which may not be the caller's.
    if (call.on_device) copy.wait();
    move_bytes(call.on_device ? call.unit : executable_.host, copy.data(), call.unit,
               frame().buffers[argument.buffer], copy.bytes());
    finish_downloads();
  }
  wait();
  check_statuses();
  const std::vector<Array> results = call.callback(inputs);
  if (results.size() != outputs.size()) {
    fail(ErrorKind::Value, "a callback must return {} arrays, but returned {}", outputs.size(),
         results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Array result = results[i].to(results[i].device() == own ? own : Backend::Cpu);
    const std::vector<int64_t> shape = shape_of(*outputs[i]);
    if (result.dtype() != outputs[i]->dtype || result.shape() != shape) {
      fail(result.shape() == shape ? ErrorKind::Type : ErrorKind::Value,
           "a callback must return {}[{}], but returned {}[{}]", name_of(outputs[i]->dtype),
           fmt::join(shape, ", "), name_of(result.dtype()), fmt::join(result.shape(), ", "));
    }
    result.wait();
    move_bytes(call.unit, frame().buffers[outputs[i]->buffer],
               result.device() == own ? call.unit : executable_.host, result.data(),
               result.bytes());
    queue(call.unit).wait();
  }
}

}  // namespace kiln::runtime
