#include "runtime/executable.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "runtime/call.h"
#include "runtime/devices.h"
#include "runtime/interrupt.h"
#include "runtime/plan.h"

namespace kiln {
namespace runtime {
namespace {

Port public_port(const format::Module& module, const format::Port& port) {
  Port result{.name = port.name,
              .dtype = port.dtype,
              .type = describe_type(port, module.symbols),
              .device = module.units[module.buffers[port.buffer].unit].target.device};
  for (const Extent extent : port.shape) {
    result.shape.push_back(extent.is_static() ? extent.factor : -1);
  }
  return result;
}

void substitute(std::string& text, std::string_view field, int64_t value) {
  for (size_t at = text.find(field); at != std::string::npos; at = text.find(field, at)) {
    text.replace(at, field.size(), std::to_string(value));
  }
}

// Moves the variant to `device`, or fails if it is not for that back end.
void retarget(format::Module& variant, Device device) {
  std::vector<Device*> matches;
  for (format::Unit& unit : variant.units) {
    if (unit.target.device.backend == device.backend) matches.push_back(&unit.target.device);
  }
  if (matches.empty() || (device.is_host() && variant.units.size() > 1)) {
    std::vector<std::string> names;
    for (const format::Unit& unit : variant.units) names.push_back(unit.target.device.name());
    fail(ErrorKind::Device, "the code is for {}, not {}", fmt::join(names, " and "), device.name());
  }
  if (matches.size() == 1) *matches.front() = device;
}

int total_suitability(const format::Module& module) {
  int total = 0;
  for (const format::Unit& unit : module.units) total += suitability(unit);
  return total;
}

}  // namespace

Executable::Executable(format::Module loaded)
    : module(std::move(loaded)), buffers(module.buffers.size()) {
  validate(module);
  total_suitability(module);
  load_code();
  study_plan();
  place_constants();
  describe_ports();
  libraries = libraries_of(module);
}

Executable::~Executable() = default;

void Executable::load_code() {
  for (const format::Unit& unit : module.units) {
    if (unit.target.device.is_host()) host = static_cast<int>(contexts.size());
    uses_cuda |= unit.target.device.backend == Backend::Cuda;
    contexts.push_back(&context_of(unit.target.device));
    const bool has_code = !unit.binary.empty() ||
                          (unit.target.device.backend == Backend::OpenCl && !unit.source.empty());
    code.push_back(has_code ? contexts.back()->load(unit) : nullptr);
  }
  if (host >= 0) return;
  host = static_cast<int>(contexts.size());
  contexts.push_back(&context_of(Backend::Cpu));
}

void Executable::load_custom(const format::CustomCall& call) {
  can_fail_late = true;
  if (call.source.empty()) {
    if (call.callback) return;
    fail(ErrorKind::File, "the module has a callback, so it runs only where its graph is compiled");
  }
  const format::Unit unit{module.units[call.unit].target, call.source, call.binary};
  suitability(unit);
  const std::shared_ptr<LoadedCode> code = contexts[call.unit]->load(unit);
  kernels[&call] = {code, code->entry(call.unit == host ? call.kHostEntry : call.name)};
}

void Executable::study_plan() {
  bool has_begun = false;
  const Overloaded study{[&](const format::Launch& launch) {
                           if (!code[launch.unit])
                             fail(ErrorKind::File, "the module has no code for a launch");
                           entries_.emplace_back(&launch, code[launch.unit]->entry(launch.entry));
                           can_fail_late |= launch.can_fail;
                           has_long_launch |= launch.can_stop;
                         },
                         [&](const format::Copy& copy) {
                           const int from = module.buffers[copy.from].unit;
                           if (from != host && module.buffers[copy.to].unit == host) {
                             buffers[copy.to].downloaded_from = contexts[from];
                           }
                         },
                         [&](const format::LibraryCall&) { has_untried_library = true; },
                         [&](const format::CustomCall& call) { load_custom(call); },
                         [&](const format::Measure&) { can_fail_late = true; },
                         [&](const format::Require&) { can_fail_late |= has_begun; },
                         [&](const format::Commit&) { can_fail_late = false; },
                         [&](const format::Loop&) { has_long_loop = true; },
                         [](const format::Branch&) {}};
  for_each_step(module.steps, [&](const format::Step& step) {
    has_begun |= !std::holds_alternative<format::Require>(step.action);
    std::visit(study, step.action);
  });
  has_long_loop |= has_long_launch;
  std::ranges::sort(entries_);

  std::vector<bool> is_late;
  const auto late = [&](Extent extent) { return !extent.is_static() && is_late[extent.symbol]; };
  for (const Symbol& symbol : module.symbols) {
    is_late.push_back(symbol.kind == Symbol::Kind::Variable || late(symbol.left) ||
                      late(symbol.right));
  }
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].is_late = late(module.buffers[i].bytes);
  for (const format::Output& output : module.outputs) {
    buffers[output.buffer].is_late |= std::ranges::any_of(output.shape, late);
  }
}

void Executable::place_constants() {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const format::Buffer& buffer = module.buffers[i];
    if (buffer.kind != format::Buffer::Kind::Constant) continue;
    Lease queue(*contexts[buffer.unit]);
    buffers[i].constant = queue->allocate(std::ssize(buffer.data));
    if (!buffer.data.empty()) {
      queue->upload(buffers[i].constant.get(), buffer.data.data(), std::ssize(buffer.data));
    }
    queue.end();
  }
}

