// How long work learns that it is to stop. Nothing is stopped from outside: loops and waits call
// check_interrupt, which throws.
#pragma once

#include <exception>
#include <functional>

#include "kiln/cancel.h"
#include "runtime/module_format.h"

namespace kiln::runtime {

// A front end's own reasons to stop, as Python's signals are.
struct Interrupter {
  bool (*watches_this_thread)();
  void (*check)();  // Throws to stop the work. It is called often, and on every thread.
  void (*put_off)(const std::exception_ptr&);  // Takes back what `check` threw in a destructor.
};
void set_interrupter(const Interrupter& interrupter);

// Sets the cancellation that this thread obeys, or null for none, and returns the one before.
const Cancellation* obey(const Cancellation* cancellation);

// Whether anything could interrupt this thread. If not, it may as well block.
bool is_interruptible();
void check_interrupt();
// The same for the thread's cancellation alone, which is cheap enough for every call.
void check_cancellation();
// Runs `action` where nothing may be thrown. An interrupt ends it, and is raised later.
void put_off_interrupts(const std::function<void()>& action) noexcept;

// Calls `is_done` until it is true, ever less often, and checks for interrupts meanwhile.
void poll_until(const std::function<bool()>& is_done);

// In its scope, this thread is not interrupted.
class Uninterruptible {
 public:
  Uninterruptible();
  Uninterruptible(const Uninterruptible&) = delete;
  Uninterruptible& operator=(const Uninterruptible&) = delete;
  ~Uninterruptible();
};

// A format::ShouldStop. No exception can pass through generated code, so this keeps the interrupt
// for throw_stopped.
bool should_stop() noexcept;
// For a Status of format::Status::kStopped.
[[noreturn]] void throw_stopped();

// A device's loops watch their Status. The first of these says that they are this thread's, and the
// second stops them if they are.
void claim_loops(format::Status& status);
void stop_own_loops(format::Status& status);

// For work that cannot check often, as a compiler cannot. If this thread is interrupted, the work
// is cancelled and left to end on a thread of its own, so it must own all that it uses.
void run_abandonable(std::function<void()> work);

// Marks code that would crash if exit() ran the process's static destructors under it.
class ExitHold {
 public:
  ExitHold();
  ExitHold(const ExitHold&) = delete;
  ExitHold& operator=(const ExitHold&) = delete;
  ~ExitHold();
};
void wait_for_exit_holds();

}  // namespace kiln::runtime
