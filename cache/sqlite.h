// A thin layer over the system's SQLite, which is opened on first need.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/file.h"
#include "kiln/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace kiln::cache {

// A File error that means the file is no sound database.
class Damage : public Error {
 public:
  using Error::Error;
};

// A File error that means another process held the file's lock for too long.
class Locked : public Error {
 public:
  using Error::Error;
};

// A File error that means the disk, or the user's share of it, is full.
class NoRoom : public Error {
 public:
  using Error::Error;
};

// The right to open and close cache files, which one thread has at a time, and none during a fork.
// SQLite's file locks belong to the process, and closing any descriptor of a file drops them all.
class Turn {
 public:
  Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();
};

// Zero if there is no such file.
ino_t inode_of(const std::string& path);

// Waits until no connection can write `file`, and keeps all out until it is closed. It must be open
// for writing. False if `patience` milliseconds were not enough.
bool lock_whole(const Descriptor& file, int patience);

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

// Closing rolls back.
class Connection {
 public:
  enum class Mode : uint8_t {
    Create,
    Write,  // Or only read, if the file allows no more.
    Read,
    Unlocked,  // Reads without locks, so what it gives may be torn.
    Rescue,    // The same, even if the file has been cut short.
    Scratch,   // An empty database in memory, whatever the path.
  };
  // Waits for other processes for at most `patience` milliseconds at a time.
  Connection(const std::string& path, Mode mode, int patience = 0);

  void wait_up_to(int milliseconds) const;
  void roll_back() const;
  // Statements with no parameters or results.
  void script(const char* sql) const;
  void run(const char* sql, std::initializer_list<Parameter> parameters = {},
           const std::function<void(const Row&)>& each_row = {}) const;
  // The first column of the last row, or zero.
  int64_t number(const char* sql, std::initializer_list<Parameter> parameters = {}) const;

 private:
  void pin(int patience);
  void check(int status) const;

  std::string path_;
  Turn turn_;
  std::optional<Descriptor> pin_;
  std::shared_ptr<sqlite3> handle_;
};

}  // namespace kiln::cache
