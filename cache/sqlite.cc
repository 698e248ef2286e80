#include "cache/sqlite.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include <cctype>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/fork.h"
#include "base/shared_library.h"

namespace kiln::cache {
namespace {

// A second copy of SQLite in the process would undo this one's locks, so Kiln carries none.
struct Sqlite {
  SharedLibrary library{{"libsqlite3.so.0"}, "the cache needs your system's SQLite 3 library"};
  KILN_IMPORT(sqlite3_open_v2);
  KILN_IMPORT(sqlite3_close_v2);
  KILN_IMPORT(sqlite3_busy_timeout);
  KILN_IMPORT(sqlite3_errmsg);
  KILN_IMPORT(sqlite3_system_errno);
  KILN_IMPORT(sqlite3_get_autocommit);
  KILN_IMPORT(sqlite3_exec);
  KILN_IMPORT(sqlite3_prepare_v2);
  KILN_IMPORT(sqlite3_finalize);
  KILN_IMPORT(sqlite3_step);
  KILN_IMPORT(sqlite3_bind_int64);
  KILN_IMPORT(sqlite3_bind_text64);
  KILN_IMPORT(sqlite3_bind_blob64);
  KILN_IMPORT(sqlite3_column_int64);
  KILN_IMPORT(sqlite3_column_blob);
  KILN_IMPORT(sqlite3_column_bytes);
};

const Sqlite& sqlite() {
  static const Sqlite kInstance;
  return kInstance;
}

thread_local int turns_held = 0;

ForkSafeMutex& turn_mutex() {
  static auto* const kInstance = new ForkSafeMutex;
  return *kInstance;
}

// Escaping every other character keeps a path from being read as options or as ":memory:".
std::string uri_of(const std::string& path) {
  std::string uri = path.starts_with('/') ? "file://" : "file:./";
  for (const unsigned char letter : path) {
    uri += std::isalnum(letter) != 0 || letter == '/' ? std::string(1, static_cast<char>(letter))
                                                      : fmt::format("%{:02x}", letter);
  }
  return uri;
}

int bind(sqlite3_stmt* statement, int position, const Parameter& parameter) {
  if (const auto* number = std::get_if<int64_t>(&parameter)) {
    return sqlite().sqlite3_bind_int64(statement, position, *number);
  }
  const auto* blob = std::get_if<Blob>(&parameter);
  const std::string_view bytes =
      blob != nullptr ? blob->bytes : std::get<std::string_view>(parameter);
  const char* data = bytes.empty() ? "" : bytes.data();  // Null would bind NULL.
  return blob != nullptr
             ? sqlite().sqlite3_bind_blob64(statement, position, data, bytes.size(), nullptr)
             : sqlite().sqlite3_bind_text64(statement, position, data, bytes.size(), nullptr,
                                            SQLITE_UTF8);
}

// Zero, or the cause of the failure.
int lock_range(const Descriptor& file, struct flock range, int patience) {
  constexpr int kPause = 10;
  for (; fcntl(file.number(), F_OFD_SETLK, &range) != 0; patience -= kPause) {
    if (errno != EAGAIN || patience <= 0) return errno;
    std::this_thread::sleep_for(std::chrono::milliseconds(kPause));
  }
  return 0;
}

}  // namespace

ino_t inode_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

bool lock_whole(const Descriptor& file, int patience) {
  return lock_range(file, {.l_type = F_WRLCK}, patience) == 0;
}

Turn::Turn() {
  if (turns_held == 0) turn_mutex().lock();
  ++turns_held;
}

Turn::~Turn() {
  if (--turns_held == 0) turn_mutex().unlock();
}

int64_t Row::number(int column) const { return sqlite().sqlite3_column_int64(statement_, column); }

std::string Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite().sqlite3_column_blob(statement_, column));
  return data == nullptr ? ""
                         : std::string(data, sqlite().sqlite3_column_bytes(statement_, column));
}

