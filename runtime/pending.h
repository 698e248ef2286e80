// Checks that a GPU had not yet answered when a call returned. Arrays carry them until they are
// read.
#pragma once

#include "runtime/context.h"

namespace kiln::runtime {

class Executable;

struct Unanswered {
  std::shared_ptr<const Executable> executable;
  Context* context = nullptr;
  Memory status;
  Frame sizes;  // For the message.
  mutable std::atomic<bool> passed = false;
};

struct Pending {
  // Waits for them all, and throws the error of the earliest that failed.
  void answer() const;
  // Marks those of the queue's device that have passed. Called right after it has waited, this
  // saves `answer` a second wait.
  void settle(Queue& queue) const;
  // Adds those of `other` that are still open.
  void merge(const Pending& other);

  std::vector<std::shared_ptr<const Unanswered>> checks;
};

}  // namespace kiln::runtime
