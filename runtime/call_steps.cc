#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "runtime/call.h"
#include "runtime/cpu/library.h"
#include "runtime/cpu/memory.h"
#include "runtime/interrupt.h"
#include "runtime/library_call.h"
#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

// Handing a while loop to the device costs about as much as waiting for this many of its trips.
constexpr int64_t kTripsBeforeHandingOver = 16;
constexpr size_t kLongestHandedBody = 256;

}  // namespace

void Call::run(const std::vector<format::Step>& steps) {
  for (const format::Step& step : steps) {
    if (timings_ != nullptr) {
      run_timed(step);
    } else {
      std::visit([this](const auto& action) { run(action); }, step.action);
    }
  }
}

void Call::run(const format::Launch& launch) {
  const bool on_host = launch.unit == executable_.host;
  if (!on_host && frame()(launch.grid) <= 0) return;
  if (on_host && workspace_->devices.size() > 1) finish_downloads();
  Workspace::OnDevice& device = workspace_->devices[launch.unit];
  if (!device.status && (on_host || launch.can_fail)) {
    device.status = device.queue->new_status(executable_.has_long_launch);
  }
  has_begun_ = true;
  ++launches_;
  device.queue->launch(*executable_.code[launch.unit], executable_.entry_of(launch), launch,
                       frame(), device.status.get());
  device.unchecked |= launch.can_fail;
  if (!on_host) {
    pacer_.add(frame()(launch.bytes_moved));
  } else if (launch.can_fail) {
    check_status(device);
  }
}

void Call::run(const format::Copy& copy) {
  const int64_t bytes = frame()(copy.bytes);
  has_begun_ = true;
  if (executable_.contexts.size() > 1) pacer_.add(bytes);
  move_bytes(unit_of(copy.to), frame().buffers[copy.to], unit_of(copy.from),
             frame().buffers[copy.from], bytes);
}

void Call::run_on_host(const format::LibraryCall& call) {
  const size_t operands = info(call.routine).operand_count();
  const auto bytes = [&](size_t i) {
    return frame()(call.sizes[0]) * element_count(call, frame(), i) * size_of(call.dtype);
  };
  Frame copies = frame();
  std::vector<Memory> memory;
  for (size_t i = 0; i < call.buffers.size(); ++i) {
    void* copy = memory.emplace_back(cpu::allocate_memory(bytes(i))).get();
    copies.buffers[call.buffers[i]] = copy;
    if (i < operands && bytes(i) > 0) read(call.buffers[i], copy, bytes(i));
  }
  cpu::call_library(call, copies);
  for (size_t i = operands; i < call.buffers.size(); ++i) {
    move_bytes(call.unit, frame().buffers[call.buffers[i]], executable_.host, memory[i].get(),
               bytes(i));
  }
}

void Call::run(const format::LibraryCall& call) {
  if (!info(call.routine).is_native(module_.units[call.unit].target.device.backend)) {
    has_begun_ = true;
    return run_on_host(call);
  }
  if (call.unit == executable_.host) {
    finish_downloads();
  } else {
    // A GPU does about ten operations in the time that it takes to move a byte.
    double operations = 1;
    for (const Extent size : call.sizes) operations *= static_cast<double>(frame()(size));
    if (is_convolution(call.routine)) operations = Windows(call, frame()).multiplications();
    pacer_.add(static_cast<int64_t>(std::min(operations / 10, 1e18)));
  }
  has_begun_ = true;
  queue(call.unit).call_library(executable_.code[call.unit].get(), call, frame());
  ++launches_;
}

void Call::run(const format::Measure& measure) {
  const auto size = read<int64_t>(measure.buffer);
  if (size < 0 || size > kMaxElements) {
    fail(ErrorKind::Value, "{}: a size computed from the data is {}, which is not from 0 to {}",
         module_.name, size, kMaxElements);
  }
  // Buffers may be replaced, so no device may still be using one.
  wait();
  frame().symbols[measure.symbol] = size;
  derive_symbols();
  reserve();
}

void Call::run(const format::Require& require) {
  if (frame()(require.size) > 0 || frame()(require.work) <= 0) return;
  check_statuses();
  executable_.raise(require.check, 0, frame());
}

void Call::run(const format::Commit& /*commit*/) { check_statuses(); }

// Flushing makes each trip's launches a run of their own, which a GPU can replay.
void Call::run(const format::Loop& loop) {
  const int64_t count = frame()(loop.count);
  flush();
  for (int64_t i = 0; loop.condition >= 0 ? read<uint8_t>(loop.condition) != 0 : i < count; ++i) {
    if (loop.counter >= 0) {
      frame().symbols[loop.counter] = i;
      derive_symbols();
    }
    if (i != kTripsBeforeHandingOver || !hand_to_device(loop)) run(loop.body);
    end_trip();
  }
}

