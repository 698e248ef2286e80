#include "base/fork.h"

#include <pthread.h>

#include <vector>

namespace kiln {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<std::mutex*> members;
  int generation = 0;  // Changes only in a new child, which has one thread.
};

Registry& registry();

void lock_all() {
  registry().mutex.lock();
  for (std::mutex* member : registry().members) member->lock();
}

void unlock_all() {
  for (std::mutex* member : registry().members) member->unlock();
  registry().mutex.unlock();
}

Registry& registry() {
  static Registry* const kInstance = [] {
    pthread_atfork(lock_all, unlock_all, [] {
      ++registry().generation;
      unlock_all();
    });
    return new Registry;
  }();
  return *kInstance;
}

}  // namespace

int fork_generation() { return registry().generation; }

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(registry().mutex);
  registry().members.push_back(this);
}

}  // namespace kiln
