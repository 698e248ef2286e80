#include "runtime/cpu/cpu.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/mman.h>

#include <cstring>

#include "base/fail.h"
#include "base/file.h"
#include "base/shared_library.h"
#include "runtime/cpu/library.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/interrupt.h"

namespace kiln::runtime::cpu {
namespace {

constexpr std::array<const char*, 4> kLevels = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};

// These tests ask the processor for each feature, and the system whether it saves the registers.
int host_level() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v4")) return 4;
  if (__builtin_cpu_supports("x86-64-v3")) return 3;
  return __builtin_cpu_supports("x86-64-v2") ? 2 : 1;
}

void* math_function(const std::string& name) {
  constexpr std::string_view kAdvice = "the module needs glibc's math libraries";
  if (name.starts_with("_ZGV")) {
    static const SharedLibrary kVector({"libmvec.so.1"}, kAdvice);
    return kVector.function<void*>(name);
  }
  static const SharedLibrary kScalar({"libm.so.6"}, kAdvice);
  return kScalar.function<void*>(name);
}

// The loader takes a path that it has seen for the library it saw there, and descriptors are
// reused. So each load spells the folder in its own way, with the bits of a counter.
std::string unique_path(const Descriptor& file) {
  static std::atomic<uint64_t> loads = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++loads; bits != 0; bits /= 2) path += bits % 2 != 0 ? "./" : "/";
  return path + std::to_string(file.number());
}

class HostCode : public LoadedCode {
 public:
  explicit HostCode(const format::Unit& unit) {
    const Descriptor file(memfd_create("kiln-module", MFD_CLOEXEC));
    if (!file || !file.write(unit.binary)) {
      fail(ErrorKind::Device, "cannot put a module in memory: {}", last_system_error());
    }
    library_.reset(dlopen(unique_path(file).c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!library_) fail(ErrorKind::Device, "cannot load a module's code: {}", dlerror());
    if (unit.imports.empty()) return;
    void** table = static_cast<void**>(HostCode::entry("kiln_imports"));
    for (const std::string& name : unit.imports) *table++ = math_function(name);
  }

  void* entry(const std::string& name) override {
    void* address = dlsym(library_.get(), name.c_str());
    if (address == nullptr) fail(ErrorKind::File, "the module's code has no '{}'", name);
    return address;
  }

 private:
  std::unique_ptr<void, int (*)(void*)> library_{nullptr, dlclose};
};

void watched_for(void (*task)(void* context, int64_t i), void* context, int64_t count,
                 format::Status* status) {
  parallel_for_watching(task, context, count, [status] {
    const std::atomic_ref check(status->check);
    if (check != format::Status::kStopped && should_stop()) check = format::Status::kStopped;
  });
}

class HostQueue : public Queue {
 public:
  using Queue::Queue;

  // No exception can pass through generated code, so a bad KILN_THREADS is reported here.
  void begin(void* /*stream*/) override { thread_count(); }
  void launch(LoadedCode& /*code*/, void* entry, const format::Launch& /*launch*/,
              const Frame& frame, void* status) override {
    reinterpret_cast<format::HostEntry>(entry)(frame.buffers.data(), frame.symbols.data(),
                                               static_cast<format::Status*>(status), parallel_for,
                                               should_stop, watched_for);
  }
  void call_library(LoadedCode* /*code*/, const format::LibraryCall& call,
                    const Frame& frame) override {
    cpu::call_library(call, frame);
  }
  void launch_custom(const CustomLaunch& launch) override {
    reinterpret_cast<void (*)(const void* const*)>(launch.entry)(launch.addresses().data());
  }
  void copy(void* to, const void* from, int64_t bytes) override { copy_memory(to, from, bytes); }
  void upload(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  format::Status read_status(const void* status) override {
    return *static_cast<const format::Status*>(status);
  }
};

class HostContext : public Context {
 public:
  HostContext() : Context(target_for(kLevels[host_level() - 1])) {}

  std::shared_ptr<LoadedCode> load(const format::Unit& unit) override {
    return std::make_shared<HostCode>(unit);
  }
  BlockCache& pool() override { return large_blocks(); }
  Memory allocate(int64_t bytes) override { return allocate_memory(bytes); }

 private:
  std::unique_ptr<Queue> new_queue() override { return std::make_unique<HostQueue>(*this); }
};

}  // namespace

Context& context() {
  static Context* const kInstance = new HostContext;
  return *kInstance;
}

DeviceInfo describe() {
  return {Backend::Cpu, true,
          fmt::format("{}, {} threads", context().target().architecture, thread_count())};
}

std::optional<int> level_of(const std::string& architecture) {
  for (int i = 0; i < std::ssize(kLevels); ++i) {
    if (architecture == kLevels[i]) return i + 1;
  }
  return std::nullopt;
}

Target target_for(const std::string& architecture) {
  constexpr std::array kVectorBytes = {16, 16, 32, 64};
  const int level = level_of(architecture).value_or(1);
  return {.device = Backend::Cpu,
          .architecture = architecture,
          .has_fma = level >= 3,
          .vector_bytes = kVectorBytes[level - 1],
          .has_vector_math = strverscmp(gnu_get_libc_version(), "2.35") >= 0};
}

int suitability(const format::Unit& unit) {
  if (unit.binary.empty()) return 0;
  const std::optional<int> level = level_of(unit.target.architecture);
  if (!level || *level > host_level()) {
    fail(ErrorKind::Device, "the code is for {}, but this processor is {}",
         unit.target.architecture, context().target().architecture);
  }
  for (const std::string& name : unit.imports) math_function(name);
  return *level;
}

}  // namespace kiln::runtime::cpu
