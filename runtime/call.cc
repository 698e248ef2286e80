#include "runtime/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "runtime/interrupt.h"

namespace kiln::runtime {
namespace {

using format::Buffer;
using Role = format::Input::Role;

// Larger temporaries go back to the device's pool after each call, where other functions find them.
constexpr int64_t kLargestKept = int64_t{256} << 10;
// A chain of calls that nobody reads waits for the GPU this often.
constexpr size_t kMostPending = 32;

std::string type_of(const Array& array) {
  return fmt::format("{}[{}]", name_of(array.dtype()), fmt::join(array.shape(), ", "));
}

std::string names_of(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
  return names;
}

uintptr_t address_of(const Array& array) { return reinterpret_cast<uintptr_t>(array.data()); }

bool is_on_host(const Array& array) { return array.device().is_host(); }

bool is_aligned(const Array& array) {
  if (array.device().backend == Backend::OpenCl) return true;
  return (address_of(array) & (array.device().is_host() ? size_of(array.dtype()) - 1 : 15)) == 0;
}

bool overlap(const Array& a, const Array& b) {
  if (a.device() != b.device()) return false;
  if (a.device().backend == Backend::OpenCl) return a.data() == b.data();
  return address_of(a) < address_of(b) + b.bytes() && address_of(b) < address_of(a) + a.bytes();
}

}  // namespace

void Call::run(void* stream, Timings* timings) {
  timings_ = timings;
  check_cancellation();
  take_workspace();
  check_arguments();
  try {
    execute(stream);
  } catch (const Error& error) {
    give_up(error.kind() == ErrorKind::OutOfMemory);
    throw;
  } catch (...) {
    for (Context* context : executable_.contexts) context->stop_loops();
    give_up(false);
    throw;
  }
  executable_.workspaces.put_back(std::move(workspace_));
  counters().launches.fetch_add(launches_, std::memory_order_relaxed);
  if (executable_.has_untried_library) executable_.has_untried_library = false;
}

Frame& Call::bind_once() {
  take_workspace();
  derive_symbols();
  begin(nullptr);
  for (int i = 0; i < std::ssize(module_.buffers); ++i) {
    const Buffer& buffer = module_.buffers[i];
    if (buffer.kind == Buffer::Kind::Temporary) allocate(i, frame()(buffer.bytes));
  }
  return frame();
}

void Call::run_bound() {
  launches_ = 0;
  try {
    run(module_.steps);
  } catch (...) {
    for (Workspace::OnDevice& device : workspace_->devices) device.status = nullptr;
    throw;
  }
  counters().launches.fetch_add(launches_, std::memory_order_relaxed);
}

void Call::take_workspace() {
  workspace_ = executable_.workspaces.take();
  if (workspace_) return;
  workspace_ = std::make_unique<Workspace>();
  workspace_->blocks.resize(module_.buffers.size());
  workspace_->devices.resize(executable_.contexts.size());
  frame().symbols.resize(module_.symbols.size());
  for (const auto& facts : executable_.buffers) frame().buffers.push_back(facts.constant.get());
}

void Call::execute(void* stream) {
  std::optional<Uninterruptible> shield;
  if (executable_.updates_in_place) shield.emplace();
  begin(stream);
  for (size_t i = 0; i < arguments_.size(); ++i) bind_argument(i);
  for (size_t i = 0; i < results_.size(); ++i) bind_result(i);
  reserve();
  run(module_.steps);
  deliver();
  hand_over();
}

void Call::give_up(bool is_out_of_memory) noexcept {
  std::vector<Array*> spoiled;
  for (size_t i = 0; i < arguments_.size() && has_begun_; ++i) {
    const format::Input& input = module_.inputs[i];
    if (input.role == Role::Donated && executable_.buffers[input.buffer].output >= 0 &&
        frame().buffers[input.buffer] == arguments_[i].data()) {
      spoiled.push_back(&arguments_[i]);
    }
  }
  workspace_.reset();
  for (Array* argument : spoiled) *argument = {};
  // What the call did get may be most of the device, which other libraries need too.
  if (!is_out_of_memory) return;
  for (Context* context : executable_.contexts)
    put_off_interrupts([&] { context->release_unused(); });
}

void Call::check_arguments() {
  if (arguments_.size() != module_.inputs.size()) {
    fail(ErrorKind::Type, "{} takes {} arguments ({}), but got {}", module_.name,
         module_.inputs.size(), names_of(executable_.inputs), arguments_.size());
  }
  if (results_.size() != executable_.results.size()) {
    fail(ErrorKind::Type, "{} gives {} results ({}), but there is room for {}", module_.name,
         executable_.results.size(), names_of(executable_.outputs), results_.size());
  }
  std::ranges::fill(frame().symbols, -1);
  for (size_t i = 0; i < arguments_.size(); ++i) check_argument(i);
  for (int64_t& value : frame().symbols) value = std::max<int64_t>(value, 0);
  derive_symbols();
  for (const Array& result : results_) has_views_ |= result.is_view_;
  answers_at_once_ = executable_.answers_at_once || std::ranges::any_of(results_, is_on_host);
  // The owner of a view waits for the device before it reuses the memory, where an interrupt could
  // not be raised.
  const auto is_device_view = [](const Array& array) {
    return array.is_view_ && !is_on_host(array);
  };
  answers_at_once_ |=
      executable_.has_long_launch && (std::ranges::any_of(arguments_, is_device_view) ||
                                      std::ranges::any_of(results_, is_device_view));
  if (answers_at_once_ || pending_.checks.size() >= kMostPending) {
    pending_.answer();
    pending_.checks.clear();
  }
}

void Call::check_argument(size_t position) {
  const Array& argument = arguments_[position];
  const format::Input& input = module_.inputs[position];
  const Port& port = executable_.inputs[position];
  const auto refuse = [&](ErrorKind kind, std::string_view reason = "") {
    fail(kind, "{}: '{}' must be {}, but is {}{}", module_.name, port.name, port.type,
         argument ? type_of(argument) : "a null array", reason);
  };
  if (!argument || argument.dtype() != input.dtype) refuse(ErrorKind::Type);
  if (argument.shape().size() != input.shape.size()) refuse(ErrorKind::Value);
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    const Extent extent = input.shape[axis];
    const int64_t size = argument.shape()[axis];
    if (extent.is_static() ? size != extent.factor : size % extent.factor != 0) {
      refuse(ErrorKind::Value);
    }
    if (extent.is_static()) continue;
    int64_t& dim = frame().symbols[extent.symbol];
    if (dim >= 0 && dim != size / extent.factor) {
      refuse(ErrorKind::Value,
             fmt::format(", while {} is already {}", module_.symbols[extent.symbol].name, dim));
    }
    dim = size / extent.factor;
  }
  if (argument.device() != port.device && !argument.device().is_host()) {
    fail(ErrorKind::Value, "{}: '{}' must be on {}, but is on {}; move it there first",
         module_.name, port.name, port.device.name(), argument.device().name());
  }
  has_views_ |= argument.is_view_;
  if (argument.pending_) pending_.merge(*argument.pending_);
}

