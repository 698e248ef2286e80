#include "runtime/host_call.h"

#include <algorithm>

#include "runtime/cpu/library.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"

namespace kiln::runtime {
namespace {

using Kind = format::Buffer::Kind;

// With more to write, the call's own cost is lost in the work, and memory is better pooled.
constexpr int64_t kMostBytesWritten = int64_t{256} << 10;

bool is_straight(const format::Step& step) {
  return std::holds_alternative<format::Launch>(step.action) ||
         std::holds_alternative<format::Copy>(step.action) ||
         std::holds_alternative<format::LibraryCall>(step.action);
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
  if (executable.contexts.size() > 1 || !module.symbols.empty()) return false;
  int64_t written = 0;
  for (const format::Buffer& buffer : module.buffers) {
    if (buffer.kind == Kind::Input || buffer.kind == Kind::Constant) continue;
    if (buffer.kind != Kind::Output && buffer.kind != Kind::Temporary) return false;
    written += std::min(buffer.bytes.factor, kMostBytesWritten + 1);
  }
  const auto is_only_read = [](const Port& port) { return port.role == Port::Role::Argument; };
  const auto is_whole = [&](const format::Output& each) { return fills_its_buffer(module, each); };
  return written <= kMostBytesWritten && std::ranges::all_of(module.steps, is_straight) &&
         std::ranges::all_of(executable.inputs, is_only_read) &&
         std::ranges::all_of(module.outputs, is_whole);
}

}  // namespace

std::unique_ptr<HostCall> HostCall::make(const Function& function) {
  const Executable& executable = function.executable();
  if (!suits(executable)) return nullptr;
  auto call = std::make_unique<HostCall>();
  call->executable_ = executable.shared_from_this();
  for (size_t i = 0; i < executable.buffers.size(); ++i) {
    const format::Buffer& buffer = executable.module.buffers[i];
    void* address = executable.buffers[i].constant.get();
    if (buffer.kind == Kind::Temporary) {
      address = call->temporaries_.emplace_back(cpu::allocate_memory(buffer.bytes.factor)).get();
    }
    call->frame_.buffers.push_back(address);
  }
  for (const format::Step& step : executable.module.steps) {
    if (const auto* launch = std::get_if<format::Launch>(&step.action)) {
      call->entries_.push_back(reinterpret_cast<format::HostEntry>(executable.entries.at(launch)));
    }
  }
  return call;
}

bool HostCall::run() {
  cpu::thread_count();  // No exception can pass through generated code, and this one may throw.
  format::Status status{};
  auto entry = entries_.begin();
  int64_t launches = 0;
  for (const format::Step& step : executable_->module.steps) {
    if (const auto* copy = std::get_if<format::Copy>(&step.action)) {
      void* const to = frame_.buffers[copy->to];
      const void* const from = frame_.buffers[copy->from];
      if (to != from && copy->bytes.factor > 0) cpu::copy_memory(to, from, copy->bytes.factor);
      continue;
    }
    if (const auto* routine = std::get_if<format::LibraryCall>(&step.action)) {
      cpu::call_library(*routine, frame_);
    } else {
      (*entry++)(frame_.buffers.data(), nullptr, &status, cpu::parallel_for);
    }
    ++launches;
    if (status.check != 0) return false;
  }
  counters().launches.fetch_add(launches, std::memory_order_relaxed);
  return true;
}

}  // namespace kiln::runtime
