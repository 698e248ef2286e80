// The variables that choose what a property test covers, and the count of what it could not judge.
#pragma once

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace kiln::reference {

// Empty if it is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// KILN_TEST_SEEDS, which is FIRST:COUNT or one seed; or else the first `count`, or
// KILN_TEST_PERCENT of them.
inline std::vector<uint64_t> seeds(int count) {
  const std::string percent = environment("KILN_TEST_PERCENT");
  if (!percent.empty()) count = (count * std::stoi(percent) + 99) / 100;
  const std::string chosen = environment("KILN_TEST_SEEDS");
  const size_t colon = chosen.find(':');
  if (!chosen.empty()) count = colon == std::string::npos ? 1 : std::stoi(chosen.substr(colon + 1));
  std::vector<uint64_t> result(count);
  std::iota(result.begin(), result.end(), chosen.empty() ? 0 : std::stoull(chosen));
  return result;
}

// The cases of a property test that showed nothing. A test must keep them few.
struct UndecidedCount {
  void add(bool is_decided) { ++cases, count += is_decided ? 0 : 1; }
  // That share of the cases, and one more, so that any single seed can be run.
  int ceiling(int percent) const { return cases * percent / 100 + 1; }

  int cases = 0, count = 0;
};

}  // namespace kiln::reference
