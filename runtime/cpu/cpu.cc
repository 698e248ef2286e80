#include "runtime/cpu/cpu.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/mman.h>

#include <cstring>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/shared_library.h"
#include "runtime/cpu/architecture.h"
#include "runtime/cpu/library.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/interrupt.h"

namespace kiln::runtime::cpu {
namespace {

constexpr std::string_view kAdvice = "the module needs glibc's math libraries";

const SharedLibrary& vector_library() {
  static const SharedLibrary kLibrary({"libmvec.so.1"}, kAdvice);
  return kLibrary;
}

bool has_vector_library() {
  try {
    vector_library();
    return true;
  } catch (const Error& error) {
    log_detail("no vector math, so libm is called for each lane: {}", error.what());
    return false;
  }
}

// Null for a vector function that this glibc lacks, if the code is ready for that.
void* math_function(const std::string& name) {
  const Processor& host = host_processor();
  if (host.family->may_lack_vector_math && name.starts_with(host.vector_math)) {
    // Arm's vector cosine is a shifted sine, which can give less than 1 at 0.
    if (name.ends_with("_cos") || name.ends_with("_cosf")) return nullptr;
    static const bool kHasLibrary = has_vector_library();
    return kHasLibrary ? vector_library().find(name) : nullptr;
  }
  if (name.starts_with("_ZGV")) return vector_library().function<void*>(name);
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
  HostContext() : Context(target_for(std::string(host_processor().name))) {}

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

Target target_for(const std::string& architecture) {
  const Processor& processor = processor_named(architecture);
  return {.device = Backend::Cpu,
          .architecture = architecture,
          .has_fma = processor.has_fma,
          .vector_bytes = processor.vector_bytes,
          .has_vector_math = processor.family->may_lack_vector_math ||
                             strverscmp(gnu_get_libc_version(), "2.35") >= 0};
}

int suitability(const format::Unit& unit) {
  if (unit.binary.empty()) return 0;
  const Processor& host = host_processor();
  const Processor* wanted = find_processor(unit.target.architecture);
  if (wanted == nullptr || wanted->family != host.family || wanted > &host) {
    fail(ErrorKind::Device, "the code is for {}, but this processor is {}",
         unit.target.architecture, host.name);
  }
  for (const std::string& name : unit.imports) math_function(name);
  return static_cast<int>(wanted - kProcessors.data()) + 1;
}

}  // namespace kiln::runtime::cpu
