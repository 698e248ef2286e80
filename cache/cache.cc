#include "cache/cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <ctime>
#include <filesystem>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/fork.h"
#include "base/log.h"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;
using Mode = Connection::Mode;

// Milliseconds to wait for another process: briefly if compiling would do as well.
constexpr int kShortWait = 3'000, kLongWait = 60'000;
// A miss looks into no more of the other hosts' files than this.
constexpr int kMostRemoteFiles = 8;

void warn_once(const std::string& subject, std::string_view problem) {
  static auto* const kMutex = new ForkSafeMutex;
  static auto* const kWarned = new std::set<std::string>;
  const std::lock_guard lock(*kMutex);
  if (kWarned->insert(subject).second) {
    warn("{}; going on without it", problem);
  } else {
    log_detail("{}", problem);
  }
}

// Zero if there is no such file.
ino_t inode_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

Store open_layer(const Layer& layer, int patience) {
  return {layer.path, layer.is_remote ? Mode::Unlocked : Mode::Read, patience};
}

// Copies the named modules that can still be read, since nothing can make those again.
void rescue_names(const std::string& damaged, const std::string& path) {
  const auto attempt = [](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      log_detail("while rescuing named modules: {}", error.what());
    }
  };
  std::vector<Entry> entries;
  attempt([&] { entries = Store(damaged, Mode::Rescue, 0).list(); });
  for (const Entry& entry : entries) {
    for (const std::string& name : entry.names) {
      attempt([&] {
        const std::optional<Named> named = Store(damaged, Mode::Rescue, 0).find_named(name);
        if (named) Store(path, Mode::Create, kLongWait).put_named(name, entry.label, named->bytes);
      });
    }
  }
}

// Of the processes that find the same damage, only one moves the file.
void set_aside(const std::string& path, ino_t inode, const Damage& damage) {
  const std::string aside = fmt::format("{}.damaged-{}-{}", path, std::time(nullptr), inode);
  {
    const Descriptor folder(open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
    if (flock(folder.number(), LOCK_EX | LOCK_NB) != 0) throw damage;
    const bool is_same = inode_of(path) == inode;
    if (is_same) rename((path + "-journal").c_str(), (aside + "-journal").c_str());
    const bool moved = is_same && rename(path.c_str(), aside.c_str()) == 0;
    flock(folder.number(), LOCK_UN);  // A child forked meanwhile would hold it past the close.
    if (!is_same) return;
    if (!moved) throw damage;
  }
  warn("{}; it is now '{}', and a new one takes its place", damage.what(), aside);
  rescue_names(aside, path);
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

void Cache::use_writable(Mode mode, int patience, const std::function<void(Store&)>& action) const {
  std::error_code ignored;
  if (fs::exists(path(), ignored) && !fs::is_regular_file(path(), ignored)) {
    fail(ErrorKind::File, "the cache '{}' must be a file, such as DIR/cache.db", path());
  }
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
      set_aside(path(), inode, damage);
    }
  }
}

std::optional<std::string> Cache::find(const Key& key) const {
  std::optional<std::string> found;
  std::string reason = location_.is_off ? "the cache is off" : "the cache is empty";
  try {
    if (!location_.is_off) {
      use_writable(Mode::Write, kShortWait, [&](const Store& store) {
        found = store.find(key);
        if (found) store.touch(key);
        if (!found && log_level() == LogLevel::Detail) reason = store.explain_miss(key);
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
      found = open_layer(layer, kShortWait).find(key);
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
    use_writable(Mode::Create, kShortWait, [&](Store& store) { store.put(key, label, bytes); });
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
    use_writable(Mode::Write, kLongWait,
                 [&](const Store& store) { best = store.find_named(name); });
  }
  int group = 0;
  for (const Layer& layer : location_.readable) {
    if (best && layer.group != group) break;
    group = layer.group;
    if (layer.is_remote && inode_of(layer.path) == 0) continue;
    std::optional<Named> named = open_layer(layer, kLongWait).find_named(name);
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
  use_writable(Mode::Create, kLongWait, [&](Store& store) { store.put_named(name, label, bytes); });
}

}  // namespace kiln::cache
