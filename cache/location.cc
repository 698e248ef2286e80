#include "cache/location.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/shared_library.h"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLayerMark = ":ro=";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_network(int64_t type) {
  // NFS, SMB, SMB2, CIFS, AFS (two), Ceph, Lustre, GPFS, BeeGFS, PanFS, 9P and FUSE.
  constexpr std::array<int64_t, 13> kTypes = {
      0x6969,     0x517b,     0xfe534d42, 0xff534d42, 0x5346414f, 0x6b414653, 0x00c36400,
      0x0bd00bd0, 0x47504653, 0x19830326, 0xaad7aaea, 0x01021997, 0x65735546};
  return std::ranges::count(kTypes, type) > 0;
}

// A cache holds native code, so whoever can write it can run code as its user.
void require_private(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return;
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail(ErrorKind::File,
         "others can write '{}', so the default cache is not used: make it private, or name the "
         "file in KILN_CACHE if you trust them",
         path.string());
  }
}

std::string default_path() {
  fs::path root = variable("XDG_CACHE_HOME");
  if (!root.is_absolute()) root = fs::path(variable("HOME")) / ".cache";
  if (!root.is_absolute()) {
    fail(ErrorKind::File, "there is no place for a cache: set HOME, XDG_CACHE_HOME or KILN_CACHE");
  }
  const fs::path folder = root / "kiln";
  std::error_code ignored;
  fs::create_directories(root, ignored);
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
    fail(ErrorKind::File, "cannot create '{}' for the cache: {}", folder.string(),
         last_system_error());
  }
  require_private(folder);
  require_private(folder / "cache.db");
  return folder / "cache.db";
}

// The folder may not exist yet.
bool is_remote(const fs::path& file, const FileSystemType& type_of) {
  std::error_code ignored;
  fs::path folder = fs::absolute(file, ignored).parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, ignored)) folder = folder.parent_path();
  return is_network(type_of(folder));
}

std::string own_host_file(const std::string& path) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}.{}.host", path, digest(host.data()).substr(0, 12));
}

// The file itself, then the hosts' files from the newest to the oldest.
std::vector<std::string> remote_files(const fs::path& path) {
  std::vector<std::pair<fs::file_time_type, std::string>> dated;
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  for (const fs::path file : matching_paths(folder.string(), "*.host")) {
    std::error_code ignored;
    if (file.stem().stem() != path.filename()) continue;
    dated.emplace_back(fs::last_write_time(file, ignored), path.parent_path() / file.filename());
  }
  std::ranges::sort(dated, std::greater());
  std::vector<std::string> files = {path};
  for (auto& [time, file] : dated) files.push_back(std::move(file));
  return files;
}

}  // namespace

int64_t file_system_type(const std::string& folder) {
  struct statfs status{};
  return statfs(folder.c_str(), &status) == 0 ? status.f_type : 0;
}

Location::Location(std::string setting, const FileSystemType& type_of) {
  if (setting.empty()) setting = variable("KILN_CACHE");
  size_t end = setting.find(kLayerMark);
  writable = setting.substr(0, end);
  is_off = writable == "off";
  is_default = writable.empty();
  try {
    if (is_off) fail(ErrorKind::File, "the cache is off: name a file with KILN_CACHE or --cache");
    writable = is_default ? default_path() : expand_home(writable);
  } catch (const Error& error) {
    writable.clear();
    problem = error.what();
  }

  // On a network, each host writes a file of its own, and reads the others'.
  if (!writable.empty() && is_remote(writable, type_of)) {
    const std::string shared = std::exchange(writable, own_host_file(writable));
    for (const std::string& file : remote_files(shared)) {
      if (file != writable) readable.push_back({file, true, 0});
    }
  }
  for (int group = 1; end != std::string::npos; ++group) {
    const size_t start = end + kLayerMark.size();
    end = setting.find(kLayerMark, start);
    const std::string path = expand_home(setting.substr(start, end - start));
    const bool remote = is_remote(path, type_of);
    for (const std::string& file : remote ? remote_files(path) : std::vector{path}) {
      readable.push_back({file, remote, group});
    }
  }
}

}  // namespace kiln::cache
