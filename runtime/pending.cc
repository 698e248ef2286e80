#include "runtime/pending.h"

#include <algorithm>

#include "runtime/executable.h"

namespace kiln::runtime {

void Pending::answer() const {
  for (const auto& check : checks) {
    if (check->passed) continue;
    Lease queue(*check->context);
    const format::Status status = queue->read_status(check->status.get());
    queue.end();
    if (status.check != 0) check->executable->raise(status.check - 1, status.value, check->sizes);
    check->passed = true;
  }
}

void Pending::settle(Queue& queue) const {
  for (const auto& check : checks) {
    if (check->passed || check->context != &queue.context()) continue;
    if (queue.read_status(check->status.get()).check == 0) check->passed = true;
  }
}

void Pending::merge(const Pending& other) {
  for (const auto& check : other.checks) {
    if (!check->passed && std::ranges::count(checks, check) == 0) checks.push_back(check);
  }
}

}  // namespace kiln::runtime
