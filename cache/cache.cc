#include "cache/cache.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <set>

#include "base/fail.h"
#include "base/fork.h"
#include "base/log.h"
#include "cache/recovery.h"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;
using Mode = Connection::Mode;

// A miss looks into no more of the other hosts' files than this.
constexpr int kMostRemoteFiles = 8;

// Paths that any thread may note.
class PathSet {
 public:
  bool insert(const std::string& path) {
    const std::lock_guard lock(mutex_);
    return paths_.insert(path).second;
  }
  void erase(const std::string& path) {
    const std::lock_guard lock(mutex_);
    paths_.erase(path);
  }
  bool contains(const std::string& path) {
    const std::lock_guard lock(mutex_);
    return paths_.contains(path);
  }

 private:
  ForkSafeMutex mutex_;
  std::set<std::string> paths_;
};

void warn_once(const std::string& subject, std::string_view problem) {
  static auto* const kWarned = new PathSet;
  if (kWarned->insert(subject)) {
    warn("{}; going on without it", problem);
  } else {
    log_detail("{}", problem);
  }
}

// The files whose lock this process has waited for in vain, and has not had since.
PathSet& stuck_files() {
  static auto* const kInstance = new PathSet;
  return *kInstance;
}

Store open_layer(const Layer& layer, int patience) {
  return {layer.path, layer.is_remote ? Mode::Unlocked : Mode::Read, patience};
}

[[noreturn]] void leave_alone(const std::string& path) {
  fail(ErrorKind::File, "'{}' is not a Kiln cache, so it is left alone", path);
}

void check_name(std::string_view name) {
  if (name.empty() || name.size() > kMaxNameBytes || name.find('\0') != std::string_view::npos) {
    fail(ErrorKind::Value, "a module's name must have 1 to {} bytes, none of them zero",
         kMaxNameBytes);
  }
}

}  // namespace

const std::string& Cache::path() const {
  if (location_.writable.empty()) fail(ErrorKind::File, "{}", location_.problem);
  return location_.writable;
}

void Cache::waiting(int milliseconds, const std::function<void(int)>& action) const {
  constexpr int kBetweenChecks = 250;
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(milliseconds);
  for (;;) {
    try {
      action(std::min(milliseconds, kBetweenChecks));
      return;
    } catch (const Locked&) {
      if (Clock::now() >= end) throw;
    }
    if (check_ != nullptr) check_();
  }
}

void Cache::waiting_once(const std::string& path, const std::function<void(int)>& action) const {
  try {
    waiting(stuck_files().contains(path) ? 0 : kShortWait, action);
  } catch (const Locked&) {
    stuck_files().insert(path);
    throw;
  }
}

void Cache::use_writable(Mode mode, int patience, const std::function<void(Store&)>& action) const {
  std::error_code ignored;
  if (fs::exists(path(), ignored) && !fs::is_regular_file(path(), ignored)) {
    fail(ErrorKind::File, "the cache '{}' must be a file, such as DIR/cache.db", path());
  }
  // SQLite would take a file of one byte for an empty one, and write over it.
  if (fs::file_size(path(), ignored) == 1 && !location_.is_default) leave_alone(path());
  if (mode == Mode::Create) fs::create_directories(fs::path(path()).parent_path(), ignored);
  for (bool is_retry = false;; is_retry = true) {
    const ino_t inode = inode_of(path());
    if (inode == 0 && mode != Mode::Create) return;
    try {
      Store store(path(), mode, patience);
      action(store);
      return;
    } catch (const Damage& damage) {
      if (is_retry) throw;
      // SQLite says the same of a file that was never a cache. Only the default one is surely
      // Kiln's.
      if (inode_of(path()) == inode && !location_.is_default && !is_cache(path())) {
        leave_alone(path());
      }
      replace_damaged(path(), inode, damage, patience);
    }
  }
}

std::optional<std::string> Cache::find(const Key& key) const {
  std::optional<std::string> found;
  std::string reason = location_.is_off ? "the cache is off" : "the cache is empty";
  try {
    if (!location_.is_off) {
      waiting_once(path(), [&](int patience) {
        use_writable(Mode::Write, patience, [&](const Store& store) {
          found = store.find(key);
          if (found) store.touch(key);
          if (!found && log_level() == LogLevel::Detail) reason = store.explain_miss(key);
        });
      });
    }
  } catch (const Error& error) {
    warn_once(location_.writable, error.what());
    reason = "the cache cannot be used";
  }
  int remote_files = 0;
  for (const Layer& layer : location_.readable) {
    if (found) break;
    const bool is_host_file = layer.is_remote && layer.path.ends_with(".host");
    if (is_host_file && ++remote_files > kMostRemoteFiles) continue;
    if (layer.is_remote && inode_of(layer.path) == 0) continue;
    try {
      waiting_once(layer.path,
                   [&](int patience) { found = open_layer(layer, patience).find(key); });
      stuck_files().erase(layer.path);
    } catch (const Error& error) {
      // Another host may be writing its file just now.
      if (!is_host_file) warn_once(layer.path, error.what());
    }
  }
  log_detail("{}: {}", key.id(), found ? "hit" : "miss: " + reason);
  return found;
}

void Cache::put(const Key& key, std::string_view label, std::string_view bytes) const {
  if (location_.is_off) return;
  try {
    waiting_once(path(), [&](int patience) {
      use_writable(Mode::Create, patience, [&](Store& store) { store.put(key, label, bytes); });
    });
    stuck_files().erase(path());
  } catch (const Error& error) {
    warn_once(location_.writable, error.what());
  }
}

// The first path of the setting that has the name wins, and among its hosts' files the latest save.
// A file that cannot be read is an error, since passing over it could run an older module.
std::string Cache::find_named(std::string_view name) const {
  check_name(name);
  std::optional<Named> best;
  if (!location_.writable.empty()) {
    waiting(kLongWait, [&](int patience) {
      use_writable(Mode::Write, patience,
                   [&](const Store& store) { best = store.find_named(name); });
    });
  }
  int group = 0;
  for (const Layer& layer : location_.readable) {
    if (best && layer.group != group) break;
    group = layer.group;
    if (layer.is_remote && inode_of(layer.path) == 0) continue;
    std::optional<Named> named;
    waiting(kLongWait, [&](int patience) { named = open_layer(layer, patience).find_named(name); });
    if (named && (!best || named->saved > best->saved)) best = std::move(named);
  }
  if (!best) {
    fail(ErrorKind::File, "there is no module named {:?} in {}; ir-compile --name stores one", name,
         location_.readable.empty() ? "'" + path() + "'" : "any of the cache's files");
  }
  return std::move(best->bytes);
}

void Cache::put_named(std::string_view name, std::string_view label, std::string_view bytes) const {
  check_name(name);
  waiting(kLongWait, [&](int patience) {
    use_writable(Mode::Create, patience,
                 [&](Store& store) { store.put_named(name, label, bytes); });
  });
}

}  // namespace kiln::cache
