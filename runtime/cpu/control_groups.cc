#include "runtime/cpu/control_groups.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace kiln::runtime::cpu {
namespace {

namespace fs = std::filesystem;

// A group with no limit says "max" or -1. Both give a number that is not positive.
int64_t read_number(std::istream&& file) {
  int64_t number = 0;
  file >> number;
  return number;
}

void lower(std::optional<int64_t>& limit, int64_t amount, int64_t unit = 1) {
  if (amount <= 0 || unit <= 0) return;
  const int64_t whole = (amount - 1) / unit + 1;
  limit = std::min(limit.value_or(whole), whole);
}

// A folder holds only the files of its own version and controllers.
void read_group(const fs::path& folder, GroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder / "cpu.max") >> quota >> period;
  lower(limits.cores, quota, period);
  lower(limits.cores, read_number(std::ifstream(folder / "cpu.cfs_quota_us")),
        read_number(std::ifstream(folder / "cpu.cfs_period_us")));
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    lower(limits.memory_bytes, read_number(std::ifstream(folder / name)));
  }
}

}  // namespace

// A line is "number:controllers:path", with no controllers in version 2. A container often has its
// own group mounted as the root, and then the folders on the path do not exist.
GroupLimits read_group_limits(const std::string& memberships, const std::string& mounts) {
  GroupLimits limits;
  std::ifstream lines(memberships);
  std::string number, controllers, path;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    const auto has = [&](const std::string& name) {
      return ("," + controllers + ",").find("," + name + ",") != std::string::npos;
    };
    if (!controllers.empty() && !has("cpu") && !has("memory")) continue;
    // Where controllers share a mount, each one's own name is a link to it.
    fs::path folder = fs::path(mounts) / (has("cpu") ? "cpu" : has("memory") ? "memory" : "");
    read_group(folder, limits);
    for (const fs::path& name : fs::path(path).relative_path()) read_group(folder /= name, limits);
  }
  return limits;
}

}  // namespace kiln::runtime::cpu
