// Compiling, saving and showing a graph.
#include "api/dump.h"
#include "api/store.h"
#include "base/fail.h"
#include "ir/builder.h"
#include "ir/scope.h"
#include "passes/prepare/prepare.h"
#include "python/native/native.h"
#include "runtime/devices.h"
#include "runtime/executable.h"
#include "runtime/plan.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

void override_schedule(codegen::ScheduleOverrides& overrides, const std::string& name, int value) {
  bool is_known = false;
  overrides.for_each_field([&]<typename Field>(const char* field_name, Field& field) {
    if (name == field_name) field = static_cast<Field>(value), is_known = true;
  });
  if (!is_known) fail(ErrorKind::Value, "a schedule has no {:?}", name);
}

void make_request(api::Request* self, nb::handle device, bool relaxed, const std::string& arch,
                  const nb::dict& overrides, nb::handle tune_on) {
  api::Request request{{.device = to_device(device), .arch = arch, .relaxed = relaxed}};
  for (const auto [name, value] : overrides) {
    override_schedule(request.overrides, nb::cast<std::string>(name),
                      nb::cast<int>(nb::int_(value)));
  }
  if (!tune_on.is_none()) {
    request.tune_on.emplace();
    for (const nb::handle array : tune_on) request.tune_on->push_back(*array_in(array));
  }
  new (self) api::Request(std::move(request));
}

nb::object prepare_graph(const Graph& graph, const nb::list& is_fixed, nb::handle device) {
  std::optional<passes::Prepared> prepared = passes::prepare(
      ir::graph_of(graph), nb::cast<std::vector<bool>>(is_fixed), to_device(device));
  if (!prepared) return nb::none();
  const auto wrapped = [](ir::Graph& half) {
    return ir::Access::builder(*std::make_shared<ir::Scope>(std::move(half)));
  };
  return nb::make_tuple(wrapped(prepared->once), wrapped(prepared->each_call), prepared->sources);
}

format::Module compile_module(const Graph& graph, api::Request request, nb::handle annotate) {
  if (!annotate.is_none()) {
    request.annotate = [annotate](int origin, std::string_view message) {
      const nb::gil_scoped_acquire locked;
      return nb::cast<std::string>(annotate(origin, std::string(message)));
    };
  }
  const nb::gil_scoped_release unlocked;
  return api::compile_module(ir::graph_of(graph), request).module;
}

Function compile_graph(const Graph& graph, const api::Request& request, nb::handle annotate) {
  format::Module module = compile_module(graph, request, annotate);
  const nb::gil_scoped_release unlocked;
  return runtime::instantiate(std::move(module));
}

// The module is never loaded, so with an architecture its device need not be present. Returns the
// libraries that it needs.
std::vector<std::string> save_graph(const Graph& graph, const std::vector<api::Request>& requests,
                                    nb::handle annotate, const std::string& where, bool is_name) {
  std::vector<format::Module> variants;
  variants.reserve(requests.size());
  for (const auto& request : requests) variants.push_back(compile_module(graph, request, annotate));
  if (is_name) {
    const nb::gil_scoped_release unlocked;
    api::save_variants_named(variants, where, "");
  } else {
    api::save_variants(variants, where);
  }
  return runtime::libraries_of(variants.at(0));
}

std::string dump(const Graph& graph, const api::Request& request, const std::string& emit,
                 const std::string& after) {
  std::string text;
  api::dump(ir::graph_of(graph), request, {emit, after, "trace"},
            [&](std::string_view piece) { text += piece; });
  return text;
}

// Of each kernel that holds a loop and lies in none, if they are static.
std::vector<int64_t> rows_of_loops(const Graph& graph, const api::Request& request) {
  const nb::gil_scoped_release unlocked;
  std::vector<int64_t> rows;
  for (const ir::Step& step : api::to_program(ir::graph_of(graph), request).steps) {
    const auto* kernel = std::get_if<ir::Kernel>(&step.action);
    if (kernel != nullptr && !kernel->nests.empty() && kernel->rows.is_static())
      rows.push_back(kernel->rows.factor);
  }
  return rows;
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<api::Request>(module, "Options")
      .def("__init__", make_request, "device"_a = nb::none(), "relaxed"_a = false, "arch"_a = "",
           "overrides"_a = nb::dict(), "tune_on"_a = nb::none());
  module.def("compile", compile_graph, "graph"_a, "options"_a, "annotate"_a = nb::none());
  module.def("prepare", prepare_graph);
  module.def("rows_of_loops", rows_of_loops);
  module.def("multiprocessors", [](nb::handle device) {
    return runtime::target_for(to_device(device)).multiprocessors;
  });
  module.def("save", save_graph);
  module.def("dump", dump, "graph"_a, "options"_a, "emit"_a = "ir", "after"_a = "");
}

}  // namespace kiln::python
