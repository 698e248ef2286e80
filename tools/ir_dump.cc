// ir-dump: what a graph file becomes at each stage of a compile.
#include <fmt/base.h>

#include "ir/text/printer.h"
#include "passes/pipeline.h"
#include "runtime/inspect.h"
#include "tools/compile_flags.h"

namespace kiln::tools {
namespace {

constexpr const char* kParse = "parse";
constexpr const char* kAll = "all";

struct Flags : CompileFlags {
  std::string file, after, arch;
  std::string emit = "ir";
};

void dump_graph(const ir::Graph& graph, const Flags& flags, const api::Request& request) {
  const auto print = flags.emit == "ir"     ? text::to_text
                     : flags.emit == "tree" ? text::to_tree
                                            : text::to_dot;
  const std::string wanted(flags.after.empty() ? passes::pass_names().back() : flags.after);
  const passes::Observer observer = [&](std::string_view pass, const ir::Graph& current) {
    if (wanted == kAll) fmt::println("{} after {}", flags.emit == "dot" ? "//" : "#", pass);
    if (wanted == kAll || wanted == pass) fmt::print("{}", print(current));
  };
  observer(kParse, graph);
  if (wanted == kParse) return;
  const passes::Options options{api::home_device(request), request.optimize, request.relaxed, true};
  passes::run_pipeline(graph, options, observer);
}

void dump(const Flags& flags) {
  if (flags.file.empty()) usage_error("give a graph file");
  const bool shows_graph = flags.emit == "ir" || flags.emit == "tree" || flags.emit == "dot";
  if (!shows_graph && !flags.after.empty()) usage_error("--after goes with --emit ir, tree or dot");
  const text::Dims dims = flags.parse_dims();
  const text::Source source = read_source(flags.file);
  const ir::Graph graph = text::parse(source, dims);
  api::Request request = flags.request(source);
  request.arch = flags.arch;
  request.assume_devices = true;

  if (shows_graph) {
    dump_graph(graph, flags, request);
  } else if (flags.emit == "kernels") {
    fmt::print("{}", ir::to_string(api::to_program(graph, request)));
  } else if (flags.emit == "plan") {
    fmt::print("{}", runtime::describe_plan(api::to_source(graph, request)));
  } else {
    const format::Module module = api::to_source(graph, request);
    for (const format::Unit& unit : module.units) {
      if (!unit.source.empty()) fmt::print("// {}\n{}", unit.target.device.name(), unit.source);
    }
  }
}

}  // namespace
}  // namespace kiln::tools

int main(int argc, char** argv) {
  using namespace kiln::tools;
  std::vector<std::string> stages = {kParse};
  for (const std::string_view pass : kiln::passes::pass_names()) stages.emplace_back(pass);
  stages.emplace_back(kAll);

  CommandLine command_line("ir-dump",
                           "Shows a graph file at any stage. No device need be present.");
  Flags flags;
  command_line.add("FILE", flags.file, "A .kiln file");
  flags.add_to(command_line);
  command_line.add("--after PASS", flags.after,
                   "Show the graph at this point (default: the last pass)", stages);
  command_line.add("--emit FORM", flags.emit, "What to show (default: ir)",
                   {"ir", "tree", "dot", "kernels", "source", "plan"});
  command_line.add("--arch ARCH", flags.arch, "The target, such as sm_90 or x86-64-v3");
  return command_line.run(argc, argv, [&] { dump(flags); });
}
