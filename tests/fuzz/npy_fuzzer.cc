// Any bytes either get a File error, or give an array that the file was long enough to hold.
#include <cstdint>

#include "base/fail.h"
#include "tools/npy.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace kiln;
  try {
    const Array array = tools::parse_npy({reinterpret_cast<const char*>(data), size}, "input");
    ensure(static_cast<size_t>(array.bytes()) < size, "an array is larger than its file");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::File) throw;
  }
  return 0;
}
