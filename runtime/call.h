// One call of an executable: call.cc binds the arrays, and call_steps.cc runs the plan.
#pragma once

#include "runtime/executable.h"
#include "runtime/inspect.h"
#include "runtime/pacer.h"
#include "runtime/pending.h"

namespace kiln::runtime {

// What one caller needs, kept from call to call.
struct Workspace {
  struct Block {
    Memory memory;
    int64_t capacity = -1;  // Negative if the buffer has no memory.
  };
  // A call's dealings with one device.
  struct OnDevice {
    Memory status;
    bool unchecked = false;    // A kernel may have set the status.
    bool downloading = false;  // The host may not read what it asked for before a wait.
    Lease queue;
  };

  Frame frame;
  std::vector<Block> blocks;  // By buffer.
  std::vector<OnDevice>
      devices;  // By context. Last, so that devices finish before memory is freed.
};

using Timings = std::unordered_map<const format::Step*, StepTime>;

class Call {
 public:
  Call(const Executable& executable, std::span<Array> arguments, std::span<Array> results)
      : executable_(executable),
        module_(executable.module),
        arguments_(arguments),
        results_(results) {}

  // With `timings`, waits for each launch, copy and library call, and adds its time.
  void run(void* stream, Timings* timings = nullptr);

  // For a HostCall, which gives the arguments and results their addresses itself. The first
  // allocates the temporaries, and the second, which can be repeated, only runs the plan.
  Frame& bind_once();
  void run_bound();

 private:
  void take_workspace();
  void execute(void* stream);
  void give_up(bool is_out_of_memory) noexcept;
  void check_arguments();
  void check_argument(size_t position);
  void check_result(size_t position) const;
  void begin(void* stream);
  void bind_argument(size_t position);
  void bind_result(size_t position);
  bool may_overwrite(size_t position) const;
  bool overlaps_another(const Array& array, const Array* except) const;
  void allocate(int buffer, int64_t bytes);
  void reserve();
  void copy_out(int buffer, const Array& to);
  void deliver();
  bool is_updated_view(const format::Output& update) const;
  void hand_over();
  Array take(const format::Output& output);
  std::vector<int64_t> shape_of(const format::Port& port) const;

  void run(const std::vector<format::Step>& steps);
  void run(const format::Launch& launch);
  void run(const format::Copy& copy);
  void run(const format::LibraryCall& call);
  void run_on_host(const format::LibraryCall& call);
  void run(const format::Measure& measure);
  void run(const format::Require& require);
  void run(const format::Commit& commit);
  void run(const format::Loop& loop);
  void run(const format::Branch& branch);
  void run(const format::CustomCall& call);
  void launch_kernel(const format::CustomCall& call);
  void call_back(const format::CustomCall& call);
  void run_timed(const format::Step& step);
  void derive_symbols();
  template <typename T>
  T read(int buffer);
  void read(int buffer, void* value, int64_t bytes);
  void move_bytes(int to_unit, void* to, int from_unit, const void* from, int64_t bytes);
  void finish_downloads();
  void check_status(Workspace::OnDevice& device);
  void check_statuses();
  void flush();
  void wait();
  void end_trip();
  bool hand_to_device(const format::Loop& loop);

  Frame& frame() const { return workspace_->frame; }
  Queue& queue(int unit) const { return *workspace_->devices[unit].queue; }
  int unit_of(int buffer) const { return module_.buffers[buffer].unit; }

  const Executable& executable_;
  const format::Module& module_;
  std::span<Array> arguments_, results_;
  Timings* timings_ = nullptr;
  Pending pending_;
  Pacer pacer_;
  int64_t launches_ = 0;
  bool has_begun_ = false;  // Whether a step may have written to an argument.
  bool has_views_ = false;
  bool answers_at_once_ = false;
  std::unique_ptr<Workspace> workspace_;  // A call that fails drops it, with whatever it holds.
};

}  // namespace kiln::runtime
