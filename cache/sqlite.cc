#include "cache/sqlite.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <cctype>

#include "base/fail.h"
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

ForkSafeMutex& connection_mutex() {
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

}  // namespace

int64_t Row::number(int column) const { return sqlite().sqlite3_column_int64(statement_, column); }

std::string Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite().sqlite3_column_blob(statement_, column));
  return data == nullptr ? ""
                         : std::string(data, sqlite().sqlite3_column_bytes(statement_, column));
}

Connection::Connection(const std::string& path, Mode mode)
    : path_(path), turn_(connection_mutex()) {
  const bool writes = mode == Mode::Create || mode == Mode::Write || mode == Mode::Scratch;
  int access = writes ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
  if (mode == Mode::Create) access |= SQLITE_OPEN_CREATE;
  if (mode == Mode::Scratch) access |= SQLITE_OPEN_MEMORY;
  const std::string uri = uri_of(path) + (mode == Mode::Unlocked ? "?immutable=1" : "");
  sqlite3* handle = nullptr;
  const int status =
      sqlite().sqlite3_open_v2(uri.c_str(), &handle, access | SQLITE_OPEN_URI, nullptr);
  handle_ = {handle, sqlite().sqlite3_close_v2};
  check(status);
  // Beside what its name says, this lets a file be shorter than its header claims.
  if (mode == Mode::Rescue) script("PRAGMA writable_schema = ON");
}

void Connection::check(int status) const {
  if (status == SQLITE_OK) return;
  const char* cause = sqlite().sqlite3_errmsg(handle_.get());
  // Kiln's statements are sound, so one that does not fit the schema also means damage.
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR ||
      status == SQLITE_CONSTRAINT) {
    throw Damage(ErrorKind::File, fmt::format("the cache '{}' is damaged: {}", path_, cause));
  }
  fail(ErrorKind::File, "cannot use the cache '{}': {}", path_, cause);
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
