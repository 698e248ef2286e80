#include <llvm/Config/llvm-config.h>

#include <filesystem>

#include "base/fail.h"
#include "base/processors.h"
#include "base/shared_library.h"
#include "runtime/compile/clang_plugin.h"
#include "runtime/compile/compilers.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

// Beside Kiln or in the lib folder next to it when installed, and otherwise where Bazel puts it.
std::string plugin_path() {
  const fs::path name = "libkiln_clang.so";
  const fs::path built = "runtime/compile" / name;
  const fs::path folder = fs::path(own_path()).parent_path();
  std::vector<fs::path> candidates = {folder / name, folder.parent_path() / "lib" / name,
                                      folder.parent_path() / built,
                                      fs::path(own_path() + ".runfiles/kiln") / built};
  for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "bin" || above.filename() == "bazel-bin") {
      candidates.push_back(above / built);
    }
  }
  for (const fs::path& candidate : candidates) {
    std::error_code ignored;
    if (fs::exists(candidate, ignored)) return candidate;
  }
  return name;
}

struct Plugin {
  SharedLibrary library{{plugin_path()},
                        "compiling for the CPU needs Kiln's Clang plugin: put libkiln_clang.so "
                        "beside the program or on the library path"};
  KILN_IMPORT(kiln_clang_compile);
};

std::vector<const char*> arguments_for(const Target& target) {
  const Processor& processor = processor_named(target.architecture);
  // clang-format off
  std::vector<const char*> arguments = {
      "-triple", processor.family->triple, "-emit-obj", "-mrelocation-model", "pic", "-pic-level", "2",
      "-x", "c++", "-std=c++20", "-nostdsysteminc", "-nobuiltininc", "-fno-rtti",
      "-fno-threadsafe-statics", "-fbracket-depth", "2048", "-w", "-ferror-limit", "5",
      // Integers wrap, buffers are reused across types, and floats round as written. cc1 sets errno
      // and vectorises only if asked to, and its plain char is signed on every processor.
      "-O2", "-fwrapv", "-relaxed-aliasing", "-ffp-contract=off",
      "-discard-value-names", "-disable-llvm-verifier"};
  // clang-format on
  for (const char* flag : processor.clang_flags) {
    if (flag != nullptr) arguments.push_back(flag);
  }
  return arguments;
}

}  // namespace

std::string compile_with_clang(const format::Unit& unit) {
  static const Plugin kPlugin;
  const std::vector<const char*> arguments = arguments_for(unit.target);
  std::string result;
  const auto deliver = [](void* context, const char* bytes, size_t size) {
    static_cast<std::string*>(context)->assign(bytes, size);
  };
  if (!kPlugin.kiln_clang_compile(unit.source.c_str(), arguments.data(), arguments.size(), deliver,
                                  &result)) {
    fail(ErrorKind::Internal, "Clang could not build the generated code:\n{}", result);
  }
  return result;
}

// The plugin is built with Kiln, from these headers' version.
std::string clang_identity() { return "Clang " LLVM_VERSION_STRING; }

}  // namespace kiln::runtime
