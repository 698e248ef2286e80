// Stopping a long call, wait or compile from another thread, or from a signal handler:
//
//   kiln::Cancellation stop;  // Elsewhere: stop.cancel();
//   const kiln::CancelScope scope(stop);
//   f(x);                     // Throws kiln::Cancelled.
#pragma once

#include <atomic>
#include <stdexcept>

namespace kiln {

// It is no kiln::Error, so that code which recovers from a failure does not go on regardless.
class Cancelled : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Any thread may use one, and so may a signal handler. It stays cancelled until it is reset.
class Cancellation {
 public:
  void cancel() noexcept { is_cancelled_ = true; }
  void reset() noexcept { is_cancelled_ = false; }
  bool is_cancelled() const noexcept { return is_cancelled_; }

 private:
  std::atomic<bool> is_cancelled_ = false;
};

// While it exists, Kiln's work for this thread obeys the cancellation, and no other.
class CancelScope {
 public:
  explicit CancelScope(const Cancellation& cancellation);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  const Cancellation* outer_;
};

}  // namespace kiln
