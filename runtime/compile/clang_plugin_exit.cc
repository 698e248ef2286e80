// A compile cannot be stopped, and may still be running when the process exits. With this in place
// of the C library's function, the plugin's static objects are never destroyed under it.

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the ABI's name.
extern "C" int __cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/, void* /*library*/) {
  return 0;
}
