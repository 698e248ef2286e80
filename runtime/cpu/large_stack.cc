#include "runtime/cpu/large_stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <memory>

#include "base/fail.h"
#include "runtime/spares.h"

namespace kiln::runtime::cpu {
namespace {

constexpr size_t kEnoughBytes = size_t{7} << 20;  // A usual stack, of 8 MiB, has this much left.
constexpr size_t kStackBytes = size_t{16} << 20;
constexpr size_t kGuardBytes = size_t{1} << 20;  // More than any one frame of OpenBLAS's.

// False, too, on a stack that is not the thread's own, as a coroutine's is not.
bool has_room() {
  struct Bounds {
    void* lowest = nullptr;
    size_t size = 0;
  };
  thread_local const Bounds kOwn = [] {
    Bounds bounds;
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return bounds;
    pthread_attr_getstack(&attributes, &bounds.lowest, &bounds.size);
    pthread_attr_destroy(&attributes);
    return bounds;
  }();
  const uintptr_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                         reinterpret_cast<uintptr_t>(kOwn.lowest);
  return room >= kEnoughBytes && room <= kOwn.size;
}

class Stack {
 public:
  Stack() {
    if (memory_ == MAP_FAILED) fail(ErrorKind::OutOfMemory, "out of memory on cpu, for a stack");
    mprotect(memory_, kGuardBytes, PROT_NONE);
  }
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;
  ~Stack() { munmap(memory_, kStackBytes); }

  void run(const std::function<void()>& task) {
    thread_local const std::function<void()>* current = nullptr;  // makecontext passes only ints.
    current = &task;
    ucontext_t caller;
    ucontext_t callee;
    getcontext(&callee);
    callee.uc_stack = {.ss_sp = memory_, .ss_size = kStackBytes};
    callee.uc_link = &caller;
    makecontext(&callee, [] { (*current)(); }, 0);
    swapcontext(&caller, &callee);
    current = nullptr;
  }

 private:
  void* memory_ = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
};

}  // namespace

void run_on_large_stack(const std::function<void()>& task) {
  if (has_room()) {
    task();
    return;
  }
  static auto* const kStacks = new Spares<Stack>;
  std::unique_ptr<Stack> stack = kStacks->take();
  if (!stack) stack = std::make_unique<Stack>();
  stack->run(task);
  kStacks->put_back(std::move(stack));
}

}  // namespace kiln::runtime::cpu
