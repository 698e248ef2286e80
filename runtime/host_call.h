// Calls a small function on the CPU again and again, with nothing left to check or to allocate.
// The work of Function::call costs more than a small model's gradient does.
#pragma once

#include "runtime/executable.h"

namespace kiln::runtime {

// It serves one thread at a time.
class HostCall {
 public:
  // Null unless the function is a straight run of steps on the CPU, over small buffers whose sizes
  // are fixed, and writes none of its arguments.
  static std::unique_ptr<HostCall> make(const Function& function);

  // Each is dense, aligned and of its port's type. No result overlaps anything else.
  void set_argument(size_t position, const void* data) {
    frame_.buffers[executable_->module.inputs[position].buffer] = const_cast<void*>(data);
  }
  void set_result(size_t position, void* data) {
    frame_.buffers[executable_->module.outputs[position].buffer] = data;
  }

  // False if a check fails. Function::call then gives the error.
  bool run();

 private:
  std::shared_ptr<const Executable> executable_;
  Frame frame_;
  std::vector<Memory> temporaries_;
  std::vector<format::HostEntry> entries_;  // One for each launch.
};

}  // namespace kiln::runtime
