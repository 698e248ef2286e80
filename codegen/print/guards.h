// Finds the costly values that only one side of a `where` needs, so that the printer can jump over
// them when no lane takes that side.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/kernel/program.h"

namespace kiln::codegen {

// A guard is a condition with the value that it must have, within another guard. They form a tree,
// whose root always holds, and each expression has the innermost one that all its uses lie in.
class Guards {
 public:
  struct Guard {
    int parent = 0;
    ir::Expr condition = nullptr;
    bool side = true;
    int depth = 0;
    int64_t cost = 0;  // Of all that lies in it.
  };
  static constexpr int kAlways = 0;

  // Nothing is guarded that `is_eager` accepts, and `is_known` ends the search.
  Guards(const ir::Program& program, std::span<const ir::Expr> roots,
         const std::function<bool(ir::Expr)>& is_known,
         const std::function<bool(ir::Expr)>& is_eager);

  const Guard& operator[](int guard) const { return guards_[guard]; }
  // The guard to compute operand 1 or 2 of a `where` under; kAlways if a branch would not pay.
  int of_side(ir::Expr where, size_t operand) const;
  bool lies_in(ir::Expr expression, int guard) const;
  // What one branch computes and a later one with the same guard reads.
  const std::vector<ir::Expr>& shared() const { return shared_; }

 private:
  struct Use {
    int guard;
    ir::Expr owner;  // The `where` through which all uses go; null if there are several.
  };

  int inner(int parent, ir::Expr condition, bool side);
  int common(int left, int right) const;
  bool pays(int guard) const;
  void use(ir::Expr expression, Use use);

  std::vector<Guard> guards_ = {{}};
  std::unordered_map<ir::Expr, Use> uses_;
  std::unordered_map<ir::Expr, std::pair<int, int>> sides_;
  std::vector<ir::Expr> shared_;
};

}  // namespace kiln::codegen
