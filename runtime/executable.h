// A module loaded on its devices: all that does not change from call to call.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "kiln/function.h"
#include "runtime/context.h"

namespace kiln::runtime {

// Loads a module on the devices that it names. If one is absent or cannot run its code, that is a
// Device error.
Function instantiate(format::Module module);

// The same for the variant that suits this machine best. A specified `device` rules out variants
// for other back ends, and takes the place of the one device of its back end in the rest.
Function instantiate_best(std::vector<format::Module> variants, Device device);

struct Workspace;

class Executable : public std::enable_shared_from_this<Executable> {
 public:
  explicit Executable(format::Module loaded);
  ~Executable();

  // The error of a failed check, by its position in the module.
  [[noreturn]] void raise(int check, int64_t value, const Frame& frame) const;

  const format::Module module;
  std::vector<Port> inputs, outputs;
  std::vector<std::string> libraries;

  // By unit, and then the host's if no unit is on it.
  std::vector<Context*> contexts;
  int host = -1;
  std::vector<std::shared_ptr<LoadedCode>> code;  // Null for a unit with no code.
  void* entry_of(const format::Launch& launch) const {
    return std::ranges::lower_bound(entries_, &launch, {}, &Entry::first)->second;
  }

  struct UserKernel {
    std::shared_ptr<LoadedCode> code;
    void* entry;
  };
  std::unordered_map<const format::CustomCall*, UserKernel> kernels;

  struct BufferFacts {
    Memory constant;
    int input = -1;                      // Which of the module's inputs it holds.
    int output = -1;                     // Which of its outputs.
    int result = -1;                     // Which of the function's results.
    bool is_late = false;                // Its size depends on data.
    Context* downloaded_from = nullptr;  // Of a host buffer that a GPU fills.
  };
  std::vector<BufferFacts> buffers;
  std::vector<int> results;  // The module's outputs that update no state.

  // Whether a call must know how its checks went before it returns.
  bool answers_at_once = false;
  // Whether a call can fail after it has begun to write. A library that has served once will again.
  bool can_fail_late = false;
  // Whether a launch can be stopped midway, and whether a launch or a loop of the plan can.
  bool has_long_launch = false, has_long_loop = false;
  // Whether a call may overwrite a state as it goes. Nothing interrupts such a call.
  bool updates_in_place = false;
  bool uses_cuda = false;
  mutable std::atomic<bool> has_untried_library = false;

  mutable Spares<Workspace> workspaces;

 private:
  void load_code();
  void load_custom(const format::CustomCall& call);
  void study_plan();
  void place_constants();
  void describe_ports();

  // Sorted. For the few launches of a small function, searching this is quicker than hashing.
  using Entry = std::pair<const format::Launch*, void*>;
  std::vector<Entry> entries_;
};

}  // namespace kiln::runtime
