#include "base/shared_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>

#include "base/fail.h"
#include "base/fork.h"

namespace kiln {
namespace {

link_map* own_link_map() {
  Dl_info info{};
  void* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_link_map), &info, &map, RTLD_DL_LINKMAP);
  return static_cast<link_map*>(map);
}

std::vector<std::string> loader_folders() {
  Dl_serinfo size{};
  if (dlinfo(own_link_map(), RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof(Dl_serinfo) + 1, size);
  dlinfo(own_link_map(), RTLD_DI_SERINFO, storage.data());
  const Dl_serpath* entries = storage.front().dls_serpath;
  std::vector<std::string> folders(size.dls_cnt);
  for (unsigned i = 0; i < size.dls_cnt; ++i) folders[i] = entries[i].dls_name;
  return folders;
}

struct PackageRoots {
  ForkSafeMutex mutex;
  std::vector<std::string> named;
};

PackageRoots& roots() {
  static auto* const kInstance = new PackageRoots;
  return *kInstance;
}

// A tool in Kiln's Python package has no interpreter to ask, but other packages lie beside that.
std::vector<std::string> package_roots() {
  std::unique_lock lock(roots().mutex);
  std::vector<std::string> all = roots().named;
  lock.unlock();
  const std::filesystem::path folder = std::filesystem::path(own_path()).parent_path();
  std::error_code ignored;
  if (exists(folder / "__init__.py", ignored)) all.push_back(folder.parent_path());
  return all;
}

std::vector<std::string> package_folders() {
  std::vector<std::string> folders;
  for (const std::string& root : package_roots()) {
    for (const char* pattern : {"nvidia/*/lib", "scipy_openblas32/lib"}) {
      std::ranges::move(matching_paths(root, pattern), std::back_inserter(folders));
    }
  }
  return folders;
}

}  // namespace

void set_package_roots(std::vector<std::string> folders) {
  const std::lock_guard lock(roots().mutex);
  roots().named = std::move(folders);
}

const std::string& own_path() {
  static const std::string kPath = [] {
    const std::string name = own_link_map()->l_name;
    std::error_code ignored;
    return std::filesystem::canonical(name.empty() ? "/proc/self/exe" : name, ignored).string();
  }();
  return kPath;
}

std::vector<std::string> library_folders() {
  std::vector<std::string> folders = package_folders();
  std::ranges::move(loader_folders(), std::back_inserter(folders));
  for (const auto& [variable, suffix] :
       {std::pair{"CONDA_PREFIX", "/lib"}, {"CUDA_HOME", "/lib64"}, {"CUDA_HOME", "/lib"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') folders.push_back(std::string(root) + suffix);
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

std::vector<std::string> matching_paths(std::string_view folder, std::string_view pattern) {
  std::string escaped;
  for (const char letter : folder) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  glob_t matches{};
  glob(escaped.append("/").append(pattern).c_str(), 0, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  return paths;
}

SharedLibrary::SharedLibrary(std::initializer_list<std::string> names, std::string_view advice) {
  std::string cause;
  const auto try_open = [&](const std::string& path) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) cause = dlerror();
    return handle_ != nullptr;
  };
  for (const std::string& name : names) {
    const auto try_folder = [&](const std::string& folder) {
      const std::filesystem::path path = std::filesystem::path(folder) / name;
      std::error_code ignored;
      return exists(path, ignored) && try_open(path);
    };
    // PyTorch and others load PyPI's copies by path. With the system's copy of one library loaded
    // too, they would get parts of two installations.
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (handle_ != nullptr || std::ranges::any_of(package_folders(), try_folder) ||
        try_open(name) || std::ranges::any_of(library_folders(), try_folder)) {
      return;
    }
  }
  fail(ErrorKind::Device, "{}; {}", cause, advice);
}

void* SharedLibrary::find(const std::string& symbol) const {
  return dlsym(handle_, symbol.c_str());
}

void* SharedLibrary::require(const std::string& symbol) const {
  void* address = find(symbol);
  if (address == nullptr) fail(ErrorKind::Device, "{} is too old: it has no {}", path(), symbol);
  return address;
}

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return map->l_name;
}

}  // namespace kiln
