// The Clang plugin as a program, for host_clang.cc: source in, and a library or the diagnostics
// out.
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>
#include <iostream>
#include <sstream>

#include "runtime/compile/clang_plugin.h"

int main(int count, char** arguments) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A process may exit in the midst of a compile.
  std::ostringstream source;
  source << std::cin.rdbuf();
  const auto deliver = [](void* /*context*/, const char* bytes, size_t size) {
    std::fwrite(bytes, 1, size, stdout);
  };
  return kiln_clang_compile(source.str().c_str(), arguments + 1, count - 1, deliver, nullptr) ? 0
                                                                                              : 1;
}