Connection::Connection(const std::string& path, Mode mode, int patience) : path_(path) {
  if (mode == Mode::Create || mode == Mode::Write) pin(patience);
  const bool writes = mode == Mode::Create || mode == Mode::Write || mode == Mode::Scratch;
  int access = writes ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
  if (mode == Mode::Create) access |= SQLITE_OPEN_CREATE;
  if (mode == Mode::Scratch) access |= SQLITE_OPEN_MEMORY;
  const bool is_unlocked = mode == Mode::Unlocked || mode == Mode::Rescue;
  const std::string uri = uri_of(path) + (is_unlocked ? "?immutable=1" : "");
  sqlite3* handle = nullptr;
  const int status =
      sqlite().sqlite3_open_v2(uri.c_str(), &handle, access | SQLITE_OPEN_URI, nullptr);
  handle_ = {handle, sqlite().sqlite3_close_v2};
  check(status);
  wait_up_to(patience);
  // Beside what its name says, this lets a file be shorter than its header claims.
  if (mode == Mode::Rescue) script("PRAGMA writable_schema = ON");
}

// Keeps the file from being replaced, by sharing a byte that SQLite never locks. A connection to
// the old file would take the new one's journal for its own, and roll it back.
void Connection::pin(int patience) {
  for (struct stat status{};;) {
    pin_.emplace(open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (fstat(pin_->number(), &status) != 0) return;
    if (lock_range(*pin_, {.l_type = F_RDLCK, .l_len = 1}, patience) == EAGAIN) {
      throw Locked(ErrorKind::File, fmt::format("the cache '{}' is locked for repair", path_));
    }
    if (status.st_ino == inode_of(path_)) return;
  }
}

void Connection::check(int status) const {
  if (status == SQLITE_OK) return;
  const char* cause = sqlite().sqlite3_errmsg(handle_.get());
  // Kiln's statements are sound, so one that does not fit the schema also means damage.
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR ||
      status == SQLITE_CONSTRAINT) {
    throw Damage(ErrorKind::File, fmt::format("the cache '{}' is damaged: {}", path_, cause));
  }
  const std::string message = fmt::format("cannot use the cache '{}': {}", path_, cause);
  if (status == SQLITE_BUSY) throw Locked(ErrorKind::File, message);
  const int reason = status == SQLITE_IOERR ? sqlite().sqlite3_system_errno(handle_.get()) : 0;
  // A disk that is out of inodes shows as a journal that cannot be opened.
  if (status == SQLITE_FULL || status == SQLITE_CANTOPEN || reason == ENOSPC || reason == EDQUOT ||
      reason == EFBIG) {
    throw NoRoom(ErrorKind::File, message);
  }
  throw Error(ErrorKind::File, message);
}

void Connection::roll_back() const {
  if (sqlite().sqlite3_get_autocommit(handle_.get()) == 0) script("ROLLBACK");
}

void Connection::wait_up_to(int milliseconds) const {
  sqlite().sqlite3_busy_timeout(handle_.get(), milliseconds);
}

void Connection::script(const char* sql) const {
  check(sqlite().sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr));
}

void Connection::run(const char* sql, std::initializer_list<Parameter> parameters,
                     const std::function<void(const Row&)>& each_row) const {
  sqlite3_stmt* statement = nullptr;
  check(sqlite().sqlite3_prepare_v2(handle_.get(), sql, -1, &statement, nullptr));
  const std::shared_ptr<sqlite3_stmt> owner(statement, sqlite().sqlite3_finalize);
  int position = 0;
  for (const Parameter& parameter : parameters) check(bind(statement, ++position, parameter));
  for (int status = 0; (status = sqlite().sqlite3_step(statement)) != SQLITE_DONE;) {
    if (status != SQLITE_ROW) check(status);
    if (each_row) each_row(Row(statement));
  }
}

int64_t Connection::number(const char* sql, std::initializer_list<Parameter> parameters) const {
  int64_t value = 0;
  run(sql, parameters, [&](const Row& row) { value = row.number(0); });
  return value;
}

}  // namespace kiln::cache