void Executable::describe_ports() {
  for (const format::Input& input : module.inputs) {
    buffers[input.buffer].input = static_cast<int>(inputs.size());
    inputs.push_back(public_port(module, input));
    inputs.back().role = static_cast<Port::Role>(input.role);
  }
  for (int i = 0; i < std::ssize(module.outputs); ++i) {
    const format::Output& output = module.outputs[i];
    buffers[output.buffer].output = i;
    answers_at_once |= output.updates >= 0 || module.buffers[output.buffer].unit == host;
    const int input = buffers[output.buffer].input;
    updates_in_place |=
        input >= 0 && inputs[input].role == Port::Role::State && !can_fail_late && !has_long_loop;
    if (output.updates >= 0) continue;
    buffers[output.buffer].result = static_cast<int>(results.size());
    results.push_back(i);
    outputs.push_back(public_port(module, output));
  }
}

void Executable::raise(int check, int64_t value, const Frame& frame) const {
  if (check + 1 == format::Status::kStopped) throw_stopped();
  ensure(check >= 0 && check < std::ssize(module.checks), "a kernel reported an unknown check");
  std::string message = module.checks[check].message;
  substitute(message, "{value}", value);
  substitute(message, "{size}", frame(module.checks[check].size));
  throw Error(module.checks[check].kind, message);
}

Function instantiate(format::Module module) {
  return Function(std::make_shared<Executable>(std::move(module)));
}

Function instantiate_best(std::vector<format::Module> variants, Device device) {
  std::multimap<int, format::Module*, std::greater<>> ranked;
  std::vector<std::string> reasons;
  const auto note = [&](const Error& error) {
    if (error.kind() != ErrorKind::Device) throw;
    if (std::ranges::count(reasons, error.what()) == 0) reasons.emplace_back(error.what());
  };
  for (format::Module& variant : variants) {
    try {
      if (device.specified()) retarget(variant, device);
      ranked.emplace(total_suitability(variant), &variant);
    } catch (const Error& error) {
      note(error);
    }
  }
  // A driver may still refuse one, as it does PTX from a newer toolkit.
  for (const auto& [score, variant] : ranked) {
    try {
      return instantiate(std::move(*variant));
    } catch (const Error& error) {
      note(error);
    }
  }
  fail(ErrorKind::Device, "the module cannot run here:\n  {}", fmt::join(reasons, "\n  "));
}

}  // namespace runtime

const std::string& Function::name() const { return executable_->module.name; }
const std::vector<Port>& Function::inputs() const { return executable_->inputs; }
const std::vector<Port>& Function::outputs() const { return executable_->outputs; }
const std::vector<std::string>& Function::libraries() const { return executable_->libraries; }

void Function::call(std::span<Array> arguments, std::span<Array> results, void* stream) const {
  runtime::Call(*executable_, arguments, results).run(stream);
}

std::vector<Array> Function::call_and_restore(std::span<Array> arguments,
                                              std::span<Array* const> variables) const {
  // Other threads may be reading a plain argument, so only those that the call changes are moved.
  std::vector<size_t> moved;
  for (size_t i = 0; i < variables.size(); ++i) {
    const Port::Role role = i < inputs().size() ? inputs()[i].role : Port::Role::Argument;
    if (variables[i] != nullptr) {
      arguments[i] = *variables[i];
      if (role != Port::Role::Argument) moved.push_back(i);
    } else if (role == Port::Role::State) {
      fail(ErrorKind::Type, "{}: state '{}' must be given as a variable of type kiln::Array",
           name(), inputs()[i].name);
    }
  }
  for (const size_t i : moved) *variables[i] = {};
  const auto restore = [&] {
    for (const size_t i : moved) *variables[i] = std::move(arguments[i]);
  };
  try {
    std::vector<Array> results = call(arguments);
    restore();
    return results;
  } catch (...) {
    restore();
    throw;
  }
}

}  // namespace kiln
