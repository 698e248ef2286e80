// Building a graph and compiling it, through the cache:
//
//   const kiln::Graph graph;
//   const kiln::Value x = graph.input("x", kiln::DType::F64, {graph.dim("n")});
//   graph.output("total", sum(x * x));
//   const kiln::Function f = kiln::compile(graph, {.device = "cuda"});
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "kiln/custom.h"
#include "kiln/graph.h"
#include "kiln/load.h"
#include "kiln/math.h"
#include "kiln/ops.h"

namespace kiln {

struct CompileOptions {
  // Where inputs with no device of their own live. If unspecified, the device that `arch` is for,
  // or else default_device().
  Device device;
  // What to compile for in place of this machine's processor or GPU: "x86-64", "x86-64-v2" to
  // "x86-64-v4", "aarch64", "sm_90", or "compute_90" for PTX. A graph on both takes
  // "x86-64-v3,sm_90".
  std::string arch;
  std::map<std::string, int64_t> dims;  // Values for named sizes. The others stay dynamic.
  bool relaxed = false;                 // Allows fused multiply-adds and hoisted reciprocals.
  bool optimize = true;                 // Runs the optional passes, and fuses.
  std::string cache;                    // Written as KILN_CACHE is. If empty, that or the default.
};

// From a builder's graph, a graph file, or the text of one.
Function compile(const Graph& graph, const CompileOptions& options = {});
Function compile_file(const std::string& path, const CompileOptions& options = {});
Function compile_text(std::string_view text, const CompileOptions& options = {});

}  // namespace kiln
