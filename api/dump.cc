#include "api/dump.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "ir/text/printer.h"
#include "runtime/inspect.h"

namespace kiln::api {
namespace {

constexpr std::string_view kAll = "all";

void require_among(std::string_view option, std::string_view given, const auto& choices) {
  if (std::ranges::count(choices, given) > 0) return;
  fail(ErrorKind::Value, "{} must be one of {}; not {:?}", option, fmt::join(choices, ", "), given);
}

void dump_graph(const ir::Graph& graph, const Request& request, const Dump& what,
                const std::function<void(std::string_view)>& write) {
  const auto print = what.form == "ir"     ? text::to_text
                     : what.form == "tree" ? text::to_tree
                                           : text::to_dot;
  const std::string wanted(what.after.empty() ? passes::pass_names().back() : what.after);
  require_among("after", wanted, dump_points(what.unchanged));
  const passes::Observer show = [&](std::string_view pass, const ir::Graph& current) {
    if (wanted == kAll) write(fmt::format("{} after {}\n", what.form == "dot" ? "//" : "#", pass));
    if (wanted == kAll || wanted == pass) write(print(current));
  };
  show(what.unchanged, graph);
  if (wanted != what.unchanged) to_placed_graph(graph, request, show);
}

}  // namespace

bool shows_graph(std::string_view form) { return form == "ir" || form == "tree" || form == "dot"; }

std::vector<std::string> dump_points(std::string_view unchanged) {
  std::vector<std::string> points = {std::string(unchanged)};
  for (const std::string_view pass : passes::pass_names()) points.emplace_back(pass);
  points.emplace_back(kAll);
  return points;
}

void dump(const ir::Graph& graph, Request request, const Dump& what,
          const std::function<void(std::string_view)>& write) {
  require_among("emit", what.form, kDumpForms);
  request.assume_devices = true;
  request.verify = true;
  if (shows_graph(what.form)) return dump_graph(graph, request, what, write);
  if (what.form == "kernels") return write(ir::to_string(to_program(graph, request)));
  const format::Module module = to_source(graph, request);
  if (what.form == "plan") return write(runtime::describe_plan(module));
  for (const format::Unit& unit : module.units) {
    if (!unit.source.empty())
      write(fmt::format("// {}\n{}", unit.target.device.name(), unit.source));
  }
}

}  // namespace kiln::api
