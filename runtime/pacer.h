// Keeps a loop of the plan from running far ahead of its devices. An interrupted call must wait for
// the work that it has queued, so there should never be much.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace kiln::runtime {

class Pacer {
 public:
  // Work is counted in bytes moved.
  void add(int64_t bytes) { queued_ += static_cast<double>(std::max(bytes, kBytesForALaunch)); }
  bool is_ahead() const { return queued_ > allowance_; }

  // Calls `wait`, and sets the next allowance from how long the last one took.
  template <typename Wait>
  void catch_up(Wait wait) {
    const Clock::time_point start = last_ == Clock::time_point() ? Clock::now() : last_;
    wait();
    last_ = Clock::now();
    const double seconds = std::chrono::duration<double>(last_ - start).count();
    allowance_ = queued_ * kSecondsAhead / std::max(seconds, kSecondsAhead / kMostGrowth);
    queued_ = 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int64_t kBytesForALaunch = 1
                                              << 20;  // So the first wait is after 1,024 or fewer.
  static constexpr double kSecondsAhead = 0.1, kMostGrowth = 16;

  double queued_ = 0, allowance_ = 1 << 30;
  Clock::time_point last_;
};

}  // namespace kiln::runtime
