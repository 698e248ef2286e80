// The cache: a writable file over any number of read-only ones. It knows nothing of graphs. Any
// number of threads and processes may use one at once.
#pragma once

#include "cache/location.h"
#include "cache/store.h"

namespace kiln::cache {

inline constexpr size_t kMaxNameBytes = 1024;
// Milliseconds to wait for another process: briefly if compiling would do as well.
inline constexpr int kShortWait = 3'000, kLongWait = 60'000;

class Cache {
 public:
  // `check` is called several times a second while another process holds a lock, and may throw
  // anything but an Error to end the wait.
  using Check = void (*)();
  explicit Cache(Location location, Check check = nullptr)
      : location_(std::move(location)), check_(check) {}
  explicit Cache(const std::string& setting, Check check = nullptr)
      : Cache(Location(setting), check) {}

  // These two only save time, so a failure is a warning, given once, and then a miss.
  std::optional<std::string> find(const Key& key) const;
  void put(const Key& key, std::string_view label, std::string_view bytes) const;

  // Failures of these are File errors.
  std::string find_named(std::string_view name) const;
  void put_named(std::string_view name, std::string_view label, std::string_view bytes) const;

  // The writable file. A File error if there is none.
  const std::string& path() const;

  // Runs `action` on the writable file. If that is damaged, replaces it and starts again.
  void use_writable(Connection::Mode mode, int patience,
                    const std::function<void(Store&)>& action) const;

 private:
  // Each gives `action` a short patience, and repeats it while it finds the file locked.
  void waiting(int milliseconds, const std::function<void(int)>& action) const;
  void waiting_once(const std::string& path, const std::function<void(int)>& action) const;

  Location location_;
  Check check_;
};

}  // namespace kiln::cache
