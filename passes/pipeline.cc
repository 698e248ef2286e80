#include "passes/pipeline.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/complex.h"
#include "ir/custom.h"
#include "ir/specialize.h"
#include "ir/verify.h"
#include "passes/convolution.h"
#include "passes/decompose.h"
#include "passes/expand.h"
#include "passes/fourier.h"
#include "passes/halves.h"
#include "passes/indexing.h"
#include "passes/loops/accumulators.h"
#include "passes/loops/hoist.h"
#include "passes/loops/prune_bodies.h"
#include "passes/loops/sequences.h"
#include "passes/masks.h"
#include "passes/placement.h"
#include "passes/relax.h"
#include "passes/simplify.h"
#include "passes/size_rules.h"

namespace kiln::passes {
namespace {

using ir::Op;

constexpr std::string_view kPlace = "place";

struct Pass {
  std::string_view name;
  std::function<ir::Graph(const ir::Graph&)> run;
  bool Options::* option = nullptr;  // Which must be on, if the pass is optional.
  // If it lists any, the pass changes only these, and so need not copy a graph that has none.
  std::vector<Op> ops;
  bool (*changes)(const ir::Node&) = nullptr;  // A finer test, in place of the list.
};

// These follow placement, so that no rewrite can change the device that the user gave a value.
std::vector<Pass> pass_list(const Options& options) {
  const auto convolutions = [&](const ir::Graph& graph) {
    return write_out_convolutions(graph, options.has_cudnn);
  };
  const auto halves = [&](const ir::Graph& graph) {
    return widen_products(graph, options.has_bfloat16);
  };
  return {
      {"fourier", write_out_transforms, nullptr, {}, is_transform},
      {"convolution", convolutions, nullptr, {}, convolves},
      {"complex", ir::split_complex, nullptr, {}, ir::gives_complex},
      {"halves", halves, nullptr, {}, multiplies_halves},
      {"prune", prune_bodies, &Options::optimize, {Op::Loop, Op::Branch}},
      {"masks", reduce_under_masks, &Options::optimize, {Op::Scatter}},
      {"sequences", multiply_sequences, &Options::optimize, {Op::Loop}},
      {"simplify", simplify, &Options::optimize},
      {"accumulators", defer_accumulators, &Options::relaxed, {Op::Loop}},
      {"indexing", lower_indexing, nullptr, {Op::Index, Op::IndexUpdate}},
      {"transfers", eliminate_transfers, &Options::optimize, {Op::Transfer}},
      {"decompose", decompose, nullptr, {Op::Cumulative, Op::Routine, Op::Determinant}},
      {"expand", expand},
      {"hoist", hoist, &Options::optimize, {Op::Loop, Op::Branch}},
      {"trim", prune_bodies, &Options::optimize, {Op::Loop}},
      {"cleanup", simplify, &Options::optimize},
      {"relax", relax, &Options::relaxed},
  };
}

bool applies(const Pass& pass, const ir::Graph& graph, const Options& options) {
  if (pass.option != nullptr && !(options.*pass.option)) return false;
  if (pass.changes != nullptr) return graph.has(pass.changes);
  return pass.ops.empty() ||
         graph.has([&](const ir::Node& node) { return std::ranges::count(pass.ops, node.op) > 0; });
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names{kPlace};
  for (const Pass& pass : pass_list({})) names.push_back(pass.name);
  return names;
}

ir::Graph run_pipeline(const ir::Graph& graph, const Options& options, const Observer& observer) {
  ensure(options.device.specified(), "the pipeline needs a device");
  // Passes add symbols, which the caller's graph may be sharing with another thread.
  ir::Graph current = place(ir::without_derivatives(ir::specialize(graph, {})), options.device);
  const auto finish = [&](std::string_view name) {
    if (options.verify) ir::verify(current, true);
    if (observer) observer(name, current);
  };
  std::vector<ir::SizeRule> size_rules = find_size_rules(current);
  finish(kPlace);
  for (const Pass& pass : pass_list(options)) {
    if (applies(pass, current, options)) current = pass.run(current);
    finish(pass.name);
  }
  current.size_rules = std::move(size_rules);
  return current;
}

}  // namespace kiln::passes
