// A compiled module as plain data: all that the code generator and the runtime share.
// Enumerators are stored by number: append only.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/routine.h"
#include "base/symbols.h"
#include "base/target.h"
#include "kiln/callback.h"
#include "kiln/dtype.h"
#include "kiln/error.h"

namespace kiln::format {

// The code for one device. Everything else names a device by its position in Module::units.
struct Unit {
  Target target;
  std::string source;  // Empty if the device runs no kernel. Stored only for OpenCL.
  std::string binary;  // A shared object, a cubin, or an OpenCL program binary.
  // CPU only. The binary exports `void* kiln_imports[]`, which the loader fills with these
  // functions of libmvec or libm.
  std::vector<std::string> imports;
};

// Dense and row-major. On a GPU it starts on a 16-byte boundary; on the CPU, on an element's.
struct Buffer {
  enum class Kind : uint8_t {
    Input,      // The caller's. Written only if it is also an output's buffer.
    Output,     // Fresh on each call.
    Constant,   // Holds `data`.
    Temporary,  // Undefined at the start of a call. Several values may use it in turn.
  };
  Kind kind = Kind::Temporary;
  int unit = 0;
  Extent bytes;  // May depend on a variable, and then is known only after the Measure that sets it.
  std::string data;
  // A hint for a small CUDA Input or Temporary that holds one value, which kernels touch about once
  // and never atomically: if it comes from or goes to the host, let it stay in mapped host memory.
  bool mapped = false;
};

struct Port {
  std::string name;
  DType dtype = DType::F64;
  Shape shape;     // An input's dynamic extents are a number times a Dim.
  int buffer = 0;  // No two outputs share one.
};

struct Input : Port {
  enum class Role : uint8_t { Argument, State, Donated };
  Role role = Role::Argument;
};

// If the buffer is a State or Donated input's, the output is computed in place.
struct Output : Port {
  int updates = -1;  // The position of the State input whose next value this is, or -1.
};

// Something that can go wrong in a call. `message` is plain text, in which "{value}" stands for
// Status::value and "{size}" for the value of `size`.
struct Check {
  ErrorKind kind = ErrorKind::Value;
  std::string message;
  Extent size;
  int origin = -1;  // Which of the user's ops, for the source position; -1 if none.
};

// Zero when a call starts. The first kernel to fail a check claims `check` with an atomic
// compare-and-swap, then writes `value`. Kernels go on, within bounds, after a failure.
struct Status {
  static constexpr int32_t kStopped = -1;

  int32_t check;  // One more than the position in Module::checks, or kStopped.
  // Names the calling thread while a GPU runs long loops. They end if the host makes it kStopped.
  int32_t caller;
  int64_t value;
};

// Calls task(context, i) for each i in [0, count), on any threads, and waits for all.
using ParallelFor = void (*)(void (*task)(void* context, int64_t i), void* context, int64_t count);

// A long loop on the CPU calls this now and then, and ends the launch if it is true.
using ShouldStop = bool (*)();

// A ParallelFor for tasks that may run long. While the caller waits for them, it watches for an
// interrupt, and then sets the status to kStopped.
using WatchedFor = void (*)(void (*task)(void* context, int64_t i), void* context, int64_t count,
                            Status* status);

// A CPU entry point gets the addresses of all the module's buffers and the values of all its
// symbols, by position, and reads only the buffers that its Launch lists.
using HostEntry = void (*)(void* const* buffers, const int64_t* symbols, Status* status,
                           ParallelFor parallel_for, ShouldStop should_stop,
                           WatchedFor watched_for);

// A GPU kernel takes a pointer for each of `buffers`, an int64 for each of `symbols`, and last, if
// `can_fail`, a pointer to the Status. A grid of zero blocks is skipped.
struct Launch {
  int unit = 0;
  std::string entry;
  std::vector<int> buffers;
  std::vector<int> symbols;
  bool can_fail = false;
  Extent grid = 1;  // GPU only, as is `block`.
  int block = 1;
  Extent bytes_moved;  // By the compiler's model: each buffer read once and written once.
  // It has a loop that may run long, and so watches for an interrupt. It can then fail, too.
  bool can_stop = false;
  // CUDA only. Its blocks wait for each other, so it gets only as many as can run at once, and at
  // most `grid`. Its last buffer holds two words, which are first set to zero.
  bool is_cooperative = false;
};

// Within a device, or between any two.
struct Copy {
  int from = 0, to = 0;
  Extent bytes;
};

// Its buffers are the operands and then the results, and its sizes and flags are those of the
// routine's row. Operands are left unchanged, and any size may be zero.
struct LibraryCall {
  Routine routine = Routine::Matmul;
  int unit = 0;
  DType dtype = DType::F64;
  std::vector<int> buffers;
  std::vector<Extent> sizes;
  std::vector<int> flags;
};

// Waits for the i64 scalar in `buffer`, and sets a variable, and all derived from it, to that.
struct Measure {
  int buffer = 0;
  int symbol = 0;
};

// Fails the call, before any later step starts, if `size` is not positive while `work` is.
struct Require {
  Extent size, work;
  int check = 0;
};

// A user's kernel, which is a program of its own, or with no source a callback.
struct CustomCall {
  struct Argument {
    enum class Kind : uint8_t { Input, Output, Scalar };
    Kind kind = Kind::Input;
    DType dtype = DType::F64;
    Shape shape;
    int buffer = -1;
    Extent bits;  // Of a Scalar with no buffer.
  };
  // On the CPU, this takes the address of each argument and calls `name`.
  static constexpr const char* kHostEntry = "kiln_custom_entry";

  int unit = 0;
  std::string name;
  std::vector<Argument> arguments;
  std::vector<Extent> sizes;  // Three for the grid, three for the block, and the shared bytes.
  std::string source, binary;
  bool on_device = false;  // Whether the callback takes arrays on the unit's device.
  int origin = -1;
  Callback callback;  // Never stored: whoever compiles the graph supplies it.
};

// Waits, and fails the call if any check has failed. No earlier step has written a state.
struct Commit {};

struct Step;

// With a `condition`, a buffer holding one bool, runs while that is true. Otherwise runs `count`
// times, with the variable `counter` going up from zero; no buffer's size depends on a counter.
struct Loop {
  Extent count;
  int counter = -1;
  int condition = -1;
  std::vector<Step> body;
};

struct Branch {
  int condition = 0;  // A buffer holding one bool.
  std::vector<Step> if_true, if_false;
};

struct Step {
  std::variant<Launch, Copy, LibraryCall, Measure, Require, Loop, Branch, CustomCall, Commit>
      action;
};

struct Module {
  std::string name;
  std::vector<Unit> units;
  std::vector<Symbol> symbols;
  std::vector<Buffer> buffers;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Check> checks;
  std::vector<Step> steps;  // In effect, one after another.
};

}  // namespace kiln::format
