// One cache file: bytes by key, and keys by name. All failures are File errors.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/sqlite.h"

namespace kiln::cache {

inline constexpr int64_t kApplicationId = 0x4b696c6e;  // "Kiln".
inline constexpr int64_t kSchemaVersion = 1;
inline constexpr int64_t kDefaultLimit = int64_t{2} << 30;

// All that decides an entry's contents, as lines of "part: value". Entries that share the first
// line are near misses of each other.
struct Key {
  void add(std::string_view part, std::string_view value);
  std::string id() const;

  std::string parts;
};

struct Entry {
  std::string id, label;
  std::vector<std::string> names;
  int64_t bytes = 0;
  int64_t last_used = 0;  // Microseconds since 1970.
};

struct Named {
  std::string bytes;
  int64_t saved = 0;  // Microseconds since 1970.
};

// It covers what the bytes were asked for by, so a damaged index cannot serve another's.
std::string checksum(std::string_view owner, std::string_view bytes);

// Holds no lock between two of its calls, and each call is one transaction.
class Store {
 public:
  // Waits for other processes for at most `patience` milliseconds at a time.
  Store(const std::string& path, Connection::Mode mode, int patience);

  // Nothing if the entry is absent or fails its checksum.
  std::optional<std::string> find(const Key& key) const;
  // Why `find` gave nothing.
  std::string explain_miss(const Key& key) const;
  // Marks an entry as just used, unless that would mean waiting.
  void touch(const Key& key) const;
  // Also evicts what is over the limit.
  void put(const Key& key, std::string_view label, std::string_view bytes);

  // A named entry that fails its checksum is an error, since it cannot be made again.
  std::optional<Named> find_named(std::string_view name) const;
  void put_named(std::string_view name, std::string_view label, std::string_view bytes,
                 std::optional<int64_t> saved = {});

  // The most recently used first.
  std::vector<Entry> list() const;
  // A line for each fault.
  std::vector<std::string> verify() const;
  int64_t limit() const;

  // These work on a full disk too.
  bool remove_name(std::string_view name);
  void remove_names();
  void set_limit(int64_t bytes);
  // Drops the least recently used entries without a name until all take at most `bytes`.
  void prune(int64_t bytes);

 private:
  bool has_schema() const;
  void begin_write(bool durable);
  void shrink(const std::function<void()>& change);
  std::optional<std::string> read(std::string_view id) const;
  void write(const Key& key, std::string_view label, std::string_view bytes) const;
  void evict(int64_t bytes) const;

  std::string path_;
  Connection connection_;
  bool is_empty_;
};

}  // namespace kiln::cache
