#include "runtime/inspect.h"

#include <fmt/ranges.h>

#include "runtime/call.h"
#include "runtime/devices.h"
#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

using namespace format;

std::string device_of(const Module& module, int unit) {
  return module.units[unit].target.device.name();
}

class PlanPrinter {
 public:
  explicit PlanPrinter(const Module& module) : module_(module) {}

  std::string print() {
    line("module {}", module_.name);
    ++depth_;
    for (const Unit& unit : module_.units) {
      line("device {}: {}", unit.target.device.name(), unit.target.architecture);
    }
    for (int i = 0; i < std::ssize(module_.symbols); ++i) print_symbol(i);
    for (int i = 0; i < std::ssize(module_.buffers); ++i) {
      constexpr std::array kKinds = {"input", "output", "constant", "temporary"};
      const Buffer& buffer = module_.buffers[i];
      line("buffer b{}: {}, {} bytes on {}{}", i, kKinds[static_cast<int>(buffer.kind)],
           text(buffer.bytes), device_of(module_, buffer.unit), buffer.mapped ? ", mapped" : "");
    }
    for (const Input& input : module_.inputs) {
      constexpr std::array kRoles = {"input", "state", "donated input"};
      line("{} {}", kRoles[static_cast<int>(input.role)], text(input));
    }
    for (const Output& output : module_.outputs) {
      line("output {}{}", text(output),
           output.updates < 0 ? "" : ", updates " + module_.inputs[output.updates].name);
    }
    block("steps", module_.steps);
    return std::move(text_);
  }

 private:
  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(pattern, std::forward<Arguments>(arguments)...) + '\n';
  }

  std::string symbol(int position) const {
    const Symbol& which = module_.symbols[position];
    return which.kind == Symbol::Kind::Dim ? which.name : fmt::format("size{}", position);
  }
  std::string text(Extent extent) const {
    if (extent.is_static()) return std::to_string(extent.factor);
    return (extent.factor == 1 ? "" : fmt::format("{}*", extent.factor)) + symbol(extent.symbol);
  }
  std::string text(const std::vector<Extent>& extents) const {
    std::string list;
    for (const Extent extent : extents) list += (list.empty() ? "" : ", ") + text(extent);
    return list;
  }
  std::string text(const format::Port& port) const {
    return fmt::format("{}: {}[{}] in b{}", port.name, kiln::name_of(port.dtype), text(port.shape),
                       port.buffer);
  }
  std::string operands(const std::vector<int>& buffers, const std::vector<int>& symbols) const {
    std::string list;
    for (const int each : buffers) list += fmt::format(", b{}", each);
    for (const int each : symbols) list += ", " + symbol(each);
    return list.erase(0, 2);
  }

  void print_symbol(int position) {
    const Symbol& which = module_.symbols[position];
    if (!which.is_derived()) return;
    constexpr std::array kNames = {"sum", "product", "quotient", "min", "max"};
    line("{} = {}({}, {})", symbol(position),
         kNames[static_cast<int>(which.kind) - static_cast<int>(Symbol::Kind::Sum)],
         text(which.left), text(which.right));
  }

  void block(const std::string& heading, const std::vector<Step>& steps) {
    line("{}:", heading);
    ++depth_;
    for (const Step& step : steps) {
      std::visit([this](const auto& action) { print(action); }, step.action);
    }
    --depth_;
  }
  void print(const Launch& launch) {
    const bool on_host = module_.units[launch.unit].target.device.is_host();
    line("launch {}({}) on {}{}, moving {} bytes{}", launch.entry,
         operands(launch.buffers, launch.symbols), device_of(module_, launch.unit),
         on_host ? ""
                 : fmt::format(", {}{} blocks of {}",
                               launch.is_cooperative ? "cooperative, up to " : "",
                               text(launch.grid), launch.block),
         text(launch.bytes_moved),
         launch.can_stop   ? ", interruptible"
         : launch.can_fail ? ", checked"
                           : "");
  }
  void print(const Copy& copy) {
    const bool is_local = module_.buffers[copy.from].unit == module_.buffers[copy.to].unit;
    line("{} b{} -> b{}, {} bytes", is_local ? "copy" : "transfer", copy.from, copy.to,
         text(copy.bytes));
  }
  void print(const LibraryCall& call) {
    line("library {}({}) on {}, {}, sizes [{}], flags {}", info(call.routine).name,
         operands(call.buffers, {}), device_of(module_, call.unit), kiln::name_of(call.dtype),
         text(call.sizes), call.flags);
  }
  void print(const CustomCall& call) {
    std::vector<int> buffers;
    for (const auto& argument : call.arguments) {
      if (argument.buffer >= 0) buffers.push_back(argument.buffer);
    }
    line("custom {}({}) on {}", call.name, operands(buffers, {}), device_of(module_, call.unit));
  }
  void print(const Measure& measure) {
    line("measure {} = b{}", symbol(measure.symbol), measure.buffer);
  }
  void print(const Commit& /*commit*/) { line("commit"); }
  void print(const Require& require) {
    line("require {} > 0 if {} > 0", text(require.size), text(require.work));
  }
  void print(const Loop& loop) {
    block(loop.condition >= 0
              ? fmt::format("while b{}", loop.condition)
              : fmt::format("for {} in range({})", loop.counter >= 0 ? symbol(loop.counter) : "_",
                            text(loop.count)),
          loop.body);
  }
  void print(const Branch& branch) {
    block(fmt::format("if b{}", branch.condition), branch.if_true);
    block("else", branch.if_false);
  }

  const Module& module_;
  std::string text_;
  size_t depth_ = 0;
};

