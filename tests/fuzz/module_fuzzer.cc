// Whatever the bytes of a module, loading it either works or throws a kiln::Error.
#include <cstdlib>

#include "base/digest.h"
#include "runtime/executable.h"
#include "runtime/inspect.h"
#include "runtime/serialize.h"

namespace {

using kiln::format::Module;

constexpr size_t kHeaderBytes = 12 + kiln::kDigestLength;

// Binaries are trusted native code, and the loader does not read them, so they are left out.
void load_without_code(Module module) {
  for (kiln::format::Unit& unit : module.units) {
    if (!unit.target.device.is_host()) return;
    unit.binary.clear();
  }
  std::erase_if(module.steps, [](const kiln::format::Step& step) {
    return std::holds_alternative<kiln::format::Launch>(step.action) ||
           std::holds_alternative<kiln::format::Loop>(step.action) ||
           std::holds_alternative<kiln::format::Branch>(step.action);
  });
  kiln::runtime::instantiate_best({std::move(module)}, {});
}

void load(std::string_view bytes) try {
  const std::vector<Module> variants = kiln::runtime::deserialize(bytes);
  if (kiln::runtime::serialize(variants).size() != bytes.size()) std::abort();
  for (const Module& variant : variants) {
    kiln::runtime::describe_plan(variant);
    load_without_code(variant);
  }
} catch (const kiln::Error& error) {
  if (error.kind() == kiln::ErrorKind::Internal) throw;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  load(bytes);
  // With the right checksum, the mutations reach the reader.
  if (size > kHeaderBytes) load(kiln::runtime::seal(bytes.substr(kHeaderBytes)));
  return 0;
}
