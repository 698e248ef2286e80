#include "base/file.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/fail.h"

namespace kiln {

Descriptor::~Descriptor() {
  if (*this) close(number_);
}

bool Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

std::string last_system_error() { return std::generic_category().message(errno); }

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  if (home != nullptr) return home + path.substr(end);
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  return found != nullptr ? found->pw_dir + path.substr(end) : path;
}

std::string read_file(const std::string& path, int64_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0) {
    fail(ErrorKind::File, "cannot read '{}': {}", path, last_system_error());
  }
  // A pipe has no size, so the limit is also checked as the bytes arrive.
  std::string contents;
  for (int64_t size = 0; std::max<int64_t>(size, status.st_size) <= max_bytes;) {
    if (size == std::ssize(contents)) {
      contents.resize(size < status.st_size ? status.st_size + 1 : size + (1 << 16));
    }
    const ssize_t count = read(file.number(), &contents[size], contents.size() - size);
    if (count < 0 && errno != EINTR) {
      fail(ErrorKind::File, "cannot read '{}': {}", path, last_system_error());
    }
    if (count > 0) size += count;
    if (count == 0) {
      contents.resize(size);
      return contents;
    }
  }
  fail(ErrorKind::File, "'{}' is larger than the limit of {} bytes", path, max_bytes);
}

void write_file(const std::string& path, std::string_view contents) {
  // Renaming would replace a device, a pipe or a link instead of writing through it.
  struct stat status{};
  const bool direct = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const std::string draft = direct ? path : path + ".part" + std::to_string(gettid());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file && file.write(contents) && (direct || rename(draft.c_str(), path.c_str()) == 0)) return;
  const std::string cause = last_system_error();
  if (!direct) unlink(draft.c_str());
  fail(ErrorKind::File, "cannot write '{}': {}", path, cause);
}

}  // namespace kiln
