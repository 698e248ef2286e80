#include "runtime/host_call.h"

#include <algorithm>

#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

using Kind = format::Buffer::Kind;

// With more to write, the call's own cost is lost in the work, and memory is better pooled.
constexpr int64_t kMostBytesWritten = int64_t{256} << 10;

// A run that fails is repeated, so it must have no effects but on its results.
bool is_repeatable(const format::Module& module) {
  bool holds = true;
  for_each_step(module.steps, [&](const format::Step& step) {
    holds &= !std::holds_alternative<format::Measure>(step.action) &&
             !std::holds_alternative<format::CustomCall>(step.action);
  });
  return holds;
}

// The plan may use an output's buffer for a larger value first.
bool fills_its_buffer(const format::Module& module, const format::Output& output) {
  int64_t bytes = size_of(output.dtype);
  for (const Extent extent : output.shape) bytes *= extent.factor;
  const format::Buffer& buffer = module.buffers[output.buffer];
  return output.updates < 0 && buffer.kind == Kind::Output && buffer.bytes.factor <= bytes;
}

bool suits(const Executable& executable) {
  const format::Module& module = executable.module;
  // With no dim and no Measure, each symbol is a loop's counter or is derived from numbers.
  if (executable.contexts.size() > 1 || !is_repeatable(module) ||
      std::ranges::count(module.symbols, Symbol::Kind::Dim, &Symbol::kind) > 0) {
    return false;
  }
  int64_t written = 0;
  for (const format::Buffer& buffer : module.buffers) {
    if (buffer.kind == Kind::Input || buffer.kind == Kind::Constant) continue;
    if (!buffer.bytes.is_static()) return false;
    written += std::min(buffer.bytes.factor, kMostBytesWritten + 1);
  }
  const auto is_only_read = [](const Port& port) { return port.role == Port::Role::Argument; };
  const auto is_whole = [&](const format::Output& each) { return fills_its_buffer(module, each); };
  return written <= kMostBytesWritten && std::ranges::all_of(executable.inputs, is_only_read) &&
         std::ranges::all_of(module.outputs, is_whole);
}

}  // namespace

std::unique_ptr<HostCall> HostCall::make(const Function& function) {
  const Executable& executable = function.executable();
  return suits(executable) ? std::make_unique<HostCall>(executable) : nullptr;
}

HostCall::HostCall(const Executable& executable)
    : executable_(executable.shared_from_this()),
      call_(executable, {}, {}),
      frame_(call_.bind_once()) {}

bool HostCall::run() {
  try {
    call_.run_bound();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace kiln::runtime
