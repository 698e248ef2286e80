// The limits that Linux's control groups, of version 1 or 2, put on this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kiln::runtime::cpu {

// Each is the least of the process's own group and all above it, or nothing if none has a limit.
struct GroupLimits {
  std::optional<int64_t> cores;  // The CPU quota, rounded up.
  std::optional<int64_t> memory_bytes;
};

GroupLimits read_group_limits(const std::string& memberships = "/proc/self/cgroup",
                              const std::string& mounts = "/sys/fs/cgroup");

}  // namespace kiln::runtime::cpu