void Call::check_result(size_t position) const {
  const Array& result = results_[position];
  const Port& port = executable_.outputs[position];
  const format::Output& output = module_.outputs[executable_.results[position]];
  if (result.is_read_only_) {
    fail(ErrorKind::Value, "{}: the array for result '{}' is read-only", module_.name, port.name);
  }
  if (result.dtype() == port.dtype && (result.device() == port.device || is_on_host(result)) &&
      std::ranges::equal(result.shape(), output.shape, {}, {}, std::cref(frame()))) {
    return;
  }
  fail(result.dtype() == port.dtype ? ErrorKind::Value : ErrorKind::Type,
       "{}: the array for result '{}' must be {}[{}] on {}, but is {} on {}", module_.name,
       port.name, name_of(port.dtype), fmt::join(shape_of(output), ", "), port.device.name(),
       type_of(result), result.device().name());
}

void Call::begin(void* stream) {
  // Each GPU has a default stream of its own; any other belongs to one of them.
  if (stream != nullptr && stream != default_cuda_stream() &&
      std::ranges::count(module_.units, Backend::Cuda,
                         [](const auto& unit) { return unit.target.device.backend; }) > 1) {
    fail(ErrorKind::Value, "{} runs on several GPUs, so it cannot take a stream", module_.name);
  }
  for (size_t i = 0; i < executable_.contexts.size(); ++i) {
    workspace_->devices[i].queue.begin(*executable_.contexts[i], stream);
  }
}

