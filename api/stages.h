// The stages of a compile, one by one, for the tools, the tests and Python.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "codegen/plan/schedule_overrides.h"
#include "ir/graph.h"
#include "ir/kernel/program.h"
#include "kiln/jit.h"
#include "passes/pipeline.h"
#include "runtime/module_format.h"

namespace kiln::api {

struct Request : CompileOptions {
  codegen::ScheduleOverrides overrides;
  // Arguments to time schedules on. The fastest is cached apart from the cost model's.
  std::optional<std::vector<Array>> tune_on;
  // For the stages that only show code: a device that is absent is taken to be a typical one.
  bool assume_devices = false;
  bool verify = false;  // Checks the graph after each pass.
  // Adds the source position of a node's origin to the message of a run-time error.
  std::function<std::string(int origin, std::string_view message)> annotate;
};

// The device that inputs without one live on.
Device home_device(const CompileOptions& options);

// Each of these runs all the stages before it, and none uses the cache.
ir::Graph to_placed_graph(const ir::Graph& graph, const Request& request,
                          const passes::Observer& observer = {});
ir::Program to_program(const ir::Graph& graph, const Request& request,
                       const passes::Observer& observer = {});
format::Module to_source(const ir::Graph& graph, const Request& request);  // Has no binaries.

struct Compiled {
  format::Module module;  // Its checks' messages name source positions.
  std::string key;        // 32 hexadecimal digits.
  bool hit = false;
};

// Looks the graph up in the cache, and on a miss compiles and stores it. With `arch`, no GPU is
// needed. runtime::instantiate, in runtime/executable.h, turns the module into a Function.
Compiled compile_module(const ir::Graph& graph, const Request& request);

Function compile_function(const ir::Graph& graph, const Request& request);

}  // namespace kiln::api
