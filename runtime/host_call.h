// A call of a small function on the CPU that is bound once and run often, with nothing left to
// check or to allocate. Binding costs more than a small model's gradient does.
#pragma once

#include "runtime/call.h"

namespace kiln::runtime {

// It serves one thread at a time.
class HostCall {
 public:
  // Null unless the function runs on the CPU alone, over small buffers whose sizes are fixed, has
  // no custom op, and writes none of its arguments.
  static std::unique_ptr<HostCall> make(const Function& function);
  explicit HostCall(const Executable& executable);

  // Each is dense, aligned and of its port's type. No result overlaps anything else.
  void set_argument(size_t position, const void* data) {
    frame_.buffers[executable_->module.inputs[position].buffer] = const_cast<void*>(data);
  }
  void set_result(size_t position, void* data) {
    frame_.buffers[executable_->module.outputs[position].buffer] = data;
  }

  // False if it fails, as when a check does. Function::call then gives the error. An interrupt is
  // thrown.
  bool run();

 private:
  std::shared_ptr<const Executable> executable_;
  Call call_;
  Frame& frame_;
};

}  // namespace kiln::runtime
