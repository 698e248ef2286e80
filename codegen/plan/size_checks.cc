#include "codegen/plan/size_checks.h"

#include <algorithm>
#include <set>
#include <utility>

namespace kiln::codegen {
namespace {

struct SizeCheck {
  format::Require step;
  std::set<int> variables;  // Which must have been measured first.
};

// `known` holds the variables that have been measured.
void append(std::vector<format::Step> from, std::vector<format::Step>& to, std::set<int> known,
            const std::vector<SizeCheck>& checks) {
  const auto enter = [&](std::vector<format::Step>& body) {
    append(std::exchange(body, {}), body, known, checks);
  };
  for (format::Step& step : from) {
    if (auto* loop = std::get_if<format::Loop>(&step.action)) enter(loop->body);
    if (auto* branch = std::get_if<format::Branch>(&step.action)) {
      enter(branch->if_true);
      enter(branch->if_false);
    }
    const auto* measure = std::get_if<format::Measure>(&step.action);
    const int measured = measure != nullptr ? measure->symbol : Extent::kNoSymbol;
    to.push_back(std::move(step));
    if (measured == Extent::kNoSymbol) continue;
    known.insert(measured);
    for (const SizeCheck& check : checks) {
      if (check.variables.contains(measured) && std::ranges::includes(known, check.variables)) {
        to.emplace_back().action = check.step;
      }
    }
  }
}

}  // namespace

void add_size_checks(const ir::Program& program, format::Module& module) {
  if (program.size_rules.empty()) return;
  std::vector<SizeCheck> checks;
  std::vector<format::Step> steps;
  for (const auto& [size, work, error] : program.size_rules) {
    SizeCheck& check =
        checks.emplace_back(format::Require{size, work, static_cast<int>(module.checks.size())});
    module.checks.push_back({error.kind, error.message, error.size, error.origin});
    for (const Extent extent : {size, work}) {
      for (const int variable : program.symbols.variables(extent)) check.variables.insert(variable);
    }
    if (check.variables.empty()) steps.emplace_back().action = check.step;
  }
  append(std::move(module.steps), steps, {}, checks);
  module.steps = std::move(steps);
}

}  // namespace kiln::codegen
