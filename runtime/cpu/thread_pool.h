// The process's worker threads. They start on first need, and again in a forked child.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln::runtime::cpu {

// A format::ParallelFor. The caller works too. Any number of threads may call it at once, and so
// may a task. Tasks must not throw.
void parallel_for(void (*task)(void* context, int64_t i), void* context, int64_t count);
// The same, but the caller calls `watch` again and again while it waits for the other threads.
void parallel_for_watching(void (*task)(void* context, int64_t i), void* context, int64_t count,
                           const std::function<void()>& watch);

template <typename Task>
void parallel_each(int64_t count, Task task) {
  parallel_for([](void* context, int64_t i) { (*static_cast<Task*>(context))(i); }, &task, count);
}

// The threads that share a loop, with the caller: what was set, or KILN_THREADS, or else as many as
// the affinity mask and the control groups' quotas allow. A bad KILN_THREADS is a Value error.
int thread_count();
// Zero restores the default.
void set_thread_count(int count);

}  // namespace kiln::runtime::cpu
