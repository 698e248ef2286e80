// Modules written by hand, so that the runtime is tested apart from the code generator.
#pragma once

#include "kiln/function.h"
#include "runtime/module_format.h"

namespace kiln::test {

class Sketch {
 public:
  using Role = format::Input::Role;

  explicit Sketch(Device device, const std::string& architecture = "");

  // The calls after this are for `device`.
  Sketch& on(Device device, const std::string& architecture = "");
  Extent dim(const std::string& name) { return symbols.dim(name); }

  // These return buffers, each a vector of `size` elements.
  int input(const std::string& name, Extent size, Role role = Role::Argument,
            DType dtype = DType::I64);
  int temporary(Extent size, DType dtype = DType::I64);
  int constant(const std::vector<int64_t>& values);
  int output(Extent size, DType dtype = DType::I64);
  // An output in a buffer that exists.
  int output_in(int buffer, Extent size, int updates = -1, DType dtype = DType::I64);

  // Runs `body` for each i below `count`. It sees the buffers, as i64, in a, b, c..., `count` in n
  // and `extra` in k, and may call FAIL(check, value).
  format::Step kernel(const std::vector<int>& buffers, Extent count, const std::string& body,
                      Extent extra = 0);
  format::Step copy(int from, int to) const;
  void add(format::Step step) { module.steps.push_back(std::move(step)); }

  format::Module compiled();
  Function build();

  Symbols symbols;
  format::Module module{.name = "sketch"};
  int unit = 0;

 private:
  int buffer(format::Buffer::Kind kind, Extent size, DType dtype);

  int kernels_ = 0;
};

// y = x + amount, for a vector of any length.
Sketch adder(Device device, int amount, const std::string& architecture = "");

using Numbers = std::vector<int64_t>;
inline Numbers numbers(const Array& array) { return array.to_vector<int64_t>(); }

}  // namespace kiln::test