bool Call::overlaps_another(const Array& array, const Array* except) const {
  const auto clashes = [&](const Array& other) {
    return &other != &array && &other != except && overlap(array, other);
  };
  return std::ranges::any_of(arguments_, clashes) || std::ranges::any_of(results_, clashes);
}

// Whether the output that is computed in this argument's buffer may have the argument's memory.
bool Call::may_overwrite(size_t position) const {
  const Array& argument = arguments_[position];
  const format::Input& input = module_.inputs[position];
  const Executable::BufferFacts& facts = executable_.buffers[input.buffer];
  if (argument.is_read_only_) return false;
  if (input.role == Role::State) {
    if (!executable_.updates_in_place || executable_.has_untried_library) return false;
    if (argument.is_view_ && module_.outputs[facts.output].updates != static_cast<int>(position)) {
      return false;
    }
  }
  // A state that is a view is updated where it lies, whoever else sees it.
  const bool must_be_alone = !argument.is_view_ || input.role != Role::State;
  if (must_be_alone && argument.memory_.use_count() > 1) return false;
  const bool is_own_result = facts.result >= 0 && results_[facts.result].data() == argument.data();
  return !has_views_ ||
         !overlaps_another(argument, is_own_result ? &results_[facts.result] : nullptr);
}

void Call::bind_argument(size_t position) {
  const Array& argument = arguments_[position];
  const int buffer = module_.inputs[position].buffer;
  const bool is_written = executable_.buffers[buffer].output >= 0;
  const bool is_there = argument.device() == executable_.inputs[position].device;
  if (is_there && is_aligned(argument) && (!is_written || may_overwrite(position))) {
    frame().buffers[buffer] = argument.data();
    return;
  }
  allocate(buffer, std::max(argument.bytes(), frame()(module_.buffers[buffer].bytes)));
  move_bytes(unit_of(buffer), frame().buffers[buffer],
             is_there ? unit_of(buffer) : executable_.host, argument.data(), argument.bytes());
}

// The plan writes straight into the caller's array if nothing else in the call can see that.
void Call::bind_result(size_t position) {
  const Array& result = results_[position];
  const int buffer = module_.outputs[executable_.results[position]].buffer;
  if (!result || executable_.buffers[buffer].is_late) return;
  check_result(position);
  if (module_.buffers[buffer].kind == Buffer::Kind::Output &&
      result.device() == executable_.outputs[position].device && is_aligned(result) &&
      frame()(module_.buffers[buffer].bytes) <= result.bytes() &&
      !overlaps_another(result, nullptr)) {
    frame().buffers[buffer] = result.data();
    workspace_->blocks[buffer].capacity = result.bytes();
  }
}

void Call::allocate(int buffer, int64_t bytes) {
  if (bytes > kMaxElements * 8) {
    fail(ErrorKind::OutOfMemory, "{} needs a buffer of {} bytes", module_.name, bytes);
  }
  const Executable::BufferFacts& facts = executable_.buffers[buffer];
  Workspace::Block& block = workspace_->blocks[buffer];
  Queue& owner = queue(unit_of(buffer));
  block = {.capacity = bytes};
  void* address = module_.buffers[buffer].mapped && facts.output < 0 ? owner.map(bytes) : nullptr;
  if (address == nullptr) {
    block.memory = facts.downloaded_from != nullptr
                       ? facts.downloaded_from->allocate_for_download(bytes)
                       : owner.allocate(bytes);
    address = block.memory.get();
  }
  frame().buffers[buffer] = address;
}

