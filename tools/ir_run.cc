// ir-run: calls a graph file or a module once, on arrays from the command line.
#include <fmt/base.h>

#include "runtime/executable.h"
#include "runtime/inspect.h"
#include "tools/arrays.h"
#include "tools/compile_flags.h"

namespace kiln::tools {
namespace {

struct Flags : CompileFlags {
  ArrayFlags arrays;
  std::string file, name;
  bool dynamic = false, tune = false, time = false, list_devices = false;
};

void print_devices() {
  for (const DeviceInfo& info : list_devices()) {
    const std::string name = info.device.name();
    fmt::println("{:<12}{}{}", info.available ? name : name.substr(0, name.find(':')),
                 info.available ? "" : "missing: ", info.description);
  }
}

void print_times(const Function& function, std::vector<Array> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = arguments[i].to(function.inputs()[i].device);
  }
  std::vector<runtime::StepTime> steps = runtime::time_steps(function, arguments);
  runtime::StepTime total{.name = "total"};
  for (const runtime::StepTime& step : steps) {
    total.runs += step.runs;
    total.seconds += step.seconds;
    total.bytes_moved += step.bytes_moved;
  }
  steps.push_back(total);
  fmt::println("{:<28}{:>8}{:>14}{:>16}{:>10}", "step", "runs", "microseconds", "bytes", "GB/s");
  for (const runtime::StepTime& step : steps) {
    const double rate = step.seconds > 0 ? static_cast<double>(step.bytes_moved) / step.seconds : 0;
    fmt::println("{:<28}{:>8}{:>14.1f}{:>16}{:>10.1f}", step.name, step.runs, step.seconds * 1e6,
                 step.bytes_moved, rate / 1e9);
  }
}

Function prepare(const Flags& flags, std::vector<Array>& arguments) {
  text::Dims dims = flags.parse_dims();
  if (flags.name.empty() && !flags.file.ends_with(".kmod")) {
    const text::Source source = text::read_source(flags.file);
    arguments = flags.arrays.read_arguments(text::parse_inputs(source), dims);
    const ir::Graph graph = text::parse(source, flags.dynamic ? flags.parse_dims() : dims);
    api::Request request = flags.request(source);
    if (flags.tune) request.tune_on = arguments;
    // The host would run all its kernels as one step.
    request.overrides.no_merging = flags.time && api::home_device(request).is_host();
    return api::compile_function(graph, request);
  }
  if (flags.relaxed || flags.no_optimize || flags.dynamic || flags.tune) {
    usage_error(
        "--relaxed, --no-optimize, --dynamic and --tune go with a graph file, not a module");
  }
  const LoadOptions options{flags.parse_device(), flags.cache};
  Function function =
      flags.name.empty() ? load(flags.file, options) : load_named(flags.name, options);
  const format::Module& module = function.executable().module;
  arguments = flags.arrays.read_arguments(module.inputs, module.symbols, dims);
  return function;
}

void run(const Flags& flags) {
  if (flags.list_devices) return print_devices();
  if (flags.file.empty() == flags.name.empty()) usage_error("give either a file or --name");
  std::vector<Array> arguments;
  const Function function = prepare(flags, arguments);
  const std::vector<Array> untouched = flags.time ? arguments : std::vector<Array>();

  std::vector<std::pair<std::string, Array>> results;
  for (Array& result : function.call(arguments)) {
    results.emplace_back(function.outputs()[results.size()].name, std::move(result));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Port& input = function.inputs()[i];
    if (input.role == Port::Role::State)
      results.emplace_back(next_value_name(input.name), arguments[i]);
  }
  flags.arrays.deliver(results);
  if (flags.time) print_times(function, untouched);
}

}  // namespace
}  // namespace kiln::tools

int main(int argc, char** argv) {
  kiln::tools::CommandLine command_line("ir-run", "Runs a graph file or a compiled module.");
  kiln::tools::Flags flags;
  command_line.add("FILE", flags.file, "A .kiln or .kmod file");
  command_line.add("--name NAME", flags.name, "Run the module of this name in the cache");
  flags.arrays.add_to(command_line);
  flags.add_to(command_line);
  command_line.add("--dynamic", flags.dynamic, "Compile for any value of the dims with no --dim");
  command_line.add("--tune", flags.tune,
                   "Time several schedules on these arrays, and cache the fastest");
  command_line.add("--time", flags.time, "Show the time, bytes and bandwidth of each kernel");
  command_line.add("--list-devices", flags.list_devices,
                   "Show each device, and why a back end is missing");
  return command_line.run(argc, argv, [&] { kiln::tools::run(flags); });
}
