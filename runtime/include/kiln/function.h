// A compiled function, ready to call. It is cheap to copy, and any number of threads may call it.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kiln/array.h"
#include "kiln/cancel.h"

namespace kiln {

namespace runtime {
class Executable;
}

// An input or an output.
struct Port {
  enum class Role : uint8_t {
    Argument,  // Only read. All outputs have this role too.
    State,     // Holds its next value after a call.
    Donated,   // Given up by the caller, so that a result may take its memory.
  };
  std::string name;
  DType dtype = DType::F64;
  std::vector<int64_t> shape;  // -1 where a size is dynamic.
  std::string type;            // As in a graph file: "f32[n, 10]".
  Device device;
  Role role = Role::Argument;
};

class Function {
 public:
  explicit Function(std::shared_ptr<const runtime::Executable> executable)
      : executable_(std::move(executable)) {}

  const std::string& name() const;
  const std::vector<Port>& inputs() const;
  // The next values of State inputs are not among the outputs: they replace their arguments.
  const std::vector<Port>& outputs() const;
  // What a machine needs to run it, beside Kiln and glibc: any of "CUDA driver", "OpenBLAS",
  // "OpenCL driver", "cuBLAS" and "cuSOLVER".
  const std::vector<std::string>& libraries() const;

  // Takes an argument for each input and gives a result for each output.
  //
  // - A host argument for a GPU input is uploaded. Any other difference of device is an error.
  // - A null entry of `results` gets a new array. Any other must have the output's dtype and
  //   shape, be on its device or the host, and is written in place.
  // - A State argument is replaced by its next value, and a Donated one becomes null. Memory that
  //   another Array shares is never overwritten, but a view's is: a State view is updated where it
  //   lies. A call that throws, or is cancelled, changes no State argument, but leaves a Donated
  //   one null if it may have begun to overwrite it.
  // - Work on a GPU may still be running on return; an error in it is thrown when a result is
  //   read. With `stream`, a CUstream of the device's primary context, the work is ordered in it.
  void call(std::span<Array> arguments, std::span<Array> results, void* stream = nullptr) const;

  std::vector<Array> call(std::span<Array> arguments) const {
    std::vector<Array> results(outputs().size());
    call(arguments, results);
    return results;
  }

  // `call` on arrays, vectors and scalars. A State argument must be a variable of type Array.
  template <typename... Values>
  std::vector<Array> operator()(Values&&... values) const {
    const std::array<Array*, sizeof...(Values)> variables{variable<Values>(values)...};
    std::array<Array, sizeof...(Values)> arguments{borrow(std::forward<Values>(values))...};
    return call_and_restore(arguments, variables);
  }

  const runtime::Executable& executable() const { return *executable_; }

 private:
  static Array borrow(Array& /*variable*/) { return {}; }
  template <typename Value>
  static Array borrow(Value&& value) {
    return Array(std::forward<Value>(value));
  }
  template <typename Value>
  static Array* variable([[maybe_unused]] Value& value) {
    if constexpr (std::is_same_v<Value, Array&>) return &value;
    return nullptr;
  }
  // Where `variables` has an entry, that is the argument, and receives what the call leaves.
  std::vector<Array> call_and_restore(std::span<Array> arguments,
                                      std::span<Array* const> variables) const;

  std::shared_ptr<const runtime::Executable> executable_;
};

}  // namespace kiln
