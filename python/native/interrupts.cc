// Kiln's long work beside the interpreter's own life: signals, and the exit of the process.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>

#include "python/native/native.h"
#include "runtime/interrupt.h"

namespace kiln::python {
namespace {

using namespace std::chrono_literals;

// Taking the GIL from a busy thread takes 5 ms, for which the work stands still.
constexpr std::chrono::milliseconds kSignalInterval = 200ms;

std::atomic<pthread_t> main_thread;  // Python runs signal handlers on no other.
std::atomic<bool> has_finalized = false;
// Those in Kiln that have given up the GIL, and those that were stopped as they tried to take it.
std::atomic<int> unlocked_threads = 0, stopped_threads = 0;

// The GIL orders these, and a locked instruction would show in the time of a small call.
void count_unlocked(int more) {
  unlocked_threads.store(unlocked_threads.load(std::memory_order_relaxed) + more,
                         std::memory_order_relaxed);
}

bool is_main_thread() { return pthread_equal(pthread_self(), main_thread) != 0; }

// Running the handlers is the only way to learn whether one of them raises.
void check_signals() {
  if (has_finalized) throw Cancelled("the process is exiting");
  if (!is_main_thread()) return;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const auto now = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  static std::chrono::nanoseconds last{};
  if (now - last < kSignalInterval || Py_IsInitialized() == 0) return;
  last = now;
  const nb::gil_scoped_acquire locked;
  const nb::error_scope unrelated;  // A destructor may be waiting while an exception unwinds.
  if (PyErr_CheckSignals() != 0) throw Interrupt();
}

void put_off(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (nb::python_error& error) {
    const nb::gil_scoped_acquire locked;
    const nb::error_scope unrelated;
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("a signal handler, while Kiln released an array");
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the process is exiting.
  }
}

// Runs after the interpreter has gone, and before libraries are torn down under daemon threads.
// Their loops now stop. A thread that stays in one kernel needs nothing that is about to go.
void await_daemon_threads() {
  has_finalized = true;
  const auto deadline = std::chrono::steady_clock::now() + 1s;
  while (unlocked_threads > stopped_threads && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  runtime::wait_for_exit_holds();
}

}  // namespace

void bind_interrupts() {
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<pthread_t>(thread.attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    unlocked_threads = 0;
  });
  static constexpr runtime::Interrupter kSignals{is_main_thread, check_signals, put_off};
  runtime::set_interrupter(kSignals);
  Py_AtExit(await_daemon_threads);
}

void StopsHere::sleep_for_ever() {
  ++stopped_threads;
  for (;;) pause();
}

}  // namespace kiln::python

// python/BUILD.bazel has the linker send this module's calls of these functions, nanobind's among
// them, through the wrappers. Each may take the GIL, and so may end the thread.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
#define KILN_WRAP(Result, name, parameters, arguments)                         \
  Result __real_##name parameters;                                             \
  Result __wrap_##name parameters {                                            \
    return kiln::python::call_python([&] { return __real_##name arguments; }); \
  }

extern "C" {
KILN_WRAP(PyGILState_STATE, PyGILState_Ensure, (), ())
KILN_WRAP(PyObject*, PyObject_Call, (PyObject * f, PyObject* args, PyObject* keywords),
          (f, args, keywords))
KILN_WRAP(PyObject*, PyObject_Vectorcall,
          (PyObject * f, PyObject* const* args, size_t count, PyObject* names),
          (f, args, count, names))
KILN_WRAP(PyObject*, PyObject_VectorcallMethod,
          (PyObject * f, PyObject* const* args, size_t count, PyObject* names),
          (f, args, count, names))
KILN_WRAP(PyObject*, PyObject_GetAttr, (PyObject * object, PyObject* name), (object, name))
KILN_WRAP(PyObject*, PyObject_GetAttrString, (PyObject * object, const char* name), (object, name))
KILN_WRAP(PyObject*, PyObject_Str, (PyObject * object), (object))
KILN_WRAP(PyObject*, PyIter_Next, (PyObject * iterator), (iterator))

PyThreadState* __real_PyEval_SaveThread();
PyThreadState* __wrap_PyEval_SaveThread() {
  kiln::python::count_unlocked(1);
  return __real_PyEval_SaveThread();
}

void __real_PyEval_RestoreThread(PyThreadState* state);
void __wrap_PyEval_RestoreThread(PyThreadState* state) {
  kiln::python::call_python([&] { return __real_PyEval_RestoreThread(state), 0; });
  kiln::python::count_unlocked(-1);
}

void __real_Py_DecRef(PyObject* object);
void __wrap_Py_DecRef(PyObject* object) {
  kiln::python::call_python([&] { return __real_Py_DecRef(object), 0; });
}

void __real__Py_DecRef(PyObject* object);
void __wrap__Py_DecRef(PyObject* object) {
  kiln::python::call_python([&] { return __real__Py_DecRef(object), 0; });
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
