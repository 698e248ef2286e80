// OpenBLAS, and the care that it needs from those who call it on many threads.
#pragma once

#include <semaphore.h>

#include <cstdint>
#include <functional>
#include <string>

#include "base/shared_library.h"

namespace kiln::runtime::cpu {

class OpenBlas {
 public:
  // Opens it on first use. A Device error if it is missing.
  static OpenBlas& get();

  template <typename Pointer>
  Pointer function(const std::string& name) const {
    const std::string prefixed = "scipy_" + name;
    return library_.function<Pointer>(library_.find(prefixed) != nullptr ? prefixed : name);
  }

  // Hold these round each call. OpenBLAS has a fixed number of buffers, and each thread inside it
  // takes one, so this admits no more threads than it was built for.
  void lock();
  void unlock();

 private:
  OpenBlas();
  void open_admissions();

  SharedLibrary library_{{"libscipy_openblas.so", "libopenblas.so.0"},
                         "large matrices need OpenBLAS: install your system's libopenblas, or "
                         "scipy-openblas32 from PyPI"};
  int most_threads_ = 24;  // For a build that does not say: every one has 50 buffers or more.
  sem_t admissions_{};
};

// From this many multiplications on, OpenBLAS may start threads of its own. It then keeps half a
// megabyte or more on the caller's stack for each level of its recursion.
inline constexpr int kLargestSerialProduct = 1 << 18;

// OpenBLAS spreads a large matrix over its threads. Small ones are spread over Kiln's.
void for_each_matrix(int64_t batch, double operations_each,
                     const std::function<void(int64_t)>& body);

// Opens OpenBLAS now if it is installed. Tools that limit BLAS threads, as threadpoolctl does, act
// only on the libraries that are loaded when they are asked.
void preload_openblas();

}  // namespace kiln::runtime::cpu
