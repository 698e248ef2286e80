// Calls a module that Bazel compiled into this program.
#include <cstdio>

#include "examples/sdk/norm.h"
#include "kiln/load.h"

int main() {
  const kiln::Function norm = kiln::load_bytes({norm_kmod, norm_kmod_size});
  const std::vector<kiln::Array> results = norm(std::vector{3.0, 4.0});
  const std::vector<double> unit = results[1].to_vector<double>();
  std::printf("%g (%g, %g)\n", results[0].item<double>(), unit[0], unit[1]);
}
