#include "runtime/cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

#include "base/fail.h"
#include "base/fork.h"
#include "base/log.h"
#include "runtime/cpu/architecture.h"
#include "runtime/cpu/control_groups.h"

namespace kiln::runtime::cpu {
namespace {

constexpr int kMaxThreads = 1024;
// Long enough to bridge the gap between two calls from Python.
constexpr std::chrono::microseconds kSpinTime{250};

using Task = void (*)(void* context, int64_t i);

// Spins for a few microseconds at most, then lets any other thread on this core run.
template <typename Condition>
bool spin_briefly(Condition done) {
  for (int i = 0; i < 100; ++i) {
    if (done()) return true;
    pause_briefly();
  }
  sched_yield();
  return false;
}

// One parallel loop at a time. Each thread has a share of the indices, the same on every call so
// that its data stays in its cache, and takes from the others' when that is done.
class Loop {
 public:
  void resize(int threads) { shares_ = std::vector<Share>(threads); }
  bool claim() { return !claimed_.exchange(true, std::memory_order_acquire); }

  void start(Task task, void* context, int64_t count) {
    task_ = task;
    context_ = context;
    unfinished_.store(count, std::memory_order_relaxed);
    const int64_t threads = std::min(std::ssize(shares_), count);
    for (int64_t i = 0; i < threads; ++i) {
      shares_[i].end = count * (i + 1) / threads;
      shares_[i].left.store(shares_[i].end - count * i / threads, std::memory_order_release);
    }
  }

  // An index in hand keeps the loop from finishing, and only then may the other fields be read.
  void help(size_t thread) {
    if (unfinished_.load(std::memory_order_relaxed) == 0) return;
    int64_t done = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      while (share.left.load(std::memory_order_relaxed) > 0) {
        const int64_t left = share.left.fetch_sub(1, std::memory_order_acquire);
        if (left <= 0) break;
        task_(context_, share.end - left);
        ++done;
      }
    }
    if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  void finish(const std::function<void()>& watch) {
    while (!spin_briefly([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
      if (watch) watch();
    }
    claimed_.store(false, std::memory_order_release);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> left = 0;
    int64_t end = 0;
  };

  alignas(64) std::atomic<bool> claimed_ = false;
  Task task_ = nullptr;
  void* context_ = nullptr;
  std::vector<Share> shares_;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
};

// Never destroyed, since a caller may still be using one that has been replaced.
class Pool {
 public:
  Pool(int threads, Pool* replaced) : threads_(threads), replaced_(replaced) {
    for (Loop& loop : loops_) loop.resize(threads);
  }

  int threads() const { return threads_; }
  bool is_inherited() const { return generation_ != fork_generation(); }

  // False if so many loops are running already that the cores are busy anyway.
  bool run(Task task, void* context, int64_t count, const std::function<void()>& watch) {
    if (!started_.load(std::memory_order_relaxed) && !started_.exchange(true)) start_workers();
    for (Loop& loop : loops_) {
      if (!loop.claim()) continue;
      loop.start(task, context, count);
      announce();
      loop.help(0);
      loop.finish(watch);
      return true;
    }
    return false;
  }

  void stop() {
    stopped_ = true;
    announce();
  }

 private:
  void announce() {
    ++news_;
    if (sleepers_ > 0) news_.notify_all();
  }

  // Workers take no signal meant for the app.
  void start_workers() {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (int i = 1; i < threads_; ++i) std::thread([this, i] { work(i); }).detach();
    } catch (const std::system_error& error) {
      warn("running on fewer than {} threads: {}", threads_, error.what());
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void work(int thread) {
    pthread_setname_np(pthread_self(), "kiln-worker");
    for (uint32_t seen = news_; !stopped_; seen = news_) {
      for (Loop& loop : loops_) loop.help(thread);
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (!spin_briefly([&] { return news_.load(std::memory_order_relaxed) != seen; })) {
        if (std::chrono::steady_clock::now() < deadline) continue;
        ++sleepers_;
        news_.wait(seen);
        --sleepers_;
      }
    }
  }

  std::array<Loop, 4> loops_;
  alignas(64) std::atomic<uint32_t> news_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> started_ = false, stopped_ = false;
  const int threads_;
  const int generation_ = fork_generation();
  [[maybe_unused]] Pool* const replaced_;  // Keeps it reachable, for leak checkers.
};

int usable_cores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : static_cast<int>(std::thread::hardware_concurrency());
  cores = std::min(cores, read_group_limits().cores.value_or(cores));
  return static_cast<int>(std::clamp<int64_t>(cores, 1, kMaxThreads));
}

int default_thread_count() {
  const char* text = std::getenv("KILN_THREADS");
  if (text == nullptr || *text == '\0') return usable_cores();
  int count = 0;
  if (*std::from_chars(text, text + std::strlen(text), count).ptr != '\0' || count < 1 ||
      count > kMaxThreads) {
    fail(ErrorKind::Value, "KILN_THREADS must be from 1 to {}, but is '{}'", kMaxThreads, text);
  }
  return count;
}

std::atomic<Pool*> current_pool = nullptr;
std::atomic<int> chosen_count = 0;

Pool& replace(Pool* old) {
  const int chosen = chosen_count;
  auto fresh = std::make_unique<Pool>(chosen > 0 ? chosen : default_thread_count(), old);
  if (!current_pool.compare_exchange_strong(old, fresh.get())) return *old;
  if (old != nullptr && !old->is_inherited()) old->stop();
  return *fresh.release();
}

Pool& pool() {
  Pool* current = current_pool.load(std::memory_order_acquire);
  return current != nullptr && !current->is_inherited() ? *current : replace(current);
}

}  // namespace

void parallel_for(Task task, void* context, int64_t count) {
  parallel_for_watching(task, context, count, {});
}

void parallel_for_watching(Task task, void* context, int64_t count,
                           const std::function<void()>& watch) {
  if (count > 1 && pool().threads() > 1 && pool().run(task, context, count, watch)) return;
  for (int64_t i = 0; i < count; ++i) task(context, i);
}

int thread_count() { return pool().threads(); }

void set_thread_count(int count) {
  if (count < 0 || count > kMaxThreads) {
    fail(ErrorKind::Value, "the thread count must be from 0 to {}, but is {}", kMaxThreads, count);
  }
  if (chosen_count.exchange(count) != count) replace(current_pool);
}

}  // namespace kiln::runtime::cpu