// Gives the device the rest of a while loop, if no step of its body needs the host.
bool Call::hand_to_device(const format::Loop& loop) {
  if (loop.condition < 0 || loop.counter >= 0 || timings_ != nullptr ||
      loop.body.size() > kLongestHandedBody) {
    return false;
  }
  const int unit = unit_of(loop.condition);
  const Overloaded stays_there = {
      [&](const format::Launch& launch) { return launch.unit == unit && !launch.is_cooperative; },
      [&](const format::Copy& copy) {
        return unit_of(copy.from) == unit && unit_of(copy.to) == unit;
      },
      // The other routines allocate as they go.
      [&](const format::LibraryCall& call) {
        return call.unit == unit && call.routine == Routine::Matmul;
      },
      [](const auto&) { return false; }};
  const auto stays = [&](const format::Step& step) { return std::visit(stays_there, step.action); };
  if (module_.units[unit].target.device.backend != Backend::Cuda ||
      !std::ranges::all_of(loop.body, stays)) {
    return false;
  }
  Workspace::OnDevice& device = workspace_->devices[unit];
  if (!device.status) device.status = device.queue->new_status(true);
  device.unchecked = true;
  return device.queue->repeat(frame().buffers[loop.condition], device.status.get(),
                              [&] { run(loop.body); });
}

void Call::end_trip() {
  flush();
  check_interrupt();
  if (pacer_.is_ahead() && is_interruptible()) pacer_.catch_up([this] { wait(); });
}

void Call::run(const format::Branch& branch) {
  run(read<uint8_t>(branch.condition) != 0 ? branch.if_true : branch.if_false);
}

void Call::run_timed(const format::Step& step) {
  const auto work = [&] { std::visit([this](const auto& action) { run(action); }, step.action); };
  const auto measure = [&](int unit, int64_t bytes) {
    wait();
    const double seconds = queue(unit).time(work);
    StepTime& total = (*timings_)[&step];
    total.runs += 1;
    total.seconds += seconds;
    total.bytes_moved += bytes;
  };
  std::visit(Overloaded{[&](const format::Launch& launch) {
                          measure(launch.unit, frame()(launch.bytes_moved));
                        },
                        [&](const format::Copy& copy) {
                          const int from = unit_of(copy.from);
                          const int to = unit_of(copy.to);
                          measure(from == executable_.host ? to : from,
                                  frame()(copy.bytes) * (from == to ? 2 : 1));
                        },
                        [&](const format::LibraryCall& call) {
                          int64_t bytes = 0;
                          for (const int each : call.buffers) {
                            bytes += frame()(module_.buffers[each].bytes);
                          }
                          measure(call.unit, bytes);
                        },
                        [&](const format::CustomCall& call) { measure(call.unit, 0); },
                        [&](const auto&) { work(); }},
             step.action);
}

void Call::derive_symbols() {
  for (size_t i = 0; i < module_.symbols.size(); ++i) {
    const Symbol& symbol = module_.symbols[i];
    if (symbol.is_derived()) {
      frame().symbols[i] = apply(symbol.kind, frame()(symbol.left), frame()(symbol.right));
    }
  }
}

template <typename T>
T Call::read(int buffer) {
  T value{};
  read(buffer, &value, sizeof value);
  return value;
}

// What a kernel computes after a failed check means nothing, so it must not steer the plan.
void Call::read(int buffer, void* value, int64_t bytes) {
  Queue& source = queue(unit_of(buffer));
  finish_downloads();
  source.download(value, frame().buffers[buffer], bytes);
  source.wait();
  check_statuses();
}

void Call::move_bytes(int to_unit, void* to, int from_unit, const void* from, int64_t bytes) {
  if (from_unit == executable_.host) {
    finish_downloads();
  } else if (to_unit == executable_.host && !workspace_->devices[from_unit].downloading) {
    finish_downloads();  // Another device's may be bound for the same place.
    workspace_->devices[from_unit].downloading = true;
  }
  transfer(queue(to_unit), to, queue(from_unit), from, bytes);
}

void Call::finish_downloads() {
  for (Workspace::OnDevice& device : workspace_->devices) {
    if (!std::exchange(device.downloading, false)) continue;
    check_status(device);
    device.queue->wait();
  }
}

void Call::check_status(Workspace::OnDevice& device) {
  if (!std::exchange(device.unchecked, false)) return;
  const format::Status status = device.queue->read_status(device.status.get());
  if (status.check != 0) executable_.raise(status.check - 1, status.value, frame());
}

void Call::check_statuses() {
  for (Workspace::OnDevice& device : workspace_->devices) check_status(device);
}

void Call::flush() {
  for (const Workspace::OnDevice& device : workspace_->devices) device.queue->flush();
}

void Call::wait() {
  for (const Workspace::OnDevice& device : workspace_->devices) device.queue->wait();
}

}  // namespace kiln::runtime
