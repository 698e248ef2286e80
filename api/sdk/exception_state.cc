// The SDK's libraries carry a private C++ runtime, yet an app catches what they throw. Both sides
// must then count a thread's exceptions in one place: the app's runtime, if it has one.
#include <dlfcn.h>

namespace {

// The layout that the Itanium C++ ABI gives __cxa_eh_globals.
struct ExceptionState {
  void* caught;
  unsigned uncaught;
};

ExceptionState* own_state() {
  thread_local ExceptionState state{};
  return &state;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the ABI's names.
extern "C" void* __cxa_get_globals() noexcept {
  static const auto kApps = reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "__cxa_get_globals"));
  return kApps != nullptr ? kApps() : own_state();
}

extern "C" void* __cxa_get_globals_fast() noexcept { return __cxa_get_globals(); }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
