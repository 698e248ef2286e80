#include "cache/recovery.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "cache/pages.h"
#include "cache/store.h"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;
using Mode = Connection::Mode;

// A page does not say whose it is, but the tables of store.cc differ in width.
constexpr size_t kSettingsWidth = 2, kContentsWidth = 3, kNamesWidth = 4, kEntriesWidth = 5;

class Salvage {
 public:
  Salvage(const std::string& path, const Descriptor& file) : file_(file) {
    list_names(path);
    read_names();
  }

  // Finds the named modules that pass their checksums, and copies them to `store` if there is one.
  void rescue(Store* store) {
    std::map<std::string, std::string> labels;
    scan(kEntriesWidth, [&](Fields row) { labels[row[0].bytes] = std::move(row[2].bytes); });
    scan(kContentsWidth, [&](const Fields& row) {
      const std::string &id = row[0].bytes, &bytes = row[2].bytes;
      if (checksum(id, bytes) != row[1].bytes) return;
      for (const auto& [name, saved] : names_by_id_[id]) {
        if (store != nullptr) store->put_named(name, labels[id], bytes, saved);
        kept_.insert(name);
        lost_.erase(name);
      }
    });
    if (store != nullptr && limit_) store->set_limit(*limit_);
  }

  std::string report() const {
    std::string text = fmt::format("named modules kept: {}", kept_.size());
    if (!lost_.empty()) text += fmt::format("; lost: {:?}", fmt::join(lost_, ", "));
    if (!knows_all_names_) text += "; the list of names is damaged, so others may be lost";
    return text;
  }

 private:
  // Every name is in the table and in its index, so either one, if whole, tells what is missing.
  void list_names(const std::string& path) {
    for (const char* query : {"SELECT name FROM names NOT INDEXED",
                              "SELECT name FROM names INDEXED BY sqlite_autoindex_names_1 "
                              "WHERE name >= ''"}) {
      try {
        Connection(path, Mode::Rescue).run(query, {}, [&](const Row& row) {
          lost_.insert(row.bytes(0));
        });
        knows_all_names_ = true;
      } catch (const Error& error) {
        log_detail("while listing named modules: {}", error.what());
      }
    }
  }

  void read_names() {
    std::map<std::string, Fields> latest;
    const auto wants = [](size_t width, const std::string& first) {
      return width == kNamesWidth || (width == kSettingsWidth && first == "limit");
    };
    scan_rows(file_, wants, [&](const Fields& row) {
      if (row.size() == kSettingsWidth) {
        limit_ = row[1].number;
      } else if (checksum(row[0].bytes, row[1].bytes) == row[2].bytes) {
        Fields& known = latest[row[0].bytes];
        if (known.empty() || known[3].number < row[3].number) known = row;
      }
    });
    for (const auto& [name, row] : latest) {
      names_by_id_[row[1].bytes][name] = row[3].number;
      lost_.insert(name);
    }
  }

  // The rows of one table that belong to a named module.
  void scan(size_t table_width, const std::function<void(Fields)>& visit) const {
    const auto wants = [&](size_t width, const std::string& id) {
      return width == table_width && names_by_id_.contains(id);
    };
    if (!names_by_id_.empty()) scan_rows(file_, wants, visit);
  }

  const Descriptor& file_;
  std::map<std::string, std::map<std::string, int64_t>> names_by_id_;  // With when each was saved.
  std::set<std::string> kept_, lost_;
  std::optional<int64_t> limit_;
  bool knows_all_names_ = false;
};

void discard(const std::string& path) {
  unlink(path.c_str());
  unlink((path + "-journal").c_str());
}

// An empty file is an empty cache.
void create_like(const std::string& path, const Descriptor& model) {
  discard(path);
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  struct stat status{};
  if (!file || fstat(model.number(), &status) != 0) {
    fail(ErrorKind::File, "cannot create '{}': {}", path, last_system_error());
  }
  if (fchown(file.number(), status.st_uid, status.st_gid) != 0) {
    log_detail("'{}' has a new owner: {}", path, last_system_error());
  }
  fchmod(file.number(), status.st_mode & ACCESSPERMS);
}

// A second link keeps `path` from ever being absent, on a file system that has links.
void swap_in(const std::string& draft, const std::string& path, const std::string& aside) {
  rename((path + "-journal").c_str(), (aside + "-journal").c_str());
  const bool is_kept =
      link(path.c_str(), aside.c_str()) == 0 || rename(path.c_str(), aside.c_str()) == 0;
  if (!is_kept || rename(draft.c_str(), path.c_str()) != 0) {
    fail(ErrorKind::File, "{}", last_system_error());
  }
}

}  // namespace

bool is_cache(const std::string& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
  const Turn turn;
  return application_id(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC))) == kApplicationId;
}

void refuse_to_overwrite_cache(const std::string& path) {
  if (!is_cache(path)) return;
  fail(ErrorKind::File,
       "'{}' is a Kiln cache, and writing over it would lose its named modules; choose another "
       "file, or keep a module in the cache by giving it a name",
       path);
}

std::string assess_damage(const std::string& path) {
  const Turn turn;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  Salvage salvage(path, file);
  salvage.rescue(nullptr);
  return salvage.report();
}

void replace_damaged(const std::string& path, ino_t inode, const Damage& damage, int patience) {
  const Turn turn;
  const std::string real = fs::is_symlink(path) ? fs::weakly_canonical(path).string() : path;
  const Descriptor file(open(real.c_str(), O_RDWR | O_CLOEXEC));
  const bool is_locked = file && lock_whole(file, patience);
  if (inode_of(real) != inode) return;
  if (!file) throw damage;
  if (!is_locked) throw Locked(ErrorKind::File, fmt::format("{}, and is locked", damage.what()));
  const std::string draft = real + ".rescued";
  const std::string aside = fmt::format("{}.damaged-{}-{}", real, std::time(nullptr), inode);
  Salvage salvage(real, file);
  try {
    create_like(draft, file);
    {
      Store store(draft, Mode::Write, patience);
      salvage.rescue(&store);
    }
    swap_in(draft, real, aside);
  } catch (const Error& error) {
    discard(draft);
    fail(ErrorKind::File, "{}, and cannot be replaced: {}", damage.what(), error.what());
  }
  warn("{}; it is now '{}', and a new one takes its place ({})", damage.what(), aside,
       salvage.report());
}

}  // namespace kiln::cache
