// Objects that are costly to make and serve one caller at a time. There is no lock, so threads do
// not wait for each other and a fork leaves nothing held.
#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace kiln::runtime {

template <typename T>
class Spares {
 public:
  Spares() = default;
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;
  ~Spares() {
    for (Slot& slot : slots_) delete slot.spare.load();
  }

  // Null if there is none. A thread tends to get back the one that it used last.
  std::unique_ptr<T> take() {
    for (size_t i = 0, first = home(); i < kSlots; ++i) {
      std::atomic<T*>& spare = slots_[(first + i) % kSlots].spare;
      if (spare.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* taken = spare.exchange(nullptr, std::memory_order_acquire)) {
        return std::unique_ptr<T>(taken);
      }
    }
    return nullptr;
  }

  void put_back(std::unique_ptr<T> object) {
    T* const kept = object.release();
    for (size_t i = 0, first = home(); i < kSlots; ++i) {
      T* vacant = nullptr;
      if (slots_[(first + i) % kSlots].spare.compare_exchange_strong(vacant, kept)) return;
    }
    delete kept;
  }

 private:
  static constexpr size_t kSlots = 64;

  struct alignas(64) Slot {
    std::atomic<T*> spare = nullptr;
  };

  static size_t home() {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t kHome = threads++;
    return kHome;
  }

  std::array<Slot, kSlots> slots_;
};

}  // namespace kiln::runtime
