// Which files a cache setting stands for.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace kiln::cache {

// The f_type that statfs gives for a folder.
using FileSystemType = std::function<int64_t(const std::string& folder)>;
int64_t file_system_type(const std::string& folder);

struct Layer {
  std::string path;
  bool is_remote = false;  // On a network file system, where other hosts' locks cannot be trusted.
  int group = 0;           // The files that stand for one path in the setting share a group.
};

struct Location {
  // `setting` is "[FILE|off][:ro=FILE]...". If it is empty KILN_CACHE serves, and without a first
  // FILE, the default does. A FILE may start with `~`. Creates nothing but the default's private
  // folder.
  explicit Location(std::string setting, const FileSystemType& type_of = file_system_type);

  std::string writable;  // Empty if there is none, and then `problem` says why.
  std::string problem;
  bool is_off = false;          // There is none because the user said so.
  bool is_default = false;      // The user named no file.
  std::vector<Layer> readable;  // Others, in the order to try.
};

}  // namespace kiln::cache
