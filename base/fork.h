// What it takes to go on working in a forked child.
#pragma once

#include <mutex>

namespace kiln {

// Greater in a child than in its parent. What was made under another value is the parent's.
int fork_generation();

// A mutex that no thread holds across a fork, so the child finds it free and its data whole. It
// must live until the process ends, and whoever holds one must not lock or create another.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
};

}  // namespace kiln
