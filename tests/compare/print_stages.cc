// What the compiler makes of graphs at each stage, for fixed targets and under every variation.
//
//   print_stages GRAPH...                         A digest of each stage of each, one a line.
//   print_stages --show GRAPH TARGET VARIATION STAGE
//
// A GRAPH is a file, or the seed of a random one.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/digest.h"
#include "codegen/generate.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "passes/kernel/to_kernels.h"
#include "runtime/inspect.h"
#include "tests/numeric/harness.h"

namespace kiln::numeric {
namespace {

using Stages = std::vector<std::pair<std::string, std::string>>;

std::map<std::string, Target> fixed_targets() {
  const auto cpu = [](const char* name, bool has_fma, int vector_bytes) {
    return Target{Backend::Cpu, name, has_fma, vector_bytes};
  };
  const auto opencl = [](bool has_f64) {
    return Target{.device = Backend::OpenCl,
                  .architecture = "OpenCL 1.2",
                  .multiprocessors = 32,
                  .max_block = 256,
                  .shared_bytes = 32 * 1024,
                  .max_parameters = 128,
                  .has_f64 = has_f64};
  };
  return {{"x86-64-v2", cpu("x86-64-v2", false, 16)},
          {"x86-64-v3", cpu("x86-64-v3", true, 32)},
          {"x86-64-v4", cpu("x86-64-v4", true, 64)},
          {"aarch64", cpu("aarch64", true, 16)},
          {"sm_90", {.device = Backend::Cuda, .architecture = "sm_90", .multiprocessors = 132}},
          {"opencl", opencl(true)},
          {"opencl-no-f64", opencl(false)}};
}

// A graph may name other devices than its home.
std::vector<Target> targets_of(const ir::Graph& placed, const Target& home) {
  const std::map<Backend, std::string> usual = {
      {Backend::Cpu, "x86-64-v3"}, {Backend::Cuda, "sm_90"}, {Backend::OpenCl, "opencl"}};
  std::map<Device, Target> used;
  const std::vector<bool> live = placed.live();
  for (ir::NodeId id = 0; id < placed.size(); ++id) {
    const Device device = placed[id].device;
    if (!live[id] || !device.specified() || used.contains(device)) continue;
    const bool is_home = device.backend == home.device.backend;
    used[device] = is_home ? home : fixed_targets().at(usual.at(device.backend));
    used[device].device = device;
  }
  std::vector<Target> targets;
  targets.reserve(used.size());
  for (const auto& [device, target] : used) targets.push_back(target);
  return targets;
}

// A refusal is a result too.
Stages stages_of(const ir::Graph& graph, const Target& home, const api::Request& request) {
  Stages stages;
  try {
    const ir::Graph placed = api::to_placed_graph(graph, request);
    stages.emplace_back("ir", text::to_text(placed));
    ir::Program program = passes::to_kernels(placed, targets_of(placed, home), request.optimize);
    stages.emplace_back("kernels", ir::to_string(program));
    const format::Module module = codegen::generate(std::move(program), request.overrides);
    stages.emplace_back("source", "");
    for (const format::Unit& unit : module.units) stages.back().second += unit.source;
    stages.emplace_back("plan", runtime::describe_plan(module));
  } catch (const Error& error) {
    stages.emplace_back("error", error.what());
  }
  return stages;
}

ir::Graph graph_of(const std::string& name) {
  const bool is_seed = name.find_first_not_of("0123456789") == std::string::npos;
  return is_seed ? reference::random_case(std::stoull(name)).graph
                 : text::parse(text::read_source(name));
}

void print_digests(const std::string& name) {
  const ir::Graph graph = graph_of(name);
  for (const auto& [target_name, target] : fixed_targets()) {
    for (const Variation& variation : variations_for(target.device)) {
      for (const auto& [stage, contents] : stages_of(graph, target, variation.request)) {
        fmt::println("{}\t{}\t{}\t{}\t{}", name, target_name, variation.name, stage,
                     digest(contents));
      }
    }
  }
}

void show(const std::string& name, const Target& target, const std::string& variation_name,
          const std::string& wanted) {
  for (const Variation& variation : variations_for(target.device)) {
    if (variation.name != variation_name) continue;
    for (const auto& [stage, contents] : stages_of(graph_of(name), target, variation.request)) {
      if (stage == wanted || stage == "error") fmt::println("{}", contents);
    }
  }
}

}  // namespace
}  // namespace kiln::numeric

int main(int argc, char** argv) try {
  using namespace kiln::numeric;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 5 && arguments[0] == "--show") {
    show(arguments[1], fixed_targets().at(arguments[2]), arguments[3], arguments[4]);
  } else {
    std::ranges::for_each(arguments, print_digests);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
