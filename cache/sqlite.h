// A thin layer over the system's SQLite, which is opened on first need.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <variant>

#include "kiln/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace kiln::cache {

// A File error that means the file is no sound database.
class Damage : public Error {
 public:
  using Error::Error;
};

struct Blob {
  std::string_view bytes;
};
using Parameter = std::variant<int64_t, std::string_view, Blob>;

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
  int64_t number(int column) const;
  std::string bytes(int column) const;

 private:
  sqlite3_stmt* statement_;
};

// A process has one connection at a time, and none during a fork: SQLite's file locks belong to
// the process, and a child must not so much as close its parent's connection. Closing rolls back.
class Connection {
 public:
  enum class Mode : uint8_t {
    Create,
    Write,  // Or only read, if the file allows no more.
    Read,
    Unlocked,  // Reads without locks, so what it gives may be torn.
    Rescue,    // Reads what it can of a file that has been cut short.
    Scratch,   // An empty database in memory, whatever the path.
  };
  Connection(const std::string& path, Mode mode);

  void wait_up_to(int milliseconds) const;
  // Statements with no parameters or results.
  void script(const char* sql) const;
  void run(const char* sql, std::initializer_list<Parameter> parameters = {},
           const std::function<void(const Row&)>& each_row = {}) const;
  // The first column of the last row, or zero.
  int64_t number(const char* sql, std::initializer_list<Parameter> parameters = {}) const;

 private:
  void check(int status) const;

  std::string path_;
  std::unique_lock<std::mutex> turn_;
  std::shared_ptr<sqlite3> handle_;
};

}  // namespace kiln::cache
