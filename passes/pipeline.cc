#include "passes/pipeline.h"

#include "base/fail.h"
#include "ir/specialize.h"
#include "ir/verify.h"
#include "passes/decompose.h"
#include "passes/expand.h"
#include "passes/hoist.h"
#include "passes/indexing.h"
#include "passes/placement.h"
#include "passes/prune_bodies.h"
#include "passes/relax.h"
#include "passes/simplify.h"

namespace kiln::passes {
namespace {

constexpr std::string_view kPlace = "place";

struct Pass {
  std::string_view name;
  ir::Graph (*run)(const ir::Graph&);
  bool Options::* option = nullptr;  // Which must be on, if the pass is optional.
};

// These follow placement, so that no rewrite can change the device that the user gave a value.
constexpr Pass kPasses[] = {
    {"prune", prune_bodies, &Options::optimize},
    {"simplify", simplify, &Options::optimize},
    {"indexing", lower_indexing},
    {"transfers", eliminate_transfers, &Options::optimize},
    {"decompose", decompose},
    {"expand", expand},
    {"hoist", hoist, &Options::optimize},
    {"cleanup", simplify, &Options::optimize},
    {"relax", relax, &Options::relaxed},
};

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names{kPlace};
  for (const Pass& pass : kPasses) names.push_back(pass.name);
  return names;
}

ir::Graph run_pipeline(const ir::Graph& graph, const Options& options, const Observer& observer) {
  ensure(options.device.specified(), "the pipeline needs a device");
  // Passes add symbols, which the caller's graph may be sharing with another thread.
  ir::Graph current = place(ir::specialize(graph, {}), options.device);
  const auto finish = [&](std::string_view name) {
    if (options.verify) ir::verify(current, true);
    if (observer) observer(name, current);
  };
  finish(kPlace);
  for (const Pass& pass : kPasses) {
    if (pass.option == nullptr || options.*pass.option) current = pass.run(current);
    finish(pass.name);
  }
  return current;
}

}  // namespace kiln::passes
