#include "runtime/compile/clang_plugin.h"

#include <clang/Basic/DiagnosticOptions.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <dlfcn.h>
#include <link.h>
#include <lld/Common/Driver.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>
#include <pthread.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <span>

LLD_HAS_DRIVER(elf)

// LLD initialises every target that LLVM was built with. With these definitions, the linker takes
// none but x86 and AArch64 from the archives.
#define KILN_OMIT_TARGET(name)                          \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}
KILN_OMIT_TARGET(AMDGPU)
KILN_OMIT_TARGET(ARM)
KILN_OMIT_TARGET(AVR)
KILN_OMIT_TARGET(BPF)
KILN_OMIT_TARGET(Hexagon)
KILN_OMIT_TARGET(Lanai)
KILN_OMIT_TARGET(LoongArch)
KILN_OMIT_TARGET(Mips)
KILN_OMIT_TARGET(MSP430)
KILN_OMIT_TARGET(NVPTX)
KILN_OMIT_TARGET(PowerPC)
KILN_OMIT_TARGET(RISCV)
KILN_OMIT_TARGET(Sparc)
KILN_OMIT_TARGET(SystemZ)
KILN_OMIT_TARGET(VE)
KILN_OMIT_TARGET(WebAssembly)
KILN_OMIT_TARGET(XCore)

namespace {

constexpr const char* kSourceName = "module.cc";

std::mutex linker_mutex;  // LLD keeps its state in globals.

bool initialize() {
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  llvm::InitializeAllAsmParsers();
  const auto unlock = [] { linker_mutex.unlock(); };
  return pthread_atfork([] { linker_mutex.lock(); }, unlock, unlock) == 0;
}

// That pass compares every pair of a loop's accesses, which can take most of a compile, and no flag
// turns it off.
void skip_load_elimination(llvm::PassBuilder& builder) {
  builder.getPassInstrumentationCallbacks()->registerShouldRunOptionalPassCallback(
      [](llvm::StringRef pass, const llvm::Any&) { return pass != "LoopLoadEliminationPass"; });
}

bool compile(const char* source, std::vector<const char*> arguments,
             llvm::SmallVectorImpl<char>& object, llvm::raw_ostream& log) {
  arguments.push_back(kSourceName);
  clang::CompilerInstance compiler;
  compiler.createDiagnostics(new clang::TextDiagnosticPrinter(log, new clang::DiagnosticOptions));
  if (!clang::CompilerInvocation::CreateFromArgs(compiler.getInvocation(), arguments,
                                                 compiler.getDiagnostics())) {
    return false;
  }
  // The first engine served to report bad arguments. This one obeys them.
  compiler.createDiagnostics(new clang::TextDiagnosticPrinter(log, &compiler.getDiagnosticOpts()));
  compiler.setVerboseOutputStream(log);
  compiler.getPreprocessorOpts().addRemappedFile(
      kSourceName, llvm::MemoryBuffer::getMemBuffer(source, kSourceName).release());
  compiler.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object));
  compiler.getCodeGenOpts().PassBuilderCallbacks.emplace_back(skip_load_elimination);
  clang::EmitObjAction action;
  return compiler.ExecuteAction(action);
}

// Code may call libm where the processor lacks an instruction, and an app need not have loaded it.
const char* libm_path() {
  static const link_map* const library = [] {
    link_map* map = nullptr;
    dlinfo(dlopen("libm.so.6", RTLD_LAZY), RTLD_DI_LINKMAP, static_cast<void*>(&map));
    return map;
  }();
  return library->l_name;
}

bool is_for_this_machine(std::span<const char* const> arguments) {
  const auto flag = std::ranges::find(arguments, std::string_view("-triple"));
  return flag == arguments.end() ||
         llvm::Triple(flag[1]).getArch() == llvm::Triple(llvm::sys::getProcessTriple()).getArch();
}

bool run_linker(std::vector<const char*> arguments, llvm::raw_ostream& log) {
  arguments.insert(arguments.begin(), {"ld.lld", "-shared", "-Bsymbolic", "-znoexecstack",
                                       "--strip-all", "--threads=1", "--no-mmap-output-file"});
  const std::lock_guard lock(linker_mutex);
  return lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}}).retCode == 0;
}

// LLD can only write to a real folder, so it gets a private one inside `parent`.
std::unique_ptr<llvm::MemoryBuffer> link(llvm::StringRef object, llvm::StringRef parent,
                                         bool is_native, llvm::raw_ostream& log) {
  std::string folder = (parent + "/kiln-link-XXXXXX").str();
  if (mkdtemp(folder.data()) == nullptr) {
    log << "cannot make a folder in " << parent << "; set TMPDIR to one that can be written\n";
    return nullptr;
  }
  const auto remove = llvm::make_scope_exit([&] { llvm::sys::fs::remove_directories(folder); });
  const std::string input = folder + "/module.o";
  const std::string output = folder + "/module.so";
  if (!(std::ofstream(input, std::ios::binary) << std::string_view(object) << std::flush)) {
    log << "cannot write to " << parent << "; is it full?\n";
    return nullptr;
  }
  // Another processor's libm is not here. Any library of that name makes the module ask for it.
  const std::string libm = is_native ? libm_path() : folder + "/libm.so";
  if (!is_native && !run_linker({input.c_str(), "--soname=libm.so.6", "-o", libm.c_str()}, log)) {
    return nullptr;
  }
  const char* need = is_native ? "--as-needed" : "--no-as-needed";
  if (!run_linker({input.c_str(), need, libm.c_str(), "-o", output.c_str()}, log)) return nullptr;
  auto bytes = llvm::MemoryBuffer::getFile(output, false, false, /*IsVolatile=*/true);
  return bytes ? std::move(*bytes) : nullptr;
}

}  // namespace

bool kiln_clang_compile(const char* source, const char* const* arguments, size_t count,
                        void (*deliver)(void* context, const char* bytes, size_t size),
                        void* context) {
  [[maybe_unused]] static const bool kInitialized = initialize();
  std::string diagnostics;
  llvm::raw_string_ostream log(diagnostics);
  llvm::SmallString<0> object;
  if (compile(source, {arguments, arguments + count}, object, log)) {
    llvm::SmallString<64> temporary;
    llvm::sys::path::system_temp_directory(true, temporary);
    for (const llvm::StringRef parent : {temporary.str(), llvm::StringRef("/dev/shm")}) {
      if (const auto library = link(object, parent, is_for_this_machine({arguments, count}), log)) {
        deliver(context, library->getBufferStart(), library->getBufferSize());
        return true;
      }
    }
  }
  deliver(context, diagnostics.data(), diagnostics.size());
  return false;
}
