#include "api/stages.h"

#include <fmt/format.h>

#include <set>
#include <sstream>

#include "api/build_id.h"
#include "api/store.h"
#include "api/tuner.h"
#include "base/fail.h"
#include "base/log.h"
#include "cache/cache.h"
#include "codegen/generate.h"
#include "ir/custom.h"
#include "ir/hash.h"
#include "ir/specialize.h"
#include "passes/kernel/to_kernels.h"
#include "runtime/compile/compile.h"
#include "runtime/cuda/cuda.h"
#include "runtime/devices.h"
#include "runtime/executable.h"
#include "runtime/interrupt.h"
#include "runtime/plan.h"
#include "runtime/serialize.h"

namespace kiln::api {
namespace {

std::vector<std::string> architectures(const CompileOptions& options) {
  std::vector<std::string> names;
  std::istringstream list(options.arch);
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

Target target_of(Device device, const Request& request) {
  for (const std::string& name : architectures(request)) {
    if (runtime::backend_of(name) == device.backend) return runtime::target_for(device, name);
  }
  return request.assume_devices ? runtime::assumed_target(device) : runtime::target_for(device);
}

// Those that the live nodes name. A body has no devices of its own.
std::set<Device> devices_of(const ir::Graph& graph) {
  std::set<Device> devices;
  const std::vector<bool> live = graph.live();
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].device.specified()) devices.insert(graph[id].device);
  }
  return devices;
}

void check_architectures(const std::set<Device>& devices, const Request& request) {
  std::set<Backend> unclaimed = {home_device(request).backend};
  for (const Device device : devices) unclaimed.insert(device.backend);
  for (const std::string& name : architectures(request)) {
    if (unclaimed.erase(runtime::backend_of(name)) == 0) {
      fail(ErrorKind::Value, "the architecture {} is for no device of this graph, compiled for {}",
           name, home_device(request).name());
    }
  }
}

// Naming each field makes a new one a compile error here, so none can be left out of the key.
std::string describe(const Target& target) {
  const auto& [device, architecture, fma, vector_bytes, vector_math, multiprocessors, block, shared,
               parameters, f64, atomics64, barriers, tensor_cores, vector_atomics, warpgroups] =
      target;
  return fmt::format("{}, {} ({:d} {} {:d} {} {} {} {} {:d} {:d} {:d} {:d} {:d} {:d})",
                     device.name(), architecture, fma, vector_bytes, vector_math, multiprocessors,
                     block, shared, parameters, f64, atomics64, barriers, tensor_cores,
                     vector_atomics, warpgroups);
}

std::vector<Target> cuda_targets(const ir::Graph& graph, const Request& request) {
  std::set<Device> devices = devices_of(graph);
  devices.insert(home_device(request));
  std::vector<Target> targets;
  for (const Device device : devices) {
    if (device.backend == Backend::Cuda) targets.push_back(target_of(device, request));
  }
  return targets;
}

// Only a convolution on CUDA makes Kiln look for the library.
bool uses_cudnn(const ir::Graph& graph, const Request& request) {
  const auto convolves = [](const ir::Node& node) {
    return node.op == ir::Op::Routine && is_convolution(node.routine());
  };
  if (!graph.has(convolves)) return false;
  const std::vector<Target> targets = cuda_targets(graph, request);
  return !targets.empty() && std::ranges::all_of(targets, runtime::cuda::has_cudnn);
}

bool has_bfloat16(const ir::Graph& graph, const Request& request) {
  return !graph.has([](const ir::Node& node) { return node.dtype == DType::BF16; }) ||
         std::ranges::all_of(cuda_targets(graph, request), &Target::has_tensor_cores);
}

cache::Key key_of(const ir::Graph& graph, const ir::Fingerprint& fingerprint,
                  const Request& request) {
  cache::Key key;
  key.add("graph", fmt::format("{:016x}{:016x}", fingerprint.hash[0], fingerprint.hash[1]));
  for (const auto& [name, size] : request.dims) key.add("dim", fmt::format("{}={}", name, size));
  key.add("device", home_device(request).name());
  key.add("relaxed", request.relaxed ? "on" : "off");
  key.add("optimize", request.optimize ? "on" : "off");
  key.add("schedule", request.tune_on ? "tuned" : codegen::to_string(request.overrides));
  std::set<Device> devices = devices_of(graph);
  check_architectures(devices, request);
  devices.insert({home_device(request), Backend::Cpu});
  for (const Device device : devices) {
    const Target target = target_of(device, request);
    key.add("target", describe(target));
    key.add("compiler", runtime::compiler_identity(target));
  }
  if (uses_cudnn(graph, request)) key.add("cudnn", "on");
  key.add("build", build_id());
  return key;
}

