#include "python/native/state.h"

#include <pthread.h>

#include <chrono>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "python/native/calls.h"
#include "runtime/interrupt.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

// Updates share it, and a fork takes it alone. A fork goes first, or busy threads would starve it.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = kOpenGate;

void guard_forks() {
  const auto close = [] {
    const nb::gil_scoped_release unlocked;
    pthread_rwlock_wrlock(&fork_gate);
  };
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(close),
      "after_in_parent"_a = nb::cpp_function([] { pthread_rwlock_unlock(&fork_gate); }));
  pthread_atfork(nullptr, nullptr, [] { fork_gate = kOpenGate; });
}

Array read(StateCell& cell) {
  cell.recover_from_fork();
  const nb::gil_scoped_release unlocked;
  const StateCell::Lock lock = cell.lock();
  if (!cell.array) cell.check_unclaimed();
  return cell.array;
}

void write(StateCell& cell, Array array) {
  cell.recover_from_fork();
  const nb::gil_scoped_release unlocked;
  const StateCell::Lock lock = cell.lock();
  cell.check_unclaimed();
  const ForkDelay delay;
  std::swap(cell.array, array);
  const Array& now = cell.array;
  cell_epoch += array.dtype() != now.dtype() || array.shape() != now.shape() ||
                array.device() != now.device();
}

}  // namespace

void StateCell::recover_from_fork() {
  if (generation_ == fork_generation()) return;
  std::construct_at(&mutex_);
  is_claimed = false;
  generation_ = fork_generation();
}

StateCell::Lock StateCell::lock() {
  Lock lock(mutex_, std::try_to_lock);
  while (!lock && !lock.try_lock_for(std::chrono::milliseconds(20))) runtime::check_interrupt();
  return lock;
}

void StateCell::check_unclaimed() const {
  if (!is_claimed) return;
  fail(ErrorKind::Value,
       "a state cannot be changed by a callback or signal handler during its own call");
}

// Locking fails only on the thread that is about to fork, whose other hooks may use a state.
ForkDelay::ForkDelay() : is_held_(pthread_rwlock_rdlock(&fork_gate) == 0) {}

ForkDelay::~ForkDelay() {
  if (is_held_) pthread_rwlock_unlock(&fork_gate);
}

void bind_state(nb::module_& module) {
  nb::class_<StateCell>(module, "StateCell")
      .def(nb::init<Array>())
      .def("get", [](StateCell& self) { return to_kiln_array(read(self)); })
      .def("set", write);
  guard_forks();
}

}  // namespace kiln::python
