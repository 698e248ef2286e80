// The variable behind a kiln.State, which threads share and a forked child inherits.
#pragma once

#include <mutex>

#include "base/fork.h"
#include "python/native/native.h"

namespace kiln::python {

class StateCell {
 public:
  using Lock = std::unique_lock<std::recursive_timed_mutex>;

  explicit StateCell(Array value) : array(std::move(value)) {}

  // Call this first, with the GIL. In a forked child it frees what a thread of the parent held.
  void recover_from_fork();
  // Call this without the GIL. An interrupt ends the wait.
  Lock lock();
  // A Value error if a call that will replace the value is further up this thread's stack.
  void check_unclaimed() const;

  // These need the lock, and to change `array`, a ForkDelay too.
  Array array;
  bool is_claimed = false;

 private:
  std::recursive_timed_mutex mutex_;
  int generation_ = fork_generation();
};

// A fork waits until there is none of these, so that its child finds no state half updated. Make
// one without the GIL, after locking any cells.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();

 private:
  bool is_held_;
};

}  // namespace kiln::python
