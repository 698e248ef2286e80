// A Clang plugin for emulated tests. It has the host's own plugin do the work, in the program that
// KILN_CLANG_SERVER names, which is much faster than an emulated one.
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "runtime/compile/clang_plugin.h"

namespace {

bool run_server(std::vector<const char*> command, int input, int output) {
  command.insert(command.begin(), std::getenv("KILN_CLANG_SERVER"));
  command.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  pid_t child = 0;
  const bool has_started =
      command[0] != nullptr && posix_spawn(&child, command[0], &actions, nullptr,
                                           const_cast<char* const*>(command.data()), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  int status = 1;
  while (has_started && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

bool kiln_clang_compile(const char* source, const char* const* arguments, size_t count,
                        void (*deliver)(void* context, const char* bytes, size_t size),
                        void* context) {
  const int input = memfd_create("source", MFD_CLOEXEC);
  const int output = memfd_create("result", MFD_CLOEXEC);
  const bool has_compiled = pwrite(input, source, std::strlen(source), 0) >= 0 &&
                            run_server({arguments, arguments + count}, input, output);
  std::string result(lseek(output, 0, SEEK_END), '\0');
  const bool has_read = pread(output, result.data(), result.size(), 0) == std::ssize(result);
  close(input);
  close(output);
  deliver(context, result.data(), result.size());
  return has_compiled && has_read;
}
