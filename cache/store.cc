#include "cache/store.h"

#include <fmt/format.h>

#include <chrono>
#include <csignal>
#include <sstream>

#include "base/digest.h"
#include "base/fail.h"
#include "base/log.h"

namespace kiln::cache {
namespace {

// The bytes have a table of their own, so that marking an entry as used does not rewrite them.
constexpr const char* kSchema = R"(
  CREATE TABLE entries (id TEXT PRIMARY KEY, parts TEXT, label TEXT, size INTEGER, used INTEGER);
  CREATE TABLE contents (id TEXT PRIMARY KEY, checksum TEXT, bytes BLOB);
  CREATE TABLE names (name TEXT PRIMARY KEY, id TEXT, checksum TEXT, saved INTEGER);
  CREATE TABLE settings (name TEXT PRIMARY KEY, value INTEGER);
)";

int64_t now() {
  using namespace std::chrono;
  return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

// Puts off the signals that would end this thread's process.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// The parts of `wanted` that `stored` does not have.
std::string differences(const std::string& wanted, const std::string& stored) {
  std::istringstream lines(wanted);
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    if (('\n' + stored).find('\n' + line + '\n') == std::string::npos) text += "\n  " + line;
  }
  return text;
}

}  // namespace

std::string checksum(std::string_view owner, std::string_view bytes) {
  return digest(digest(bytes).append(owner));
}

void Key::add(std::string_view part, std::string_view value) {
  parts += fmt::format("{}: {:?}\n", part, value);
}

std::string Key::id() const { return digest(parts); }

Store::Store(const std::string& path, Connection::Mode mode, int patience)
    : path_(path), connection_(path, mode, patience) {
  // Wiping what is deleted, and temporary files, would need room on a full disk. Spilling would
  // wait for the lock before the commit does.
  connection_.script(
      "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; PRAGMA secure_delete = OFF;"
      "PRAGMA temp_store = MEMORY; PRAGMA cache_spill = OFF");
  is_empty_ = !has_schema();
}

bool Store::has_schema() const {
  const bool has_tables = connection_.number("SELECT count(*) FROM sqlite_master") != 0;
  const int64_t owner = connection_.number("PRAGMA application_id");
  // Another process may have made the tables between the two questions.
  if (!has_tables && (owner == 0 || owner == kApplicationId)) return false;
  if (owner != kApplicationId) {
    fail(ErrorKind::File, "'{}' is another program's database, not a Kiln cache", path_);
  }
  if (const int64_t version = connection_.number("PRAGMA user_version"); version > kSchemaVersion) {
    fail(ErrorKind::File,
         "the cache '{}' has schema {}, and this Kiln reads up to {}: upgrade Kiln, or choose "
         "another file",
         path_, version, kSchemaVersion);
  }
  return true;
}

// The rollback journal alone makes a killed process harmless. Waiting for the disk guards against a
// power cut too, and is worth its time only in a file with entries that cannot be made again.
void Store::begin_write(bool durable) {
  durable =
      durable || (!is_empty_ && connection_.number("SELECT EXISTS (SELECT 1 FROM names)") != 0);
  connection_.script(durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = OFF");
  if (is_empty_) connection_.script("PRAGMA auto_vacuum = FULL");
  connection_.script("BEGIN IMMEDIATE");
  if (is_empty_ && !has_schema()) {
    connection_.script(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}; {}",
                                   kApplicationId, kSchemaVersion, kSchema)
                           .c_str());
  }
  is_empty_ = false;
}

// The journal needs room before the change has made any, so a full disk gets one in memory. That
// does not outlive the process, which is why it is the last resort.
void Store::shrink(const std::function<void()>& change) {
  const auto transact = [&] {
    begin_write(false);
    change();
    connection_.script("COMMIT");
  };
  try {
    transact();
  } catch (const NoRoom&) {
    connection_.roll_back();
    is_empty_ = !has_schema();
    const SignalsHeld held;
    connection_.script("PRAGMA journal_mode = MEMORY");
    transact();
    connection_.script("PRAGMA journal_mode = DELETE");
  }
}

std::optional<std::string> Store::read(std::string_view id) const {
  std::optional<std::string> found;
  connection_.run("SELECT bytes, checksum FROM contents WHERE id = ?", {id}, [&](const Row& row) {
    found = row.bytes(0);
    if (checksum(id, *found) != row.bytes(1)) found.reset();
  });
  return found;
}

std::optional<std::string> Store::find(const Key& key) const {
  return is_empty_ ? std::nullopt : read(key.id());
}

std::string Store::explain_miss(const Key& key) const {
  if (is_empty_) return "the cache is empty";
  if (connection_.number("SELECT count(*) FROM entries WHERE id = ?", {key.id()}) != 0) {
    return "the entry is damaged";
  }
  const std::string first = key.parts.substr(0, key.parts.find('\n') + 1);
  std::string nearest;
  connection_.run("SELECT parts FROM entries WHERE instr(parts, ?) = 1", {first},
                  [&](const Row& row) {
                    const std::string lacking = differences(key.parts, row.bytes(0));
                    if (nearest.empty() || lacking.size() < nearest.size()) nearest = lacking;
                  });
  return nearest.empty() ? "no entry has this " + first.substr(0, first.find(':'))
                         : "the nearest entry was not made with" + nearest;
}

