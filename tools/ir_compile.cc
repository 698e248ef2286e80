// ir-compile: a graph file to a module in the cache, under a name, or in a .kmod file.
#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <utility>

#include "api/store.h"
#include "tools/compile_flags.h"

namespace kiln::tools {
namespace {

struct Flags : CompileFlags {
  std::string file, name, output;
  std::vector<std::string> architectures;
};

void compile(const Flags& flags) {
  if (flags.file.empty()) usage_error("give a graph file");
  if (std::error_code missing; std::filesystem::equivalent(flags.file, flags.output, missing)) {
    usage_error("-o names the graph file itself, which would be lost");
  }
  auto start = std::chrono::steady_clock::now();
  const text::Dims dims = flags.parse_dims();
  const text::Source source = text::read_source(flags.file);
  const ir::Graph graph = text::parse(source, dims);
  api::Request request = flags.request(source);

  std::vector<format::Module> variants;
  std::string report;
  for (const std::string& arch :
       flags.architectures.empty() ? std::vector<std::string>(1) : flags.architectures) {
    request.arch = arch;
    api::Compiled compiled = api::compile_module(graph, request);
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::milli> time = now - std::exchange(start, now);
    report += fmt::format("{} {} {:.1f} ms{}{}\n", compiled.key, compiled.hit ? "hit" : "miss",
                          time.count(), arch.empty() ? "" : " ", arch);
    variants.push_back(std::move(compiled.module));
  }
  if (!flags.output.empty()) api::save_variants(variants, flags.output);
  if (!flags.name.empty()) api::save_variants_named(variants, flags.name, flags.cache);
  fmt::print("{}", report);
}

}  // namespace
}  // namespace kiln::tools

int main(int argc, char** argv) {
  kiln::tools::CommandLine command_line(
      "ir-compile", "Compiles a graph file, and prints the cache key, hit or miss, and the time.");
  kiln::tools::Flags flags;
  command_line.add("FILE", flags.file, "A .kiln file");
  flags.add_to(command_line);
  command_line.add("--arch ARCH", flags.architectures,
                   "A target that need not be present: sm_90, compute_90 (PTX), aarch64, x86-64, "
                   "or x86-64-v2 to -v4. Give several for one module that holds them all");
  command_line.add("--name NAME", flags.name, "Keep the module in the cache under this name");
  command_line.add("-o,--output OUT.kmod", flags.output, "Write the module to a file");
  return command_line.run(argc, argv, [&] { kiln::tools::compile(flags); });
}