std::optional<format::Module> look_up(const cache::Cache& cache, const cache::Key& key) {
  try {
    if (const auto bytes = cache.find(key)) return std::move(runtime::deserialize(*bytes).front());
  } catch (const Error& error) {
    log_detail("{}: miss after all: {}", key.id(), error.what());
  }
  return std::nullopt;
}

void store(const cache::Cache& cache, const cache::Key& key, const format::Module& module) {
  try {
    cache.put(key, label_of({&module, 1}), runtime::serialize({&module, 1}));
  } catch (const Error& error) {
    log_detail("{}: not stored: {}", key.id(), error.what());
  }
}

ir::Program lower(const ir::Graph& graph, const Request& request) {
  const runtime::ExitHold hold;
  return to_program(graph, request,
                    [](std::string_view, const ir::Graph&) { runtime::check_interrupt(); });
}

format::Module build(const ir::Graph& graph, const Request& request) {
  if (request.tune_on) return tune(lower(graph, request), *request.tune_on);
  format::Module module = to_source(graph, request);
  runtime::compile_units(module);
  return module;
}

// Compilers cannot be stopped in time, so an interrupt leaves them to finish with copies.
format::Module build_interruptibly(ir::Graph graph, Request request) {
  // Tuning calls the function, which can be interrupted, on arrays that only the caller keeps
  // alive.
  if (request.tune_on) return build(graph, request);
  request.annotate = nullptr;  // It may refer to the caller's objects.
  const auto module = std::make_shared<format::Module>();
  runtime::run_abandonable([module, graph = std::move(graph), request = std::move(request)] {
    *module = build(graph, request);
  });
  return std::move(*module);
}

// What the key leaves out is the caller's own, whoever made the entry.
void personalize(format::Module& module, const ir::Graph& graph, const ir::Fingerprint& fingerprint,
                 const Request& request) {
  module.name = graph.name;
  runtime::for_each_custom_call(module, [&](format::CustomCall& call) {
    if (call.source.empty()) call.callback = fingerprint.closures.at(call.origin)->callback;
  });
  for (format::Check& check : module.checks) {
    const bool known = check.origin >= 0 && check.origin < std::ssize(fingerprint.origins);
    check.origin = known ? fingerprint.origins[check.origin] : -1;
    if (check.origin >= 0 && request.annotate) {
      check.message = request.annotate(check.origin, check.message);
    }
  }
}

}  // namespace

Device home_device(const CompileOptions& options) {
  if (options.device.specified()) return options.device;
  const Device usual = default_device();
  if (options.arch.empty()) return usual;
  const Backend backend = runtime::backend_of(architectures(options).front());
  return backend == usual.backend ? usual : backend;
}

ir::Graph to_placed_graph(const ir::Graph& graph, const Request& request,
                          const passes::Observer& observer) {
  const passes::Options options{.device = home_device(request),
                                .optimize = request.optimize,
                                .relaxed = request.relaxed,
                                .verify = request.verify,
                                .has_cudnn = uses_cudnn(graph, request),
                                .has_bfloat16 = has_bfloat16(graph, request)};
  if (request.dims.empty()) return passes::run_pipeline(graph, options, observer);
  return passes::run_pipeline(ir::specialize(graph, request.dims), options, observer);
}

ir::Program to_program(const ir::Graph& graph, const Request& request,
                       const passes::Observer& observer) {
  check_architectures(devices_of(graph), request);
  const ir::Graph placed = to_placed_graph(graph, request, observer);
  std::vector<Target> targets;
  for (const Device device : devices_of(placed)) targets.push_back(target_of(device, request));
  return passes::to_kernels(placed, targets, request.optimize,
                            static_cast<passes::Nesting>(request.overrides.nesting),
                            static_cast<passes::Tiling>(request.overrides.tiling));
}

format::Module to_source(const ir::Graph& graph, const Request& request) {
  ir::Program program = lower(graph, request);
  const runtime::ExitHold hold;
  return codegen::generate(std::move(program), request.overrides);
}

Compiled compile_module(const ir::Graph& graph, const Request& request) {
  const ir::Fingerprint fingerprint = ir::fingerprint(graph);
  const cache::Key key = key_of(graph, fingerprint, request);
  const cache::Cache cache(request.cache, runtime::check_interrupt);
  Compiled compiled{.key = key.id()};
  if (std::optional<format::Module> found = look_up(cache, key)) {
    compiled.module = std::move(*found);
    compiled.hit = true;
    ++runtime::counters().cache_hits;
  } else {
    compiled.module = build_interruptibly(ir::with_portable_origins(graph), request);
    ++runtime::counters().compiles;
    store(cache, key, compiled.module);
  }
  personalize(compiled.module, graph, fingerprint, request);
  return compiled;
}

Function compile_function(const ir::Graph& graph, const Request& request) {
  return runtime::instantiate(compile_module(graph, request).module);
}

}  // namespace kiln::api
