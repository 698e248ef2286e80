// The rules for sizes that ir/ops/ applies to numbers, as steps of a plan for the sizes that
// only a call knows. Kernels rely on them: a negative length or a stray slice would leave a buffer.
#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

class SizeChecks {
 public:
  SizeChecks() = default;
  // Of the graph before any pass has folded a size away. Adds to its symbols.
  explicit SizeChecks(const ir::Graph& graph);

  // For a module with the graph's symbols. Each check goes where its sizes are first known,
  // whichever branch they belong to.
  void add_to(format::Module& module) const;

 private:
  struct Rule {
    format::Step step_after(int checks) const {
      return {format::Require{step.size, step.work, checks + step.check}};
    }

    format::Require step;
    format::Check error;
    std::set<int> variables;
  };
  class Finder;

  void append(std::vector<format::Step> from, std::vector<format::Step>& to, std::set<int> known,
              int first_check) const;

  std::vector<Rule> rules_;
};

}  // namespace kiln::codegen
