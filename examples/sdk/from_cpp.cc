// Loads the module in argv[1], and calls it.
#include <kiln/load.h>

#include <cstdio>

int main(int argc, char** argv) try {
  const kiln::Function norm = kiln::load(argc > 1 ? argv[1] : "norm.kmod");
  const std::vector<kiln::Array> results = norm(std::vector{3.0, 4.0});
  const std::vector<double> unit = results[1].to_vector<double>();
  std::printf("%g (%g, %g)\n", results[0].item<double>(), unit[0], unit[1]);
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
