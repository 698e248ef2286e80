// Libraries that are opened on first need, so that one build runs with or without them.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// A handle to a library, which stays loaded until the process ends.
class SharedLibrary {
 public:
  // The first of `names` that the system's loader finds, or failing that, that is in one of
  // library_folders(). Otherwise a Device error, which ends with `advice`.
  SharedLibrary(std::initializer_list<std::string> names, std::string_view advice);

  // Null if there is no such symbol.
  void* find(const std::string& symbol) const;

  // A Device error if there is no such symbol.
  template <typename Pointer>
  Pointer function(const std::string& symbol) const {
    return reinterpret_cast<Pointer>(require(symbol));
  }

  std::string path() const;

 private:
  void* require(const std::string& symbol) const;

  void* handle_ = nullptr;
};

// The executable or shared library that holds Kiln, with links resolved.
const std::string& own_path();

// The loader's search path, then the toolchain, CUDA_HOME, /usr/local/cuda and PyPI's folders.
std::vector<std::string> library_folders();
// Names the folders that Python imports packages from, in which PyPI's libraries may lie.
void set_package_roots(std::vector<std::string> folders);

// The paths that match a shell pattern, in order. `folder` is taken literally.
std::vector<std::string> matching_paths(std::string_view folder, std::string_view pattern);

}  // namespace kiln

// In a struct that has a SharedLibrary called `library`, declares a member that points to the
// function `name`. The two levels let a header rename the function by a macro, as cuda.h does.
#define KILN_IMPORT(name) KILN_IMPORT_RENAMED(name)
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define KILN_IMPORT_RENAMED(name) \
  decltype(&::name) name = library.function<decltype(&::name)>(#name)
