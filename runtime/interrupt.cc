#include "runtime/interrupt.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "base/log.h"

namespace kiln {
namespace runtime {
namespace {

using namespace std::chrono_literals;

// The passes and Clang recurse, and a new thread's default stack can be as small as 2 MiB.
constexpr size_t kCompilerStackBytes = size_t{64} << 20;

struct ThreadState {
  const Cancellation* cancellation = nullptr;
  int shields = 0;  // Live Uninterruptible objects.
};

thread_local ThreadState state;
thread_local std::exception_ptr kept_interrupt;
std::atomic<const Interrupter*> front_end = nullptr;

std::atomic<int>& exit_holds() {
  static std::atomic<int> count = 0;
  // A forked child has none of the threads that held its parent.
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, [] { count = 0; });
  return count;
}

// Positive, and different for each live thread.
int32_t thread_tag() {
  thread_local const int32_t kTag = gettid();
  return kTag;
}

struct Job {
  std::packaged_task<void()> task;
  Cancellation cancellation;
};

bool start_thread(const std::shared_ptr<Job>& job) {
  const auto run = [](void* argument) -> void* {
    const std::unique_ptr<std::shared_ptr<Job>> own(static_cast<std::shared_ptr<Job>*>(argument));
    pthread_setname_np(pthread_self(), "kiln-compiler");
    const CancelScope scope((*own)->cancellation);
    (*own)->task();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kCompilerStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  auto* argument = new std::shared_ptr<Job>(job);
  pthread_t thread{};
  const bool has_started = pthread_create(&thread, &attributes, run, argument) == 0;
  pthread_attr_destroy(&attributes);
  if (!has_started) delete argument;
  return has_started;
}

}  // namespace

void set_interrupter(const Interrupter& interrupter) { front_end = &interrupter; }

const Cancellation* obey(const Cancellation* cancellation) {
  return std::exchange(state.cancellation, cancellation);
}

bool is_interruptible() {
  const Interrupter* interrupter = front_end;
  return state.shields == 0 && (state.cancellation != nullptr ||
                                (interrupter != nullptr && interrupter->watches_this_thread()));
}

void check_cancellation() {
  const auto [cancellation, shields] = state;
  if (cancellation != nullptr && shields == 0 && cancellation->is_cancelled()) {
    throw Cancelled("cancelled");
  }
}

void check_interrupt() {
  check_cancellation();
  const Interrupter* interrupter = front_end;
  if (interrupter != nullptr && state.shields == 0) interrupter->check();
}

void put_off_interrupts(const std::function<void()>& action) noexcept {
  try {
    action();
  } catch (const Error& error) {
    log_detail("while releasing something: {}", error.what());
  } catch (...) {
    // A cancellation needs no reminder, since it stays set.
    if (const Interrupter* interrupter = front_end) interrupter->put_off(std::current_exception());
  }
}

// It sleeps only when that adds under a hundredth to the wait.
void poll_until(const std::function<bool()>& is_done) {
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    check_interrupt();
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > 20ms) {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 200, 2ms));
    } else if (waited > 100us) {
      std::this_thread::yield();
    }
  }
}

Uninterruptible::Uninterruptible() { ++state.shields; }
Uninterruptible::~Uninterruptible() { --state.shields; }

bool should_stop() noexcept {
  try {
    check_interrupt();
    return false;
  } catch (...) {
    kept_interrupt = std::current_exception();
    return true;
  }
}

void throw_stopped() {
  if (kept_interrupt) std::rethrow_exception(std::exchange(kept_interrupt, nullptr));
  throw Cancelled("the call that was computing this array was interrupted: make it again");
}

void claim_loops(format::Status& status) { std::atomic_ref(status.caller) = thread_tag(); }

void stop_own_loops(format::Status& status) {
  int32_t own = thread_tag();
  std::atomic_ref(status.caller).compare_exchange_strong(own, format::Status::kStopped);
}

void run_abandonable(std::function<void()> work) {
  check_interrupt();
  const auto job = std::make_shared<Job>(std::packaged_task<void()>(std::move(work)));
  std::future<void> done = job->task.get_future();
  if (!is_interruptible() || !start_thread(job)) job->task();
  try {
    while (done.wait_for(20ms) != std::future_status::ready) check_interrupt();
  } catch (...) {
    job->cancellation.cancel();
    // Handlers run in reverse, so this one comes before those of the libraries now in use.
    std::atexit(wait_for_exit_holds);
    throw;
  }
  done.get();
}

ExitHold::ExitHold() {
  check_interrupt();
  ++exit_holds();
}

ExitHold::~ExitHold() { --exit_holds(); }

void wait_for_exit_holds() {
  while (exit_holds() > 0) std::this_thread::sleep_for(1ms);
}

}  // namespace runtime

CancelScope::CancelScope(const Cancellation& cancellation) : outer_(runtime::obey(&cancellation)) {}

CancelScope::~CancelScope() { runtime::obey(outer_); }

}  // namespace kiln
