// The numbers below a count, in sets that can be joined.
#pragma once

#include <numeric>
#include <vector>

namespace kiln::passes {

class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  // The same for all members of a set, until it is next joined.
  size_t find(size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }
  void join(size_t left, size_t right) { parents_[find(left)] = find(right); }

 private:
  std::vector<size_t> parents_;
};

}  // namespace kiln::passes
