// ir-dump: what a graph file becomes at each stage of a compile.
#include <fmt/base.h>

#include "api/dump.h"
#include "tools/compile_flags.h"

namespace kiln::tools {
namespace {

struct Flags : CompileFlags {
  std::string file, arch;
  api::Dump what{.unchanged = "parse"};
};

void dump(const Flags& flags) {
  if (flags.file.empty()) usage_error("give a graph file");
  if (!api::shows_graph(flags.what.form) && !flags.what.after.empty()) {
    usage_error("--after goes with --emit ir, tree or dot");
  }
  const text::Dims dims = flags.parse_dims();
  const text::Source source = text::read_source(flags.file);
  api::Request request = flags.request(source);
  request.arch = flags.arch;
  api::dump(text::parse(source, dims), request, flags.what,
            [](std::string_view text) { fmt::print("{}", text); });
}

}  // namespace
}  // namespace kiln::tools

int main(int argc, char** argv) {
  using namespace kiln::tools;
  using kiln::api::kDumpForms;
  CommandLine command_line("ir-dump",
                           "Shows a graph file at any stage. No device need be present.");
  Flags flags;
  command_line.add("FILE", flags.file, "A .kiln file");
  flags.add_to(command_line);
  command_line.add("--after PASS", flags.what.after,
                   "Show the graph at this point (default: the last pass)",
                   kiln::api::dump_points(flags.what.unchanged));
  command_line.add("--emit FORM", flags.what.form, "What to show (default: ir)",
                   {kDumpForms.begin(), kDumpForms.end()});
  command_line.add("--arch ARCH", flags.arch, "The target, such as sm_90 or x86-64-v3");
  return command_line.run(argc, argv, [&] { dump(flags); });
}
