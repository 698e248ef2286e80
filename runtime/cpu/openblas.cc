#include "runtime/cpu/openblas.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "base/log.h"
#include "kiln/error.h"
#include "runtime/cpu/large_stack.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/interrupt.h"

namespace kiln::runtime::cpu {

OpenBlas::OpenBlas() {
  constexpr std::string_view kKey = "MAX_THREADS=";
  const std::string_view build = function<const char* (*)()>("openblas_get_config")();
  if (const size_t at = build.find(kKey); at != std::string_view::npos) {
    std::from_chars(build.data() + at + kKey.size(), build.data() + build.size(), most_threads_);
  }
  open_admissions();
}

OpenBlas& OpenBlas::get() {
  static OpenBlas* const kInstance = [] {
    auto* library = new OpenBlas;
    // A forked child has none of the threads that were inside.
    static OpenBlas* const kInherited = library;
    pthread_atfork(nullptr, nullptr, [] { kInherited->open_admissions(); });
    return library;
  }();
  // The thread count is the whole process's, so it is left alone unless the user asked.
  static std::atomic<bool> has_set_threads = false;
  if (!has_set_threads && std::getenv("KILN_THREADS") != nullptr) {
    kInstance->function<void (*)(int)>("openblas_set_num_threads")(thread_count());
    has_set_threads = true;
  }
  return *kInstance;
}

void OpenBlas::open_admissions() { sem_init(&admissions_, 0, most_threads_); }

void OpenBlas::lock() {
  while (sem_wait(&admissions_) != 0) {  // A signal ended the wait.
  }
}

void OpenBlas::unlock() { sem_post(&admissions_); }

void for_each_matrix(int64_t batch, double operations_each,
                     const std::function<void(int64_t)>& body) {
  OpenBlas& library = OpenBlas::get();
  if (operations_each > kLargestSerialProduct) {
    for (int64_t i = 0; i < batch; ++i) {
      const ExitHold hold;
      const std::lock_guard admission(library);
      run_on_large_stack([&] { body(i); });
    }
    return;
  }
  const ExitHold hold;
  const auto chunk =
      std::max<int64_t>(static_cast<int64_t>(kLargestSerialProduct / (operations_each + 256)), 1);
  parallel_each((batch + chunk - 1) / chunk, [&](int64_t first) {
    const std::lock_guard admission(library);
    for (int64_t i = first * chunk; i < std::min(batch, (first + 1) * chunk); ++i) body(i);
  });
}

void preload_openblas() {
  try {
    OpenBlas::get();
  } catch (const Error& error) {
    log_detail("{}", error.what());  // Whatever needs the library will report it.
  }
}

}  // namespace kiln::runtime::cpu