std::string step_name(const Module& module, const Step& step) {
  return std::visit(
      Overloaded{[](const Launch& launch) { return launch.entry; },
                 [](const LibraryCall& call) { return std::string(info(call.routine).name); },
                 [](const CustomCall& call) { return call.name; },
                 [&](const Copy& copy) {
                   return fmt::format("copy {} -> {}",
                                      device_of(module, module.buffers[copy.from].unit),
                                      device_of(module, module.buffers[copy.to].unit));
                 },
                 [](const auto&) { return std::string(); }},
      step.action);
}

// A copy of an argument that a call would overwrite or take away.
Array expendable(const Array& array, const kiln::Port& input) {
  if (!array || input.role == kiln::Port::Role::Argument) return array;
  Array copy = Array::empty(array.dtype(), array.shape(), array.device());
  Lease queue(context_of(array.device()));
  transfer(*queue, copy.data(), *queue, array.data(), array.bytes());
  queue.end();
  return copy;
}

}  // namespace

std::string describe_plan(const Module& module) { return PlanPrinter(module).print(); }

std::vector<StepTime> time_steps(const Function& function, std::span<const Array> arguments,
                                 int repeats) {
  const Executable& executable = function.executable();
  Timings best;
  for (int i = 0; i < repeats; ++i) {
    std::vector<Array> copies(arguments.begin(), arguments.end());
    for (size_t k = 0; k < std::min(copies.size(), function.inputs().size()); ++k) {
      copies[k] = expendable(copies[k], function.inputs()[k]);
    }
    std::vector<Array> results(function.outputs().size());
    Timings timings;
    Call(executable, copies, results).run(nullptr, &timings);
    for (const Array& result : results) result.wait();
    for (const auto& [step, time] : timings) {
      const auto [entry, is_new] = best.emplace(step, time);
      if (time.seconds < entry->second.seconds) entry->second = time;
    }
  }
  std::vector<StepTime> times;
  for_each_step(executable.module.steps, [&](const Step& step) {
    if (!best.contains(&step)) return;
    times.push_back(best[&step]);
    times.back().name = step_name(executable.module, step);
  });
  return times;
}

}  // namespace kiln::runtime