// Gives each output and temporary room for the sizes known so far.
void Call::reserve() {
  for (int i = 0; i < std::ssize(module_.buffers); ++i) {
    const Buffer& buffer = module_.buffers[i];
    if (buffer.kind != Buffer::Kind::Output && buffer.kind != Buffer::Kind::Temporary) continue;
    const int64_t bytes = std::max<int64_t>(frame()(buffer.bytes), 0);
    if (bytes > workspace_->blocks[i].capacity) allocate(i, bytes);
  }
}

std::vector<int64_t> Call::shape_of(const format::Port& port) const {
  std::vector<int64_t> shape(port.shape.size());
  std::ranges::transform(port.shape, shape.begin(), std::cref(frame()));
  return shape;
}

void Call::copy_out(int buffer, const Array& to) {
  move_bytes(is_on_host(to) ? executable_.host : unit_of(buffer), to.data(), unit_of(buffer),
             frame().buffers[buffer], to.bytes());
}

// All that can still fail comes first. Only then is the caller's own state written.
void Call::deliver() {
  finish_downloads();
  if (answers_at_once_) check_statuses();
  for (size_t i = 0; i < results_.size(); ++i) {
    const int buffer = module_.outputs[executable_.results[i]].buffer;
    if (!results_[i]) continue;
    if (executable_.buffers[buffer].is_late) check_result(i);
    copy_out(buffer, results_[i]);
  }
  flush();
  std::optional<Uninterruptible> shield;
  for (const format::Output& output : module_.outputs) {
    if (output.updates < 0 || !is_updated_view(output)) continue;
    if (!shield) shield.emplace();
    copy_out(output.buffer, arguments_[output.updates]);
  }
  finish_downloads();
  for (Workspace::OnDevice& device : workspace_->devices) {
    if (std::exchange(device.unchecked, false)) {
      pending_.checks.emplace_back(new Unanswered{executable_.shared_from_this(),
                                                  &device.queue->context(),
                                                  std::move(device.status),
                                                  {.symbols = frame().symbols}});
    }
    device.queue.end();
  }
}

bool Call::is_updated_view(const format::Output& update) const {
  const Array& state = arguments_[update.updates];
  const Device device = module_.units[unit_of(update.buffer)].target.device;
  return state.is_view_ && !state.is_read_only_ && state.dtype() == update.dtype &&
         (is_on_host(state) || state.device() == device) &&
         std::ranges::equal(state.shape(), update.shape, {}, {}, std::cref(frame()));
}

Array Call::take(const format::Output& output) {
  Array array(output.dtype, shape_of(output), module_.units[unit_of(output.buffer)].target.device);
  array.memory_ = std::move(workspace_->blocks[output.buffer].memory);
  if (array.memory_.get() == nullptr) {
    const Array& overwritten = arguments_[executable_.buffers[output.buffer].input];
    array.memory_ = overwritten.memory_;
    array.is_view_ = overwritten.is_view_;
    // A view with no owner has no count either, and copies of the result must be counted.
    if (array.memory_.use_count() == 0) array.memory_ = {overwritten.data(), [](void*) {}};
  }
  return array;
}

void Call::hand_over() {
  const auto pending =
      pending_.checks.empty() ? nullptr : std::make_shared<Pending>(std::move(pending_));
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!results_[i]) results_[i] = take(module_.outputs[executable_.results[i]]);
    results_[i].pending_ = pending;
  }
  // One state's next value may lie in another's memory, so all are taken before any is replaced.
  std::vector<std::pair<int, Array>> updates;
  for (const format::Output& output : module_.outputs) {
    if (output.updates >= 0 && !is_updated_view(output)) {
      updates.emplace_back(output.updates, take(output));
    }
  }
  for (auto& [position, value] : updates) arguments_[position] = std::move(value);
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (module_.inputs[i].role == Role::Donated) arguments_[i] = {};
  }
  for (size_t i = 0; i < module_.buffers.size(); ++i) {
    Workspace::Block& block = workspace_->blocks[i];
    const bool is_kept = module_.buffers[i].kind == Buffer::Kind::Temporary && block.memory &&
                         block.capacity <= kLargestKept;
    if (!is_kept && block.capacity >= 0) block = {};
  }
}

}  // namespace kiln::runtime
