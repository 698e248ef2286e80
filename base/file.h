// Whole files. Failures are File errors that name the path and the cause.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

// Refuses a file of more than `max_bytes`, without reading it if its size is known.
std::string read_file(const std::string& path, int64_t max_bytes);

// A reader sees the old contents or the new, never a part.
void write_file(const std::string& path, std::string_view contents);

// Replaces a leading `~` or `~user` as a shell does, where quotes or an `=` kept the shell from it.
std::string expand_home(const std::string& path);

// An open file descriptor, closed with this object.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  // False, with errno set, unless all of `bytes` was written.
  bool write(std::string_view bytes) const;

 private:
  int number_;
};

// The system's words for errno.
std::string last_system_error();

}  // namespace kiln