void Store::touch(const Key& key) const {
  connection_.wait_up_to(0);
  try {
    // The row keeps its size and its place, so a write that stops halfway breaks nothing.
    connection_.script("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY");
    connection_.run("UPDATE entries SET used = ? WHERE id = ?", {now(), key.id()});
  } catch (const Error& error) {
    log_detail("not marking an entry as used: {}", error.what());
  }
}

void Store::write(const Key& key, std::string_view label, std::string_view bytes) const {
  const std::string id = key.id();
  connection_.run("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)",
                  {id, key.parts, label, std::ssize(bytes), now()});
  connection_.run("REPLACE INTO contents VALUES (?, ?, ?)", {id, checksum(id, bytes), Blob{bytes}});
  const int64_t most = limit();
  if (connection_.number("PRAGMA page_count") * connection_.number("PRAGMA page_size") > most) {
    evict(most);
  }
}

void Store::put(const Key& key, std::string_view label, std::string_view bytes) {
  begin_write(false);
  write(key, label, bytes);
  connection_.script("COMMIT");
}

std::optional<Named> Store::find_named(std::string_view name) const {
  if (is_empty_) return std::nullopt;
  std::optional<Named> found;
  // Reading while the outer statement is open keeps both in one transaction.
  connection_.run("SELECT id, checksum, saved FROM names WHERE name = ?", {name},
                  [&](const Row& row) {
                    std::optional<std::string> bytes = read(row.bytes(0));
                    if (!bytes || checksum(name, row.bytes(0)) != row.bytes(1)) {
                      fail(ErrorKind::File, "the module {:?} in '{}' is damaged; compile it again",
                           name, path_);
                    }
                    found = {std::move(*bytes), row.number(2)};
                  });
  return found;
}

// The key is the bytes themselves, so a named entry owes nothing to the build that made it.
void Store::put_named(std::string_view name, std::string_view label, std::string_view bytes,
                      std::optional<int64_t> saved) {
  Key key;
  key.add("contents", digest(bytes));
  begin_write(true);
  connection_.run("REPLACE INTO names VALUES (?, ?, ?, ?)",
                  {name, key.id(), checksum(name, key.id()), saved.value_or(now())});
  write(key, label, bytes);
  connection_.script("COMMIT");
}

bool Store::remove_name(std::string_view name) {
  shrink([&] { connection_.run("DELETE FROM names WHERE name = ?", {name}); });
  return connection_.number("SELECT changes()") != 0;
}

void Store::remove_names() {
  shrink([&] { connection_.script("DELETE FROM names"); });
}

std::vector<Entry> Store::list() const {
  std::vector<Entry> entries;
  if (is_empty_) return entries;
  connection_.run(
      "SELECT id, label, size, used, name FROM entries LEFT JOIN names USING (id) "
      "ORDER BY used DESC, id, name",
      {}, [&](const Row& row) {
        if (entries.empty() || entries.back().id != row.bytes(0)) {
          entries.push_back({row.bytes(0), row.bytes(1), {}, row.number(2), row.number(3)});
        }
        if (!row.bytes(4).empty()) entries.back().names.push_back(row.bytes(4));
      });
  return entries;
}

std::vector<std::string> Store::verify() const {
  std::vector<std::string> faults;
  if (is_empty_) return faults;
  connection_.run("PRAGMA integrity_check", {}, [&](const Row& row) {
    if (row.bytes(0) != "ok") faults.push_back(row.bytes(0));
  });
  connection_.run("SELECT id FROM entries", {}, [&](const Row& row) {
    if (!read(row.bytes(0))) faults.push_back(fmt::format("entry {:?} is damaged", row.bytes(0)));
  });
  connection_.run("SELECT name, id, checksum FROM names", {}, [&](const Row& row) {
    if (!read(row.bytes(1)) || checksum(row.bytes(0), row.bytes(1)) != row.bytes(2)) {
      faults.push_back(fmt::format("the module {:?} is damaged", row.bytes(0)));
    }
  });
  return faults;
}

int64_t Store::limit() const {
  if (is_empty_) return kDefaultLimit;
  return connection_.number("SELECT coalesce(max(value), ?) FROM settings WHERE name = 'limit'",
                            {kDefaultLimit});
}

void Store::set_limit(int64_t bytes) {
  shrink([&] {
    connection_.run("REPLACE INTO settings VALUES ('limit', ?)", {bytes});
    evict(bytes);
  });
}

void Store::prune(int64_t bytes) {
  shrink([&] { evict(bytes); });
}

void Store::evict(int64_t bytes) const {
  // A floating-point total cannot overflow, whatever a damaged row holds.
  auto excess = static_cast<double>(connection_.number("SELECT total(size) FROM entries")) -
                static_cast<double>(bytes);
  std::vector<std::string> victims;
  connection_.run(
      "SELECT id, size FROM entries WHERE id NOT IN (SELECT id FROM names) ORDER BY used", {},
      [&](const Row& row) {
        if (excess > 0 || bytes == 0) victims.push_back(row.bytes(0));
        excess -= static_cast<double>(row.number(1));
      });
  for (const std::string& id : victims) {
    connection_.run("DELETE FROM entries WHERE id = ?", {id});
    connection_.run("DELETE FROM contents WHERE id = ?", {id});
  }
}

}  // namespace kiln::cache
